import os
import subprocess
import sys
import zipfile

import pytest
import yaml
from conftest import ROOT

WORKFLOWS = {path.stem: yaml.load(path.read_text(), yaml.BaseLoader) for path in ROOT.glob(".github/workflows/*.yml")}


@pytest.mark.parametrize("name", WORKFLOWS)
def test_nothing_that_a_fork_can_start_runs_on_our_own_machines(name):
    workflow = WORKFLOWS[name]
    hosted = all(str(job["runs-on"]).startswith("ubuntu-") for job in workflow["jobs"].values())
    assert hosted or workflow["on"].keys() <= {"schedule", "workflow_dispatch"}
    assert workflow["permissions"] == {"contents": "read"}


@pytest.mark.parametrize("name", WORKFLOWS)
def test_no_input_is_pasted_into_a_script(name):
    steps = [step for job in WORKFLOWS[name]["jobs"].values() for step in job["steps"]]
    assert not [step for step in steps if "${{" in step.get("run", "")]


@pytest.fixture
def notice(project, tmp_path):
    """The search for new releases, with a folder of empty wheels for its index."""
    stacks = "{a: {date: 2026-01-01, torch: 2.9.1, trl: 0.9}, b: {date: 2026-01-01, torch: 2.10.0}}"
    (project / "matrix.yaml").write_text(f"stacks: {stacks}")
    (tmp_path / "wheels").mkdir()
    (tmp_path / "uv.toml").write_text(f"no-index = true\nfind-links = ['{tmp_path / 'wheels'}']")

    def call(*releases):
        for release in releases:
            with zipfile.ZipFile(tmp_path / f"wheels/{release}-py3-none-any.whl", "w") as wheel:
                name, version = release.split("-")
                metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
                wheel.writestr(f"{release}.dist-info/METADATA", metadata)
        variables = {key: value for key, value in os.environ.items() if not key.startswith("UV_")}
        variables |= {"UV_CONFIG_FILE": str(tmp_path / "uv.toml"), "DDP_REPROS_CACHE": str(tmp_path / "cache")}
        command = [sys.executable, "-m", "ddp_repros.release.newer"]
        return subprocess.run(command, env=variables, capture_output=True, text=True)

    return call


def test_only_the_latest_final_release_above_every_pin_is_new(notice):
    assert notice("torch-2.9.2", "torch-2.10.0", "torch-2.11.0rc1", "trl-0.9.0", "peft-1.0").stdout == "[]\n"
    assert notice("torch-2.10.1", "trl-0.10.0", "trl-0.11.0").stdout == '["torch==2.10.1", "trl==0.11.0"]\n'


def test_an_index_that_lacks_a_package_is_not_taken_for_no_news(notice):
    done = notice("torch-2.10.0")
    assert (done.returncode, done.stdout) == (1, "")
    assert "no release of trl" in done.stderr

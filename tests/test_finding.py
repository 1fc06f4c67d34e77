"""Finding a repro, and where its bug stands upstream."""

import json

import pytest
from conftest import NEW, OLD
from made_up import add_repro, save

from ddp_repros.catalogue import repro
from ddp_repros.views import pages


@pytest.fixture
def three(project):
    made = [
        add_repro(project, 1, title="A sampler repeats itself", kind="silent"),
        add_repro(project, 2, title="A barrier waits", kind="hang", library="lightning", cause="the\nSampler."),
        add_repro(project, 3, title="A load fails"),
    ]
    for each, outcome in zip(made, ["pass", "fail", "fail"], strict=True):
        save(each, OLD, outcome)
    return made


@pytest.mark.parametrize(
    ("filters", "numbers"),
    [
        ([], [1, 2, 3]),
        (["SAMPLER"], [1, 2]),
        (["sampler", "barrier"], [2]),
        (["the sampler"], [2]),
        (["--kind", "Hang", "--kind", "error"], [2, 3]),
        (["--library", "torch", "--fails-on", OLD], [3]),
        (["nothing"], []),
    ],
)
def test_list_gives_those_that_meet_every_filter(cli, three, filters, numbers):
    listed = json.loads(cli("list", *filters, "--json").stdout)
    assert [(each["id"], each["title"]) for each in listed] == [(three[n - 1].id, three[n - 1].title) for n in numbers]


def test_run_takes_the_same_filters_and_then_the_stack_that_they_name(cli, three):
    def planned(*filters):
        plan = json.loads(cli("run", *filters, "--dry-run", "--json").stdout)
        return [stack["name"] for stack in plan["stacks"]], plan["cells"] // 3

    assert planned("--fails-on", OLD) == ([OLD], 2)
    assert planned("--matching", "sampler", "--library", "torch") == ([NEW], 1)
    assert planned("DDP001", "DDP003", "--fails-on", OLD, "--stack", NEW) == ([NEW], 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["list", "--kind", "slient"], "silent"),
        (["list", "--library", "lightening"], "lightning"),
        (["list", "--fails-on", "torch-9"], "torch-9"),
        (["run", "--kind", "crash"], "no repro matches"),
    ],
)
def test_a_filter_that_cannot_match_says_so(cli, three, arguments, message):
    done = cli(*arguments)
    assert done.returncode == 2 and message in done.stderr


def with_keys(made, *lines):
    keys = "".join(f"# {line}\n" for line in lines)
    made.path.write_text(made.source.replace("# signature", f"{keys}# signature"))
    return repro.load(made.path)


def test_the_upstream_state_is_shown_and_cited(cli, three):
    with_keys(three[0], 'upstream = { report = "https://a.test/1", fixed-by = "https://a.test/2" }')
    assert "Upstream: reported in https://a.test/1; fixed by https://a.test/2" in cli("show", "DDP001").stdout
    assert "fixed by <https://a.test/2>." in cli("cite", "DDP001", "--short").stdout
    assert "Upstream: no report is known" in cli("cite", "DDP003", "--short").stdout


def test_one_page_has_the_live_library_bugs_with_no_report(project):
    near = ['sources = ["https://a.test/1"]', "upstream = { reported = false }"]
    cases = [([], "library-bug", "fail"), (near, "library-bug", "fail"), (near[:1], "library-bug", "fail")]
    cases += [([], "library-bug", "pass"), ([], "pitfall", "fail")]
    for number, (keys, category, outcome) in enumerate(cases, 1):
        save(with_keys(add_repro(project, number, category=category), *keys), NEW, outcome)
    (project / "README.md").write_text("<!-- matrix -->\n<!-- /matrix -->\n")
    page = pages.generate(project)[project / "docs/repros/unreported.md"]
    assert [f"DDP00{number}" in page for number in range(1, 6)] == [True, True, False, False, False]
    assert page.count("### Describe the bug") == 2

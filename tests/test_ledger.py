"""What a run keeps, records and resumes, on made-up cells."""

import pytest
from made_up import add_repro, cell, save

from ddp_repros.catalogue import matrix
from ddp_repros.plan.request import Options
from ddp_repros.results import record
from ddp_repros.run import request
from ddp_repros.run.ledger import Ledger, Progress
from ddp_repros.run.runfolder import open_run

STACK = "torch-2.3"


@pytest.fixture
def script(project):
    return add_repro(project, 1)


def wanting(script, **options):
    return request.make([script], matrix.load().select([STACK]), Options(**options))


def test_missing_plans_only_what_is_absent_or_stale_and_counts_a_recorded_fix(script):
    save(script, STACK, "pass", fix="mend")
    save(script, STACK, "fail", fix="pray", digest="older")
    with open_run(wanting(script, only_missing=True)) as folder:
        ledger = Ledger(folder, Progress())
        assert [job.fix_name for job in ledger.agenda.jobs] == [None, "pray"]
        for job in ledger.agenda.jobs:
            ledger.add(job, cell(script, STACK, "fail", fix=job.fix_name))
        assert ledger.conclude().objections == []


def test_a_cell_that_did_not_have_its_stacks_pins_is_not_recorded(script):
    with open_run(wanting(script, record=True)) as folder:
        other = cell(script, STACK, "fail", versions={"torch": "2.4.0"})
        Ledger(folder, Progress()).enter([other, cell(script, STACK, "pass", fix="mend")])
    assert [each.fix for each in record.everything()] == ["mend"]


def test_a_selected_cell_that_never_came_fails_the_run(script):
    with open_run(wanting(script)) as folder:
        ledger = Ledger(folder, Progress())
        ledger.begin(ledger.agenda.jobs)
        ledger.add(ledger.agenda.jobs[0], cell(script, STACK, "pass"))
        assert ledger.conclude().objections == ["2 cells did not run"]


@pytest.mark.parametrize("is_slurm_task", [False, True])
@pytest.mark.parametrize(("variable", "resumes"), [("EDITOR", True), ("LD_PRELOAD", False), ("NCCL_ALGO", False)])
def test_a_run_resumes_only_under_the_same_conditions(script, tmp_path, monkeypatch, is_slurm_task, variable, resumes):
    at = tmp_path / "task" if is_slurm_task else None
    with monkeypatch.context() as changed:
        changed.setenv(variable, "something")
        with open_run(wanting(script), at=at) as folder:
            job = next(iter(folder.jobs.values()))
            folder.keep(job, cell(script, STACK, "fail"))
    with open_run(wanting(script), at=at) as folder:
        assert bool(folder.finished(job)) == resumes

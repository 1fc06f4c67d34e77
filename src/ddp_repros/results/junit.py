"""A run as JUnit XML, for a CI system's own display."""

from collections.abc import Iterable
from pathlib import Path

from junitparser import Failure, JUnitXml, Properties, Property, Skipped, TestCase, TestSuite

from ddp_repros.results.compare import Result


def _case(result: Result) -> TestCase:
    """As pytest reports it: a cell that fails as expected is an xfail."""
    cell = result.cell
    case = TestCase("/".join(filter(None, [cell.stack, cell.repro, cell.fix])), str(cell.setting), cell.seconds)
    properties = Properties()
    properties.add_property(Property("outcome", cell.outcome))
    case.append(properties)
    if result.objection:
        failure = Failure(result.objection)
        failure.text = cell.evidence
        case.result = [failure]
    elif cell.outcome == "skip":
        case.result = [Skipped(cell.headline, "pytest.skip")]
    elif cell.outcome != "pass":
        case.result = [Skipped(f"{cell.outcome}: {cell.headline}", "pytest.xfail")]
    return case


def write(path: Path, results: Iterable[Result]) -> None:
    suite, report = TestSuite("ddp-repros"), JUnitXml()
    suite.add_testcases(list(map(_case, results)))
    report.add_testsuite(suite)
    report.update_statistics()
    report.write(str(path))

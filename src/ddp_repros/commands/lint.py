"""`lint`."""

from collections.abc import Sequence

from ddp_repros.authoring.lint import problems
from ddp_repros.base import paths, words
from ddp_repros.catalogue.repro import select


def main(names: Sequence[str]) -> int:
    repros = select(names)
    found = [f"{paths.from_here(repro.path)}: {problem}" for repro in repros for problem in problems(repro)]
    print(*found, f"{words.count(len(found), 'problem')} in {words.count(len(repros), 'repro')}.", sep="\n")
    return int(bool(found))

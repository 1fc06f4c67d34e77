"""Score `diagnose` on labelled logs: python benchmarks/accuracy.py LABELS.tsv [--list]

Each line gives a log's path from that file's folder, a tab, and its label: the IDs that are right, with commas
between them, or `other`, or `unknown`. Further columns are ignored.
"""

import argparse
from collections import Counter
from pathlib import Path

from ddp_repros.catalogue import repro
from ddp_repros.diagnosis import sample
from ddp_repros.diagnosis.failure import first_failure
from ddp_repros.diagnosis.log import Log
from ddp_repros.diagnosis.match import Match, matches


def findings(label: str, found: list[Match]) -> list[str]:
    right = set(label.split(","))
    said = ["wrong likely" if match.repro.id not in right else "right likely" for match in found if not match.decide]
    if label == "unknown":
        return ["cause unknown", *["cause unknown, and a likely match"] * bool(said)]
    if label == "other":
        return ["another cause", *said, *["another cause, and no match"] * (not found)]
    places = [match.repro.id in right for match in found]
    ranked = ["right one first"] * any(places[:1]) + ["right one among three" if any(places[:3]) else "missed"]
    return ["cause is a repro's", *ranked, *said]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path)
    parser.add_argument("--list", action="store_true", help="name each miss and each wrong `likely`")
    options, repros, tally = parser.parse_args(), repro.catalogue(), Counter[str]()
    for name, label, *_ in (line.split("\t") for line in options.labels.read_text().splitlines() if line):
        with open(options.labels.parent / name, "rb") as stream:
            log = Log(sample.read(stream))
        found = matches(log, first_failure(log), repros)
        tally.update(seen := findings(label, found))
        if options.list and {"missed", "wrong likely", "cause unknown, and a likely match"}.intersection(seen):
            print(name, label, "->", *(f"{match.repro.id}:{match.confidence}" for match in found))
    for finding, number in sorted(tally.items()):
        print(f"{number:4} {finding}")


if __name__ == "__main__":
    main()

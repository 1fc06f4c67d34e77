"""`list`."""

import json
import sys
from dataclasses import asdict

from ddp_repros.commands.filters import Filters


def main(filters: Filters, as_json: bool) -> None:
    entries = filters.entries()
    if as_json:
        print(json.dumps(list(map(asdict, entries)), indent=1))
        return
    width = max((len(entry.slug) for entry in entries), default=0)
    for entry in entries:
        category = entry.category.replace("-", " ")
        print(f"{entry.id}  {entry.slug:{width}}  {entry.kind:6}  {category:11}  {entry.title}")
    if filters and not entries:
        print("No repro matches.", file=sys.stderr)

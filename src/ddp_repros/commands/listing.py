"""`list`. It shows headers as they stand: validating them would double its time, and every other command does."""

import json
from pathlib import Path
from typing import Any

from ddp_repros.base.errors import UserError
from ddp_repros.base.files import read_source
from ddp_repros.catalogue import script


def _row(path: Path) -> dict[str, Any]:
    metadata = script.metadata(path, read_source(path))
    if not metadata:
        raise UserError(f"{path}: no [tool.ddp-repros] header")
    header = metadata["tool"]["ddp-repros"]
    for key in ("id", "kind", "category", "library"):
        if not isinstance(header.get(key), str):
            raise UserError(f"{path}: header: {key}: a text is required")
    row = {"id": header["id"], "slug": script.slug(path)} | {
        key: header[key] for key in ("kind", "category", "library")
    }
    return row | {"fixes": list(header.get("fixes") or ())}


def main(as_json: bool) -> None:
    rows = [_row(path) for path in script.catalogue_files()]
    if as_json:
        print(json.dumps(rows, indent=1))
        return
    width = max((len(row["slug"]) for row in rows), default=0)
    for row in rows:
        category = row["category"].replace("-", " ")
        print(f"{row['id']}  {row['slug']:{width}}  {row['kind']:6}  {category:11}  {', '.join(row['fixes'])}")

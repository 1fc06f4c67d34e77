"""`new`."""

import re
from pathlib import Path

from ddp_repros.authoring import templates
from ddp_repros.base import paths
from ddp_repros.base.errors import UserError
from ddp_repros.catalogue import matrix, repro, script


def _users_script(path: Path) -> repro.Repro:
    found = repro.load(path)
    if found.header:
        raise UserError(f"--from {path}: it is a repro already, {found.id}")
    return found


def main(slug: str, kind: str, origin: Path | None) -> None:
    if paths.root() == paths.PACKAGED:
        raise UserError("`new` adds a file to repros/: run it in a checkout")
    slug = slug.lower().replace("_", "-")
    if not re.fullmatch(r"(?=.{1,60}$)[a-z0-9]+(-[a-z0-9]+)*", slug):
        raise UserError(f"{slug!r}: a slug is up to 60 letters, digits and hyphens, such as gradient-penalty")
    files = script.catalogue_files()
    for path in files:
        if script.slug(path) == slug:
            raise UserError(f"{paths.from_here(path)} has this slug already")
    # The record counts too: the ID of a repro that was removed is not used again.
    names = (path.name for path in (*files, *paths.recorded().glob("*.json")))
    number = 1 + max((int(found[1]) for name in names if (found := re.match(r"(?i)ddp(\d+)", name))), default=0)
    stack, repro_id = matrix.load().newest, f"DDP{number:03}"
    path = paths.root() / "repros" / f"{repro_id.lower()}_{slug.replace('-', '_')}.py"
    text = templates.text(repro_id, kind, stack, _users_script(origin) if origin else None)
    with path.open("x", encoding="utf-8") as file:
        file.write(text)
    print(paths.from_here(path))

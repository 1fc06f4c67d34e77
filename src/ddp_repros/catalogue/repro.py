"""Repros, and finding them by ID, slug or path."""

import ast
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ddp_repros.base.errors import UserError, unknown
from ddp_repros.base.files import read_source
from ddp_repros.base.words import printable
from ddp_repros.catalogue import script, users_script
from ddp_repros.catalogue.digest import digest
from ddp_repros.catalogue.header import Fix, Header, Needs
from ddp_repros.catalogue.packages import PACKAGES, with_those_brought

if TYPE_CHECKING:
    from ddp_repros.catalogue.matrix import Stack

# Before the name of a module, where that stands for a script.
MODULE = "-m "
HEADINGS = ("Symptom", "Cause", "Fix", "Note")
# The limit is past NCCL's default timeout of 10 minutes, so that its watchdog can prove a hang.
_PLAIN_NEEDS = {"min-ranks": 1, "max-ranks": 1024, "timeout": 900}


@dataclass(frozen=True)
class Repro:
    """A repro, or with no header a user's own script."""

    path: Path
    source: str
    header: Header | None
    metadata: dict[str, Any]
    # What a user's script declares. A repro's own pins are for running it by hand.
    dependencies: tuple[str, ...] = ()
    # For one that is run as by `python -m`. It may lie in the stack, and then has no file here and no source.
    module: str | None = None

    @property
    def id(self) -> str:
        return self.header.id if self.header else printable(self.name)

    @property
    def name(self) -> str:
        """By which `find` gives it again."""
        if self.module:
            return MODULE + self.module
        return str(self.path.absolute() if self.header else self.path)

    @property
    def slug(self) -> str:
        return script.slug(self.path)

    @cached_property
    def needs(self) -> Needs:
        return self.header.needs if self.header else Needs.model_validate(_PLAIN_NEEDS)

    @property
    def fixes(self) -> dict[str, Fix]:
        return self.header.fixes if self.header else {}

    @cached_property
    def packages(self) -> list[str]:
        """The names of those that the script uses, the library at fault first."""
        from packaging.requirements import Requirement

        at_fault = [self.header.library] if self.header else []
        return list(dict.fromkeys([*at_fault, "torch", *(Requirement(each).name for each in self.needs.packages)]))

    @cached_property
    def libraries(self) -> list[str]:
        """Those of a stack's that can change its verdict."""
        used = with_those_brought(self.packages)
        return [name for name in PACKAGES if name in used]

    def runs_on(self, stack: "Stack") -> bool:
        """A stack's limit is to the catalogue, and does not hold for a user's script."""
        return not self.header or stack.takes(self.id)

    @property
    def has_changed(self) -> bool:
        if self.module and not self.source:
            return False
        return not self.path.is_file() or read_source(self.path) != self.source

    @cached_property
    def starts_own_ranks(self) -> bool:
        return not self.header and users_script.starts_own_ranks(self.source)

    @property
    def documents_a_hang(self) -> bool:
        return self.header is not None and any(each.hang for each in (*self.header.signature, *self.header.explained))

    @property
    def compiles(self) -> bool:
        return "torch.compile(" in self.source

    @cached_property
    def tree(self) -> ast.Module:
        try:
            return ast.parse(self.source)
        except SyntaxError as error:
            raise UserError(f"{self.path}:{error.lineno}: {error.msg}") from None

    @property
    def title(self) -> str:
        return script.title(self.path, self.source)

    @property
    def sections(self) -> dict[str, str]:
        """The docstring's text under each heading."""
        parts = re.split(rf"(?m)^({'|'.join(HEADINGS)}):", script.docstring(self.source))
        return {heading: text.strip() for heading, text in zip(parts[1::2], parts[2::2], strict=True)}

    @cached_property
    def digest(self) -> str:
        lines = self.source.splitlines()
        if self.header and ast.get_docstring(self.tree):
            lines = lines[self.tree.body[0].end_lineno :]
        return digest(lines, self.header)


def _users_script(path: Path, source: str) -> Repro:
    block = users_script.Block.parse(script.block(path, source), f"{path}: header")
    return Repro(path, source, None, {}, block.dependencies)


def load(path: Path) -> Repro:
    source = read_source(path)
    if metadata := script.metadata(path, source):
        return Repro(path, source, Header.parse(metadata["tool"]["ddp-repros"], f"{path}: header"), metadata)
    users_script.require_python(path, source)
    return _users_script(path, source)


def _load_module(name: str) -> Repro:
    if not all(part.isidentifier() for part in name.split(".")) or name.endswith(".py"):
        raise UserError(f"-m {name}: not the name of a module, such as pkg.train")
    stem = Path(*name.split("."))
    files = (stem / "__main__.py", stem.with_suffix(".py"))
    folders = map(Path, ["", *os.environ.get("PYTHONPATH", "").split(os.pathsep)])
    path = next((folder / file for folder in folders for file in files if (folder / file).is_file()), None)
    found = _users_script(path, read_source(path)) if path else Repro(files[1], "", None, {})
    return replace(found, module=name)


def load_named(name: str) -> Repro:
    """By its `name`."""
    return _load_module(name.removeprefix(MODULE)) if name.startswith(MODULE) else load(Path(name))


def _distinct(repros: Iterable[Repro]) -> list[Repro]:
    by_id: dict[str, Repro] = {}
    for repro in repros:
        first = by_id.setdefault(repro.id, repro)
        if not (repro.module or first.path.samefile(repro.path)):
            raise UserError(f"{first.path} and {repro.path} both have the ID {repro.id}")
    return list(by_id.values())


def catalogue() -> list[Repro]:
    repros = _distinct(map(load, script.catalogue_files()))
    for repro in repros:
        if not repro.header:
            raise UserError(f"{repro.path}: no [tool.ddp-repros] header")
    return repros


def find(name: str) -> Repro:
    """By path, or in any letter case by ID or slug."""
    if name.startswith(MODULE) or Path(name).is_file() or name.endswith(".py") or "/" in name:
        return load_named(name)
    known = {key: path for path in script.catalogue_files() for key in (path.stem[:6].upper(), script.slug(path))}
    for key in (name.upper(), name.lower()):
        if key in known:
            return load(known[key])
    raise unknown("repro", name.upper() if name.upper().startswith("DDP") else name, known)


def select(names: Iterable[str]) -> list[Repro]:
    """The named repros; with no name, all."""
    return _distinct(map(find, names)) or catalogue()

"""Picking repros by what their headers say. They are read as they stand: validating them would double `list`'s time."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from ddp_repros.base.errors import UserError, unknown
from ddp_repros.base.files import read_source
from ddp_repros.catalogue import script


@dataclass(frozen=True)
class Entry:
    id: str
    slug: str
    title: str
    kind: str
    category: str
    library: str
    fixes: list[str]


def _read(path: Path) -> tuple[Entry, str]:
    """With the text in which words are looked for."""
    source = read_source(path)
    if not (metadata := script.metadata(path, source)):
        raise UserError(f"{path}: no [tool.ddp-repros] header")
    header = metadata["tool"]["ddp-repros"]
    for key in ("id", "kind", "category", "library"):
        if not isinstance(header.get(key), str):
            raise UserError(f"{path}: header: {key}: a text is required")
    named = {key: header[key] for key in ("id", "kind", "category", "library")}
    title, fixes = script.title(path, source), list(header.get("fixes") or ())
    entry = Entry(slug=script.slug(path), title=title, fixes=fixes, **named)
    return entry, " ".join(f"{[*asdict(entry).values()]} {script.docstring(source)}".split()).lower()


def _failing_on(stack: str) -> set[str]:
    from ddp_repros.catalogue import matrix, repro
    from ddp_repros.results import record

    matrix.load().select([stack])
    return {each.id for each in repro.catalogue() if stack in record.failing_on(each)}


@dataclass(frozen=True)
class Filters:
    """A repro must meet all of them. One that is given twice is met by either value."""

    words: Sequence[str] = ()
    kinds: Sequence[str] = ()
    libraries: Sequence[str] = ()
    fails_on: str | None = None

    def __bool__(self) -> bool:
        return any(asdict(self).values())

    def _require_known(self) -> None:
        from ddp_repros.catalogue.packages import NCCL, PACKAGES

        for noun, given, known in (("kind", self.kinds, script.KINDS), ("library", self.libraries, (*PACKAGES, NCCL))):
            for name in given:
                if name.lower() not in known:
                    raise unknown(noun, name, known)

    def entries(self) -> list[Entry]:
        if self.kinds or self.libraries:
            self._require_known()
        failing = _failing_on(self.fails_on) if self.fails_on else None
        return [
            entry
            for entry, text in map(_read, script.catalogue_files())
            if all(word.lower() in text for word in self.words)
            and (not self.kinds or entry.kind in map(str.lower, self.kinds))
            and (not self.libraries or entry.library in map(str.lower, self.libraries))
            and (failing is None or entry.id in failing)
        ]

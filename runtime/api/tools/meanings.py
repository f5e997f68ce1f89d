"""Reads tables/meanings.txt, which gives each function one meaning and any number of traits."""

from __future__ import annotations

from pathlib import Path
from typing import Iterable, NamedTuple

from notes import Globs
from table_text import TableError


class Meaning(NamedTuple):
    word: str
    traits: frozenset[str]


def read_meanings(path: Path, names: Iterable[str]) -> dict[str, Meaning]:
    lines: list[tuple[int, list[str], Globs]] = []
    for number, line in enumerate(path.read_text().splitlines(), 1):
        if line and not line.startswith("#"):
            if len(line.split()) != 2:
                raise TableError(f"{path}:{number}: not a meaning; see the file's comments")
            lines.append((number, line.split()[0].split("+"), Globs(line.split()[1])))

    found = {}
    for name in names:
        meaning, traits = "", set()
        for _, (word, *more), globs in lines:
            if not (word and meaning) and globs.matches(name):
                globs.use(name)
                meaning = meaning or word
                traits.update(more)
        if not meaning:
            raise TableError(f"{path}: {name} has no meaning; add it to a line")
        found[name] = Meaning(meaning, frozenset(traits))

    for number, _, globs in lines:
        for glob in sorted(globs.unused):
            raise TableError(f"{path}:{number}: '{glob}' decides nothing; remove it")
    return found

"""Reads tables/notes.txt, and knows afterwards which of its globs matched nothing."""

from __future__ import annotations

import fnmatch
import re
from pathlib import Path
from typing import NamedTuple

from table_text import TableError

KINDS = ("address", "handle")
FLAGS = ("helper",)
DIRECTIONS = ("opaque", "in", "out", "inout")  # at the index of their cupatch_direction bits
LIST_COUNTS = {
    **dict.fromkeys((*KINDS, *FLAGS, "reserved"), 1),
    **dict.fromkeys(DIRECTIONS, 2),
    "length": 3,
}


class Globs:
    def __init__(self, text: str) -> None:
        self.unused = set(text.split(","))
        self.matches = re.compile("|".join(map(fnmatch.translate, self.unused))).match

    def use(self, name: str) -> None:
        self.unused = {glob for glob in self.unused if not fnmatch.fnmatchcase(name, glob)}


class Note(NamedTuple):
    line: int
    word: str
    lists: list[Globs]

    def applies_to(self, names: tuple[str, ...]) -> bool:
        if not all(globs.matches(name) for globs, name in zip(self.lists, names)):
            return False
        for globs, name in zip(self.lists, names):
            globs.use(name)
        return True


class Notes:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._notes: list[Note] = []
        self._found: dict[tuple[tuple[str, ...], tuple[str, ...]], list[Note]] = {}
        for number, line in enumerate(path.read_text().splitlines(), 1):
            if line and not line.startswith("#"):
                word, *lists = line.split()
                if LIST_COUNTS.get(word) != len(lists):
                    raise TableError(f"{path}:{number}: not a note; see the file's comments")
                self._notes.append(Note(number, word, [Globs(text) for text in lists]))

    def _matching(self, words: tuple[str, ...], *names: str) -> list[Note]:
        if (words, names) not in self._found:
            notes = (note for note in self._notes if note.word in words)
            self._found[words, names] = [note for note in notes if note.applies_to(names)]
        return self._found[words, names]

    def kind(self, alias: str) -> str | None:
        found = self._matching(KINDS, alias)
        return found[-1].word if found else None

    def is_reserved(self, field: str) -> bool:
        return bool(self._matching(("reserved",), field))

    def flags(self, function: str) -> set[str]:
        return {note.word for note in self._matching(FLAGS, function)}

    def direction(self, function: str, parameter: str) -> int | None:
        found = self._matching(DIRECTIONS, function, parameter)
        return DIRECTIONS.index(found[-1].word) if found else None

    def length(self, function: str, parameter: str, parameters: list[str]) -> int:
        """The index in `parameters` of the one that counts `parameter`, or -1."""
        for note in self._matching(("length",), function, parameter)[-1:]:
            for index, name in enumerate(parameters):
                if name != parameter and note.lists[2].matches(name):
                    note.lists[2].use(name)
                    return index
            raise TableError(f"{self._path}:{note.line}: {function} has no such count")
        return -1

    def check_all_used(self) -> None:
        for note in self._notes:
            for glob in sorted(glob for globs in note.lists for glob in globs.unused):
                raise TableError(f"{self._path}:{note.line}: '{glob}' matches nothing; remove it")

#!/usr/bin/env python3
"""Writes the API tables as the C arrays that packed.h declares, and the generated headers."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import Iterable

from api_rows import Api, Row, number_signatures
from api_types import Member, Type
from driver_header import DriverHeader
from meanings import Meaning, read_meanings
from notes import Notes
from table_text import APIS, TABLES, TableError, base_name, read_table


class Packer:
    """Gives every text, type and list of members an index, and stores equal ones once."""

    def __init__(self) -> None:
        self.texts: dict[str, int] = {}
        self.types: list[str] = ["{0}"]
        self.members: list[str] = []
        self._text_size = 0
        self._type_indexes: dict[Type | None, int] = {None: 0}
        self._member_indexes: dict[tuple[Member, ...], int] = {}

    def text(self, text: str) -> int:
        if text not in self.texts:
            self.texts[text] = self._text_size
            self._text_size += len(text) + 1
        return self.texts[text]

    def type(self, item: Type | None) -> int:
        if item and item not in self._type_indexes:
            target, members = self.type(item.target), self.member_list(item.members)
            element = item.target if item.kind == "array" else None
            count = item.size // element.size if element else len(item.members)
            kind = f"CUPATCH_{item.kind.upper()}"
            self._type_indexes[item] = len(self.types)
            self.types.append(
                _braces(self.text(item.name), item.size, members, count, target, kind)
            )
        return self._type_indexes[item]

    def member_list(self, members: tuple[Member, ...]) -> int:
        if members not in self._member_indexes:
            packed = [
                _braces(m.value, self.text(m.name), self.type(m.type), m.direction, m.length)
                for m in members
            ]
            self._member_indexes[members] = len(self.members)
            self.members += packed
        return self._member_indexes[members]

    def row(self, row: Row, meaning: Meaning) -> str:
        result, parameters = row.prototype or (None, ())
        flags = row.flags | ({"launch"} if meaning.word == "launches" else set())
        return _braces(
            self.text(row.symbol),
            self.text(base_name(row.symbol)),
            self.member_list(parameters),
            self.type(result),
            row.signature,
            row.first,
            row.last,
            len(parameters),
            f"CUPATCH_{row.api.upper()}_API",
            _bits("CUPATCH", flags),
            f"MEANING_{meaning.word.upper()}",
            _bits("TRAIT", meaning.traits),
        )


def _bits(prefix: str, words: Iterable[str]) -> str:
    return " | ".join(f"{prefix}_{word.upper()}" for word in sorted(words)) or "0"


def _braces(*values: object) -> str:
    return "{" + ", ".join(map(str, values)) + "}"


def _array(declaration: str, elements: Iterable[object]) -> str:
    return f"const {declaration}[] = {{\n" + "".join(f"    {e},\n" for e in elements) + "};\n"


def generate(tables: Path) -> dict[str, str]:
    """The text of each file, by its name."""
    notes = Notes(tables / "notes.txt")
    apis = [Api(name, read_table(tables / f"{name}.txt"), notes) for name in APIS]
    rows = sorted((row for api in apis for row in api.rows()), key=lambda r: (r.symbol, r.first))
    notes.check_all_used()
    number_signatures(rows)
    meanings = read_meanings(tables / "meanings.txt", sorted({base_name(r.symbol) for r in rows}))

    packer = Packer()
    first_rows: dict[str, int] = {}
    for index, row in enumerate(rows):
        first_rows.setdefault(row.symbol, index)
        packer.text(row.symbol)  # side by side, so that a search touches few pages
    answers = [
        _braces(packer.text(name), version, first_rows[symbol])
        for api in apis
        for (name, version, _), symbol in sorted(api.answers().items())
    ]
    packed_rows = [packer.row(row, meanings[base_name(row.symbol)]) for row in rows]
    arrays = [
        _array("struct packed_row packed_rows", packed_rows),
        _array("uint16_t packed_symbols", first_rows.values()),
        _array("struct packed_answer packed_answers", answers),
        _array("uint16_t packed_error_types", [0, *(packer.type(api.error_type) for api in apis)]),
        _array("struct packed_type packed_types", packer.types),
        _array("struct packed_member packed_members", packer.members),
        "const char packed_text[] =\n" + "\n".join(f'    "{t}\\0"' for t in packer.texts) + ";\n",
    ]
    counts = {
        "ROW_COUNT": len(rows),
        "SYMBOL_COUNT": len(first_rows),
        "ANSWER_COUNT": len(answers),
        "TYPE_COUNT": len(packer.types),
        "MEMBER_COUNT": len(packer.members),
        "NEWEST_VERSION": max(row.last for row in rows),
    }
    words = ["unknown", *sorted({meaning.word for meaning in meanings.values()}), "count"]
    return {
        "packed.c": '#include "api/packed.h"\n\n' + "\n".join(arrays),
        "counts.h": "".join(f"#define PACKED_{name} {count}\n" for name, count in counts.items()),
        "meanings.h": f"enum meaning {_braces(*(f'MEANING_{word.upper()}' for word in words))};\n",
        "driver.h": DriverHeader(apis[APIS.index("driver")].table).text(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="receives the files")
    parser.add_argument("--tables", type=Path, default=TABLES, help="the tables and their notes")
    arguments = parser.parse_args()
    try:
        files = generate(arguments.tables)
    except TableError as error:
        sys.exit(f"generate.py: {error}")
    arguments.folder.mkdir(exist_ok=True)
    for name, text in files.items():
        guard = "#pragma once\n" if name.endswith(".h") else ""
        (arguments.folder / name).write_text(f"/* Written by generate.py. */\n{guard}{text}")


if __name__ == "__main__":
    main()

"""Declares the driver's constants, structs and function types in C, as the newest release has them.

Enums are plain ints and handles are void pointers, so that values pass between calls without casts.
"""

from __future__ import annotations

import re

from api_types import ENUM_SIZE, POINTER_SIZE, SCALARS, merged_enums
from table_text import Table


class DriverHeader:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._facts = {
            head.split()[1]: (head.split(), members)
            for facts in table.values()
            for head, members in facts.items()
            if not head.startswith("resolve ")
        }
        self._structs: dict[str, str] = {}

    def _declare(self, spelling: str, name: str) -> tuple[str, int]:
        """The declaration of `name`, and its size."""
        if spelling[-1] in "*^":
            target = spelling[:-1].replace("code", "void")
            const = "const " if spelling[-1] == "^" else ""
            return self._declare(target, f"{const}*{name}")[0], POINTER_SIZE
        array = re.fullmatch(r"(.*)\[(\d+)\]", spelling)
        if array:
            text, size = self._declare(array[1], f"{name}[{array[2]}]")
            return text, size * int(array[2])
        if spelling in SCALARS:
            return f"{SCALARS[spelling][1]} {name}", SCALARS[spelling][2]
        (kind, _, *rest), _ = self._facts[spelling]
        if kind == "alias":
            return self._declare(rest[0], name)
        if kind == "handle":
            return f"void *{name}", POINTER_SIZE
        if kind == "enum":
            return f"int {name}", ENUM_SIZE
        if "." in spelling:
            return f"{kind} {self._body(spelling)} {name}", int(rest[0])
        if spelling not in self._structs:
            self._structs[spelling] = f"typedef {kind} {self._body(spelling)} {spelling};"
        return f"{spelling} {name}", int(rest[0])

    def _body(self, struct: str) -> str:
        """The table leaves bit-fields out, so gaps are filled."""
        (kind, _, size), members = self._facts[struct]
        fields, end = [], 0
        for offset, name, spelling in map(str.split, members):
            if int(offset) > end:
                fields.append(f"char gap_{end}[{int(offset) - end}]")
            spelling = "void*" if spelling.rstrip("*^") == struct else spelling
            text, length = self._declare(spelling, "" if name == "_" else name)
            fields.append(text)
            end = max(end, int(offset) + length)
        if int(size) > end:
            fields.append(f"char gap_{end}[{int(size) - (0 if kind == 'union' else end)}]")
        return "{ " + "".join(f"{field}; " for field in fields) + "}"

    def text(self) -> str:
        constants = [
            f"#define {member.name} {member.value}"
            for enum in merged_enums(self._table).values()
            for member in enum.members
        ]
        functions = []
        for (kind, name, *rest), _ in self._facts.values():
            if kind == "constant":
                constants.append(f"#define {name} (({self._declare(rest[1], '')[0]}){rest[0]})")
            elif kind == "function":
                parameters = [self._declare(word.split(":")[1], "")[0] for word in rest[1:]]
                functions.append(f"typedef int {name}_type({', '.join(parameters) or 'void'});")
        includes = ["#include <stddef.h>", "#include <stdint.h>"]
        return "\n".join([*includes, *constants, *self._structs.values(), *functions, ""])

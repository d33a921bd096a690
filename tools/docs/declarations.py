# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Reads the structures, codes and constants that src/proto declares, for the generators here."""

import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

PROTO = Path(__file__).resolve().parents[2] / "src/proto"
DOC = r"((?: *///.*\n)+)"


class Field(NamedTuple):
    """A range of bits in a structure of `layout!`."""

    name: str
    first: int
    width: int
    type: str = ""
    doc: str = ""


class Code(NamedTuple):
    """A variant of an enumeration of `codes!`, with its value as the source spells it."""

    name: str
    value: str
    doc: str


class Declaration(NamedTuple):
    """A structure, which has a size in bytes and fields, or an enumeration, which has codes."""

    name: str
    doc: str
    size: int | None
    fields: list[Field]
    codes: list[Code]


@functools.cache
def source(module: str) -> str:
    """Returns the text of one module of src/proto."""
    return (PROTO / f"{module}.rs").read_text()


def doc_text(comment: str) -> str:
    """Returns a documentation comment as one line, without its slashes."""
    return " ".join(comment.replace("///", " ").split())


def declarations(module: str) -> Iterator[Declaration]:
    """Yields a module's structures and enumerations, in their order there."""
    for comment, name, size, body in re.findall(
            DOC + r"    (?:struct|enum) (\w+)(?:\[(\d+)\])? \{(\}|(?s:.*?)\n    \})",
            source(module)):
        fields = [Field(field, int(first), int(width), kind, doc_text(doc))
                  for doc, field, kind, first, width
                  in re.findall(DOC + r" *(\w+): (.+) = (\d+) ?: ?(\d+),", body)]
        codes = [Code(code, value, doc_text(doc))
                 for doc, code, value in re.findall(DOC + r" *(\w+) = (\w+),", body)]
        yield Declaration(name, doc_text(comment), int(size) if size else None, fields, codes)


def declaration(path: str) -> Declaration:
    """Returns the structure or enumeration at a path such as `event::TargetEvent`."""
    module, name = path.split("::")
    return {each.name: each for each in declarations(module)}[name]


def constant(path: str) -> int:
    """Returns the value of the constant at a path such as `ring::eq::RD_PTR` or `key::Key::MAX`.

    Its definition must be a number, a type's MAX or a constant of its file, or a shift of those.
    """
    def evaluate(expression: str) -> int:
        if shift := re.fullmatch(r"(.+) (<<|>>) (.+)", expression):
            value, count = evaluate(shift[1]), evaluate(shift[3])
            return value << count if shift[2] == "<<" else value >> count
        if unsigned := re.fullmatch(r"u(\d+)::MAX", expression):
            return (1 << int(unsigned[1])) - 1
        return int(expression, 0) if expression[0].isdigit() else constant(
            f"{module}::{expression}")

    module, *scope, name = path.split("::")
    blocks = [rf"^(?:pub mod|impl) {block} \{{$(?:(?!^\}}).)*?^    " for block in scope]
    found = re.search(rf"{''.join(blocks) or '^'}(?:pub )?const {name}: \w+ = ([^;]+);",
                      source(module), re.MULTILINE | re.DOTALL)
    if not found:
        raise LookupError(f"src/proto has no constant {path}")
    return evaluate(re.sub(r"^Self\((.*)\)$", r"\1", found[1]))


def requests(module: str) -> list[tuple[str, str, str]]:
    """Returns the name, the opcode and the reply of each admin command in a module."""
    return re.findall(r"(\w+) = (0x\w+) -> (\w+),", source(module))


def counters() -> list[tuple[str, str]]:
    """Returns the name and the meaning of each of the device's counters, by index."""
    return [(name, doc_text(doc))
            for doc, name in re.findall(DOC + r' *\w+ = c"(\w+)",', source("counter"))]

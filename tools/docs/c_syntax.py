# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Writes declarations of src/proto as the structures, enumerations and macros of a uapi header."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from declarations import Field, constant, declaration

# By size in bytes.
INTEGER_TYPES = {1: "__u8", 2: "__le16", 4: "__le32", 8: "__aligned_le64"}
COLUMNS = 100
VALUE_COLUMN = 32
COMMENT_COLUMN = 40


class Member(NamedTuple):
    """A member of a C structure. Its offset and size are in bytes."""

    name: str
    offset: int
    size: int
    comment: str = ""
    type: str = ""  # by default the integer of its size, or else an array of bytes

    @property
    def end(self) -> int:
        return self.offset + self.size

    def holds(self, field: Field) -> bool:
        """Says whether all the field's bits are in this member."""
        return 8 * self.offset <= field.first and field.first + field.width <= 8 * self.end

    def text(self) -> str:
        """Returns its declaration."""
        aligned = self.offset % self.size == 0
        if kind := self.type or aligned and INTEGER_TYPES.get(self.size):
            return commented(f"\t{kind} {self.name};", self.comment)
        return commented(f"\t__u8 {self.name}[{self.size}];", self.comment)


def padded(text: str, column: int) -> str:
    """Returns `text` with tabs up to a column, and at least one."""
    return text + "\t" * max(1, (column + 7 - len(text.expandtabs())) // 8)


def comment_block(text: str, indent: str = "") -> str:
    """Returns a comment on lines of its own."""
    lines = textwrap.wrap(text, COLUMNS - len(f"{indent}/*  */".expandtabs()))
    if len(lines) == 1:
        return f"{indent}/* {text} */\n"
    return "".join(f"{indent}{line}\n" for line in ["/*", *(f" * {each}" for each in lines), " */"])


def commented(line: str, comment: str) -> str:
    """Returns a line with its comment: after it if that fits, and otherwise above."""
    if not comment:
        return f"{line}\n"
    comment = comment.replace("`", "")
    whole = f"{padded(line, COMMENT_COLUMN)}/* {comment} */"
    if len(whole.expandtabs()) <= COLUMNS:
        return f"{whole}\n"
    return comment_block(comment, "\t" * line.startswith("\t")) + f"{line}\n"


def field(path: str) -> Field:
    """Returns the field at a path such as `event::TargetEvent.vni`."""
    structure, name = path.split(".")
    return {each.name: each for each in declaration(structure).fields}[name]


def member_for(bits: Field, name: str = "", size: int = 0, comment: str = "",
               kind: str = "") -> Member:
    """Returns the member that holds a field. By default it has the field's name and comment.

    It is the aligned integer of `size` bytes around the field, or else the smallest that fits.
    """
    size = size or next((each for each in INTEGER_TYPES if bits.width <= 8 * each), bits.width // 8)
    offset = bits.first // 8
    member = Member(name or bits.name, offset - offset % size * (size in INTEGER_TYPES), size,
                    comment or bits.doc, kind)
    if not member.holds(bits):
        raise ValueError(f"{bits.name} does not fit in an aligned member of {size} bytes")
    return member


class Struct:
    """A C structure: the `given` members, and one for each of the `fields` that those do not hold.

    What lies between members is reserved.
    """

    def __init__(self, name: str, size: int, given: Sequence[Member],
                 fields: Sequence[Field] = ()) -> None:
        rest = [each for each in fields if not any(member.holds(each) for member in given)]
        if unaligned := [each.name for each in rest if each.first % 8]:
            raise ValueError(f"{name} needs a member that holds {', '.join(unaligned)}")
        self.name, self.size = name, size
        self.members = sorted([*given, *map(member_for, rest)], key=lambda member: member.offset)

    @classmethod
    def of(cls, name: str, path: str, *given: Member) -> "Struct":
        """Returns the C structure for the Rust one at `path`."""
        rust = declaration(path)
        return cls(name, rust.size or 0, given, rust.fields)

    def shift(self, bits: Field) -> int:
        """Returns the position of a field in the member that holds it."""
        [member] = [member for member in self.members if member.holds(bits)]
        return bits.first - 8 * member.offset

    def flag(self, bits: Field) -> str:
        """Returns the mask of a field of one bit in the member that holds it."""
        if bits.width != 1:
            raise ValueError(f"{bits.name} is not one bit")
        return f"(1 << {self.shift(bits)})"

    def reserved(self) -> Iterator[Member]:
        """Yields a member for each gap."""
        starts = [0, *(member.end for member in self.members)]
        ends = [*(member.offset for member in self.members), self.size]
        if any(start > end for start, end in zip(starts, ends)):
            raise ValueError(f"members of {self.name} overlap, or pass its end")
        gaps = [(start, end - start) for start, end in zip(starts, ends) if start < end]
        for number, (offset, size) in enumerate(gaps):
            yield Member("reserved" + str(number) * (len(gaps) > 1), offset, size)

    def text(self, comment: str) -> str:
        """Returns its definition."""
        members = sorted([*self.members, *self.reserved()], key=lambda member: member.offset)
        body = "".join(member.text() for member in members)
        return f"{comment_block(comment)}struct {self.name} {{\n{body}}};\n"


def enum(name: str, comment: str, values: Sequence[tuple[str, str, str]]) -> str:
    """Returns an enumeration of these names, each with its value and its comment."""
    body = "".join(commented(f"\t{each} = {value},", doc) for each, value, doc in values)
    return f"{comment_block(comment)}enum {name} {{\n{body}}};\n"


def enum_of(name: str, prefix: str, path: str) -> str:
    """Returns the C enumeration for the Rust one at `path`, in which FetchAdd is FETCH_ADD."""
    rust = declaration(path)
    return enum(name, rust.doc.replace("`", ""), [
        (prefix + re.sub(r"(?<=.)(?=[A-Z])", "_", code.name).upper(), code.value, code.doc)
        for code in rust.codes])


def code(path: str) -> str:
    """Returns the value of the code at a path such as `command::AtomicOp::Sum`."""
    enumeration, _, name = path.rpartition("::")
    return {each.name: each.value for each in declaration(enumeration).codes}[name]


def define(name: str, value: int | str, comment: str = "") -> str:
    """Returns a macro's definition."""
    return commented(f"{padded(f'#define {name}', VALUE_COLUMN)}{value}", comment)


def mask(bits: Field) -> str:
    """Returns the mask of a field that has been shifted down to bit 0."""
    return hex((1 << bits.width) - 1)


def bit(path: str) -> str:
    """Returns a constant that has one bit set, as a shift."""
    value = constant(path)
    if value.bit_count() != 1:
        raise ValueError(f"{path} is not one bit")
    return f"1 << {value.bit_length() - 1}"

"""Reading a table of shapes, however a spreadsheet saved it."""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from ..runtime.simulator import Simulator
from . import shapes
from .shapes import Shape

_DELIMITERS = ",;\t"
_MAX_FAULTS = 10


class ShapeFile(NamedTuple):
    shapes: list[Shape]
    ignored: list[str]
    """The headings that are not columns of the operations whose sizes it has."""


def read(path: Path, defaults: Mapping[str, str] | None = None) -> ShapeFile:
    """`defaults` stand in for empty cells. A ValueError names each row that is bad, or that nothing can run."""
    header_line, header, rows = _table(path, defaults or {})
    columns = [_column(heading) for heading in header]
    operations = [cell for _, row in rows for column, cell in zip(columns, row, strict=False) if column == "operation"]
    known = _known([*columns, *(defaults or {})], [*operations, (defaults or {}).get("operation", "")])
    if repeated := [column for column in known if columns.count(column) > 1]:
        raise ValueError(f"{path}, line {header_line}: there are two `{repeated[0]}` columns; remove one")
    found, faults = [], []
    for line, row in rows:
        is_comment = row[0].startswith("#") and not (columns[0] == "name" and any(row[1:]))
        if is_comment or [_column(cell) for cell in row] == columns:
            continue
        try:
            if any(row[len(columns) :]):
                raise ValueError(
                    f"it has more cells than the {len(columns)} in the header; quote a cell that has a separator"
                )
            cells = {column: cell for column, cell in zip(columns, row, strict=False) if cell and column in known}
            found.append(shapes.parse({**(defaults or {}), **cells}))
            found[-1].workload(Simulator())
        except (TypeError, ValueError) as error:
            faults.append(f"{path}, line {line}: {error}")
    if faults:
        more = [f"and {len(faults) - _MAX_FAULTS} more"] * (len(faults) > _MAX_FAULTS)
        raise ValueError("\n".join(faults[:_MAX_FAULTS] + more))
    if not found:
        raise ValueError(f"{path} has a header and no shapes; add a row, such as 4096,4096,4096 under m,n,k")
    return ShapeFile(found, [heading for heading in header if heading and _column(heading) not in known])


def _table(path: Path, defaults: Iterable[str]) -> tuple[int, list[str], list[tuple[int, list[str]]]]:
    """The header is the first row that names an operation's sizes. The delimiter is the one that finds such a row."""
    text = _text(path)
    for delimiter in _DELIMITERS:
        rows = _rows(path, text, delimiter)
        try:
            line, header = next((line, row) for line, row in rows if _is_header(row, defaults))
        except (StopIteration, ValueError):  # the wrong delimiter can make quotes look wrong too
            continue
        return line, header, list(rows)
    raise ValueError(f"{path} has no header; above the shapes, add a row that names the columns, such as m,n,k")


def _is_header(row: list[str], defaults: Iterable[str]) -> bool:
    """Options may give some of the sizes, such as a batch."""
    columns = set(map(_column, row))
    return any(columns & {*x.sizes()} and columns.union(defaults) >= {*x.sizes()} for x in shapes.OPERATIONS.values())


def _known(given: list[str], operations: Iterable[str]) -> list[str]:
    """So a table of products may have a `d`, an `h` or a `p` of its own. A fusion's columns count if it is named."""
    named = {name.lower() for name in operations}
    kinds = [kind for x in shapes.FAMILIES if any({*given} >= {*kind.sizes()} for kind in x) for kind in x]
    kinds += (kind for kind in shapes.FUSIONS if named & {kind.operation, kind.exported_as})
    return ["operation", *dict.fromkeys(name for kind in kinds for name in kind.column_names())]


def _rows(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Those that are not blank, each with the line that it starts on."""
    lines = [*io.StringIO(text, newline=""), "\n"]  # only an open quote can take in the last
    reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1
    try:
        for row in reader:
            # Line breaks and control characters have no place in a terminal or an SVG.
            cells = [" ".join("".join(c if c.isprintable() else " " for c in cell).split()) for cell in row]
            if row and reader.line_num == len(lines):
                raise csv.Error("a quote is never closed")
            if any(cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"{path}, line {line}: {error}; check its quotes") from None


def _text(path: Path) -> str:
    try:
        contents = path.read_bytes()
    except OSError as error:
        raise ValueError(f"{path} cannot be read ({error.strerror}); name a CSV file of shapes") from None
    if contents.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise ValueError(f"{path} is a workbook; save the sheet as CSV")
    if contents.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return contents.decode("utf-16", errors="replace")
    try:
        return contents.decode("utf-8-sig")
    except UnicodeDecodeError:
        return contents.decode("cp1252", errors="replace")  # what Excel's plain "CSV" is, in the West


def _column(heading: str) -> str:
    return re.sub(r"[ -]", "_", heading.lower())

"""A user's file of rows: JSON Lines, or a table as a spreadsheet saves it."""

import csv
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from scheduler.aliases import Json
from scheduler.errors import Fault, HotseatError, invalid
from scheduler.units import MIB, size

SEPARATORS = ",\t;|"
MOST_LINES_ABOVE_HEADER = 50
MOST_FILE_BYTES = 512 * MIB
NEXT_JSON_ROW = re.compile(r"[^\s,\[\]]")
LINE = re.compile(r".*\n|.+")
QUOTED = re.compile(r'"((?:[^"]|"")*+)"')
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
Line = tuple[int, list[str]]


@dataclass(frozen=True, slots=True)
class Row:
    """One row of a user's file, with its line number."""

    line: int
    values: Json  # by column, in the form that `column_key` gives

    def content(self, column: str) -> Any:
        """As a state or instructions: a number or a truth value becomes its text."""
        value = self.values.get(column_key(column))
        return value if isinstance(value, str | dict | list | None) else json.dumps(value)


def column_key(name: str) -> str:
    return " ".join(name.replace("_", " ").split()).casefold()


def read_rows(
    path: Path, required: str, names: Sequence[str] = (), most: int | None = None
) -> list[Row]:
    """Every row has a value in the required column, which also shows where the header is.

    `names` are the columns of a table that has no header.
    """
    try:
        if path.stat().st_size > MOST_FILE_BYTES:
            raise ValueError(f"it is over {size(MOST_FILE_BYTES)}; split it")
        text = unicodedata.normalize("NFC", path.read_text(encoding="utf-8-sig"))
        if "\0" in text:
            raise UnicodeError
        is_json = path.suffix.lower() in (".jsonl", ".ndjson", ".json") or text.lstrip()[:1] == "{"
        found = _json_rows(text) if is_json else _table_rows(text, column_key(required), names)
        rows = list(islice(found, most))
        if next(found, None):
            raise ValueError(f"it has over {most} rows, which is the limit; take a sample")
        for row in rows:
            if row.values.get(column_key(required)) in (None, ""):
                raise ValueError(f"line {row.line} has no {required!r}")
        if not rows:
            raise ValueError("it has no rows")
    except UnicodeError:
        raise _bad(path, "it is not UTF-8 text; save it as CSV UTF-8 or JSON Lines") from None
    except (OSError, ValueError) as error:
        raise _bad(path, str(error)) from None
    return rows


def write_rows(path: Path, rows: Sequence[Json]) -> None:
    """As CSV that only its owner can read, and in which no text is taken for a formula."""

    def cell(value: Any) -> Any:
        text = json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else value
        is_formula = isinstance(text, str) and text.lstrip(" ").startswith(FORMULA_STARTS)
        return f"'{text}" if is_formula else text

    try:
        path.touch(mode=0o600)
        with path.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
            writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
            writer.writerows([rows[0], *(map(cell, row.values()) for row in rows)])
    except OSError as error:
        raise HotseatError(Fault.STORAGE, f"Cannot write {path}: {error.strerror}.") from None


def _bad(path: Path, reason: str) -> HotseatError:
    return invalid(f"Cannot use {path}: {reason}.")


def _json_rows(text: str) -> Iterator[Row]:
    """Objects one after another: on a line each, indented, or in an array."""
    decoder, start, end, number = json.JSONDecoder(), 0, 0, 1
    while found := NEXT_JSON_ROW.search(text, end):
        number += text.count("\n", start, found.start())
        try:
            values, end = decoder.raw_decode(text, start := found.start())
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", error)
            raise ValueError(f"line {number} is not a JSON object ({reason})") from None
        if not isinstance(values, dict):
            raise ValueError(f"line {number} is not a JSON object")
        yield _row(number, zip(map(column_key, values), values.values(), strict=True))


def _row(line: int, cells: Iterable[tuple[str, Any]]) -> Row:
    return Row(
        line, {name: cell.strip() if isinstance(cell, str) else cell for name, cell in cells}
    )


def _table_rows(text: str, required: str, given: Sequence[str]) -> Iterator[Row]:
    csv.field_size_limit(MOST_FILE_BYTES)
    separator, header_line, names = _layout(text, required, given)
    if twice := {name for name in names if name and names.count(name) > 1}:
        raise ValueError(f"line {header_line} names the column {twice.pop()!r} twice")
    body = "".join(text.split("\n", header_line)[header_line:])
    split = _plain_lines if _is_plain(body, separator, len(names)) else _lines
    for number, cells in split(body, separator, header_line + 1):
        if any(cell.strip() for cell in cells[len(names) :]):
            raise ValueError(
                f"line {number} has {len(cells)} cells and the header {len(names)}; "
                f"put quotes around text that holds {separator!r}"
            )
        if list(map(column_key, cells)) != names:  # files joined end to end repeat the header
            yield _row(number, zip(names, cells, strict=False))


def _layout(text: str, required: str, given: Sequence[str]) -> tuple[str, int, list[str]]:
    """The separator, the header's line and the columns' names.

    `csv.Sniffer` is of no use here: quotes and commas in real messages mislead it half the time.
    """
    lines = text.split("\n", MOST_LINES_ABOVE_HEADER)[:MOST_LINES_ABOVE_HEADER]

    def split(mark: str) -> Iterator[list[str]]:
        return (next(csv.reader([line], delimiter=mark, skipinitialspace=True)) for line in lines)

    def fit(mark: str) -> tuple[int, int, bool]:
        counts = list(map(len, split(mark)))
        return sum(count >= len(given) for count in counts), counts.count(len(given)), mark == "\t"

    if given:
        return max(SEPARATORS, key=fit), 0, list(map(column_key, given))
    headers: list[tuple[str, int, list[str]]] = []
    for mark in SEPARATORS:
        rows = enumerate((list(map(column_key, cells)) for cells in split(mark)), start=1)
        headers += islice(((mark, line, names) for line, names in rows if required in names), 1)
    if not headers:
        raise ValueError(
            f"no header names a column {required!r}; choose one with --state-column, or with "
            "--columns name those of a file that has no header"
        )
    # With a single column any separator fits, and the one that splits no row is right.
    return max(headers, key=lambda header: (len(header[2]), -text.count(header[0])))


def _each_line(text: str) -> Iterator[str]:
    """With its ending. A list of short lines would take twenty times the file's size."""
    return (found[0] for found in LINE.finditer(text))


def _is_plain(text: str, separator: str, columns: int) -> bool:
    """Programs write tab-separated rows a line each, with no thought for quotes in the text."""
    lines = (line for line in _each_line(text) if line.strip())
    return (
        separator == "\t" and columns > 1 and all(line.count("\t") == columns - 1 for line in lines)
    )


def _plain_lines(text: str, separator: str, first: int) -> Iterator[Line]:
    def unquoted(cell: str) -> str:
        return found[1].replace('""', '"') if (found := QUOTED.fullmatch(cell.strip())) else cell

    for number, line in enumerate(_each_line(text), start=first):
        if any(cells := [unquoted(cell).strip() for cell in line.split(separator)]):
            yield number, cells


def _lines(text: str, separator: str, first: int) -> Iterator[Line]:
    """Strict, because a stray quote would otherwise swallow the rows after it."""
    reader = csv.reader(_each_line(text), delimiter=separator, skipinitialspace=True, strict=True)
    number = first
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield number, cells
            number = first + reader.line_num
    except csv.Error as error:
        raise ValueError(f"line {number} has a stray quote ({error})") from None

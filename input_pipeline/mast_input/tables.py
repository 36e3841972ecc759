"""Delimited text as spreadsheets and people save it."""

import csv
import io
import re
from collections.abc import Collection, Iterator, Mapping

from mast_input.errors import InputError
from mast_input.files import AnyPath, read_text

_HEADER_WITHIN = 20  # Rows that may stand above the header.


class NoHeaderError(InputError):
    """No row names the required columns."""


def column_names(cells: Collection[str], aliases: Mapping[str, Collection[str]]) -> list[str]:
    """Each cell's standard name, or "". Of several aliases, the one listed first wins."""
    plain = [re.sub(r"[\W_]+", "", re.sub(r"\(.*\)", "", cell)).lower() for cell in cells]
    names = [""] * len(plain)
    for name, spellings in aliases.items():
        found = next((spelling for spelling in spellings if spelling in plain), None)
        names = [name if cell == found else old for cell, old in zip(plain, names, strict=True)]
    return names


def _rows(path: AnyPath, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield reader.line_num, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}") from None


def read_table(
    path: AnyPath, aliases: Mapping[str, Collection[str]], required: Collection[str]
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yields (line, row). The header is the first row that names the required columns.

    That row also settles the separator: a comma, a semicolon, a tab or a bar.
    """
    text = read_text(path)
    for delimiter in ",;\t|":
        rows = _rows(path, text, delimiter)
        for _, (line, header) in zip(range(_HEADER_WITHIN), rows, strict=False):
            names = column_names(header, aliases)
            if not set(required) <= set(names):
                continue
            if twice := [name for name in aliases if names.count(name) > 1]:
                raise InputError(f"{path}, line {line}: two columns are named {twice[0]!r}")
            width = max(index for index, cell in enumerate(header) if cell) + 1
            for line, cells in rows:
                if any(cells[width:]):
                    raise InputError(
                        f"{path}, line {line}: more cells than the header has;"
                        f" put quotes round a cell that holds {delimiter!r}"
                    )
                if any("\n" in cell for name, cell in zip(names, cells, strict=False) if name):
                    raise InputError(f"{path}, line {line}: a cell spans lines; is a quote open?")
                if cells != header:
                    yield line, dict.fromkeys(aliases, "") | dict(zip(names, cells, strict=False))
            return
    raise NoHeaderError(f"{path}: found no header row with the columns {', '.join(required)}")


def parse_seconds(text: str) -> float:
    """Reads 12.5, 12,5, mm:ss and hh:mm:ss. Raises ValueError for anything else."""
    if not re.fullmatch(r"-0([.,]0*)?|(\d+:){0,2}(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d{1,2})?", text):
        raise ValueError(f"{text!r} is not a time in seconds or as mm:ss")
    parts = text.replace(",", ".").split(":")
    return sum(abs(float(part)) * 60**power for power, part in enumerate(reversed(parts)))


def as_text(cell: object) -> object:
    """Keeps a spreadsheet from running a CSV cell as a formula."""
    risky = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if risky else cell


def write_table(rows: Collection[Collection[object]]) -> str:
    out = io.StringIO()
    csv.writer(out, lineterminator="\n").writerows([as_text(cell) for cell in row] for row in rows)
    return out.getvalue()

"""Label files whose columns have headers: spreadsheets, Raven's tables, DCASE's and ELAN's."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from mast_input import audio
from mast_input.annotations import times
from mast_input.annotations.spans import Span
from mast_input.catalog import standard_text
from mast_input.errors import InputError, some
from mast_input.tables import Table, find_columns, open_table, plain, renamed

PATHS = (
    *("path", "filepath", "file", "filename", "audio", "fname", "audiofile", "audiopath"),
    *("audiofilepath", "beginfile", "beginpath"),
)
LABELS = (
    *("label", "labels", "activity", "code", "class", "category", "eventlabel", "eventlabels"),
    *("annotation", "species", "commonname", "speciescode", "classname", "scenelabel", "event"),
)
_PITCHES = {"label": ("pitch", "midi", "midipitch", "midinote", "notenumber", "note", "notename")}
_COLUMNS = {
    **times.COLUMNS,
    "label": LABELS,
    "tier": ("tier", "tiername"),
    "path": PATHS,
    "selection": ("selection",),
}
_ENOUGH = ("start", "end"), ("start", "offset"), ("start", "duration"), ("offset", "duration")
_NO_LABELS = {"view", "channel", "score", "confidence", "probability"}
_NO_LABELS |= {spelling for column in _COLUMNS.keys() - {"label"} for spelling in _COLUMNS[column]}


def stem(name: str) -> str:
    """What a recording's name has in common with each way to refer to it."""
    name = standard_text(re.split(r"[/\\]", name)[-1])
    return (os.path.splitext(name)[0] if audio.is_audio(name) else name).casefold()


def names_of(path: str, names: Iterable[str], recording: str) -> set[str]:
    """Those of `names` that mean `recording`. A file about only one may call it anything."""
    stems = {name: stem(name) for name in set(names)}
    if len(set(stems.values()) - {""}) <= 1:
        return set(stems)
    if stem(recording) not in stems.values():
        raise InputError(f"{path}: describes {some(sorted(stems))}, but not {recording!r}")
    return {name for name in stems if stems[name] == stem(recording)}


def check_raven(path: str, headers: Mapping[str, str], recordings: int) -> None:
    if "selection" in headers and "file_offset" not in headers and recordings > 1:
        raise InputError(
            f"{path}: its times count through several files; add Raven's measurement 'File Offset'"
        )


def _label_columns(table: Table, rows: Sequence[list[str]], chosen: bool) -> list[int]:
    """The first known column that holds anything. Failing that, each other column is a tier."""
    if chosen:
        return [table.columns["label"]]
    filled = [place for place in range(len(table.header)) if any(row[place] for row in rows)]
    names = [cell if place in filled else "" for place, cell in enumerate(table.header)]
    if known := find_columns(names, {"label": LABELS}):
        return known["label"][:1]
    if "label" in table.columns:
        return [table.columns["label"]]
    others = [p for p in filled if p not in table.columns.values() and names[p]]
    others = [place for place in others if plain(names[place]) not in _NO_LABELS]
    measured = re.compile(r"-?\d*[.,]\d+|")
    others = [p for p in others if not all(measured.fullmatch(row[p]) for row in rows)]
    words = [p for p in others if not all(times.is_time(row[p] or "0") for row in rows)]
    return words or (others if "selection" not in table.columns else [])


def read_tabular(
    path: str, recording: str, headers: Mapping[str, str], pitched: bool = False
) -> Iterator[Span]:
    """Raises NoHeaderError unless a row names the columns of the times."""
    table = open_table(path, renamed(_COLUMNS, headers), *_ENOUGH)
    for column in ("label", "tier", *times.COLUMNS):
        if headers.get(column) and column not in table.columns:
            raise InputError(f"{path}: has no column {headers[column]!r}, which data.columns names")
    rows, read_times = list(table.rows), times.Times(table.headers)
    labels = _label_columns(table, [cells for _, cells in rows], bool(headers.get("label")))
    if pitched and not headers.get("label"):
        labels = find_columns(table.header, _PITCHES).get("label", labels)[:1]
    names = [cells[table.columns["path"]] if "path" in table.columns else "" for _, cells in rows]
    check_raven(path, table.headers, len(set(names)))
    own, seen = names_of(path, names, recording), set()
    for name, (line, cells) in zip(names, rows, strict=True):
        row, place = {c: cells[i] for c, i in table.columns.items()}, f"{path}, line {line}"
        try:
            stretch = read_times(row)
        except ValueError as error:
            raise InputError(f"{place}: {error}") from None
        if not stretch and any(cells[i] for i in labels):
            raise InputError(f"{place}: has a label, but no times")
        # DCASE lists a recording without events thus, and Raven a selection once for each view.
        if (
            not stretch
            or name not in own
            or (event := (stretch, *(cells[i] for i in labels))) in seen
        ):
            continue
        if "selection" in row:
            seen.add(event)
        if not labels:
            yield Span(*stretch, "", place)
        for i in labels:
            tier = table.header[i] if len(labels) > 1 else row.get("tier", "")
            yield Span(*stretch, cells[i], place, tier)

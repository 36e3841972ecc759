"""Manifests: tables whose rows label files, or stretches of files."""

import collections
import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mast_input.annotations import Span
from mast_input.annotations.tabular import check_raven
from mast_input.annotations.timeline import Coding
from mast_input.catalog import Catalog, Clip, standard_split, standard_text
from mast_input.errors import InputError, some
from mast_input.sources import events
from mast_input.sources.base import Files, Source
from mast_input.sources.layout import COLUMNS, JSON_LINES, Finder, Layout, Row, parse_fold

SUFFIXES = (".csv", ".tsv", ".txt", *JSON_LINES)
WHOLE = (0.0, np.inf)
_ELSEWHERE = "if these are no times within the files, set data.columns=start="


class Entry(NamedTuple):
    path: str
    clip: Clip
    stretch: tuple[float, float] | None
    place: str


def name_of(path: str, home: str) -> str:
    return standard_text(os.path.relpath(path, home))


def _entry(row: Row, layout: Layout, path: str, home: str, place: str) -> Entry:
    try:
        cells, stretch, labels = row.cells, row.times(row.cells), layout.labels(row)
    except ValueError as error:
        raise ValueError(f"{error}; {_ELSEWHERE}") from None
    if labels is None and (stretch or not row.times.given):  # Else the recording has no events.
        raise ValueError("the label is empty")
    if not row.times.given and "end" in row.headers:
        raise ValueError(f"has {row.headers['end']!r}, but no start; name it with data.columns")
    split = standard_split(cells["split"]) if cells["split"] else ""
    if split is None:
        raise ValueError(f"the split {cells['split']!r} is not train, validation or test")
    name, group = name_of(path, home), standard_text(cells["group"])
    clip = Clip(name, labels or [], split, parse_fold(cells["fold"]), group)
    return Entry(path, clip, stretch, place)


def read_entries(
    table: str, layout: Layout, home: str = "", missing: list[str] | None = None
) -> Iterator[Entry]:
    """Clips are named from `home`. Files that do not exist are an error, or added to `missing`."""
    folder, find = os.path.dirname(table), Finder()
    files, selections = set[str](), set[object]()
    for row in layout.rows(table, COLUMNS, ("path", "label")):
        place = f"{table}, line {row.line}"
        try:
            path = find(folder, name := layout.file(row))
            if not path and row.cells["selection"]:  # Raven gives a path on its own computer.
                short = row._replace(cells={**row.cells, "path": re.split(r"[/\\]", name)[-1]})
                path = find(folder, layout.file(short))
            if not path and missing is not None:
                missing.append(row.cells["path"])
                continue
            if not path:
                raise ValueError(
                    f"no such file: {os.path.normpath(os.path.join(folder, name))}; the audio's"
                    " place can be set with data.audio_folder and data.audio_extension"
                )
            entry = _entry(row, layout, path, home or folder, place)
        except ValueError as error:
            raise InputError(f"{place}: {error}") from None
        if "selection" in row.headers and entry.stretch:  # Raven repeats one for each view.
            files.add(path)
            check_raven(table, row.headers, len(files))
            if (selection := (path, entry.stretch, *entry.clip.labels)) in selections:
                continue
            selections.add(selection)
        yield entry


def _check_columns(entries: Sequence[Entry]) -> None:
    for column, blank in ("split", ""), ("fold", -1):
        lacking = [entry.place for entry in entries if getattr(entry.clip, column) == blank]
        if 0 < len(lacking) < len(entries):
            raise InputError(f"{lacking[0]}: has no {column}, as others do")


def _check_alike(entry: Entry, earlier: Entry) -> None:
    if earlier.clip[2:] != entry.clip[2:]:
        raise InputError(
            f"{entry.place}: {entry.clip.name} is listed before with another split, fold or group"
        )


def _by_file(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    files = collections.defaultdict(list)
    for entry in sorted(entries, key=lambda entry: entry.clip.name):
        files[entry.path].append(entry)
    return files


def _check_stretches(entries: Sequence[Entry]) -> None:
    """Some tables give the times at which their clips were cut from longer recordings."""
    problems = []
    for path, own in _by_file([entry for entry in entries if entry.stretch]).items():
        stretches = {entry.place: entry.stretch or WHOLE for entry in own}
        length = events.length_of(path, [end for _, end in stretches.values()])
        for place, (start, end) in stretches.items():
            if start >= length or (start > 0.05 and abs(end - start - length) < 0.02):
                problems.append(
                    f"{place}: {start:g} to {end:g} s is not within the file, which lasts"
                    f" {length:.2f} s; {_ELSEWHERE}"
                )
    events.raise_all(problems)


def clips_of(entries: Sequence[Entry], origin: str, official: bool = False) -> Source:
    """Each file or stretch is a clip, and several rows for one give it several labels."""
    _check_columns(entries)
    found: dict[tuple[str, tuple[float, float]], Entry] = {}
    for entry in entries:
        start, end = entry.stretch or WHOLE
        if start == end:
            raise InputError(f"{entry.place}: has no length, so it makes no clip")
        if earlier := found.get(key := (entry.path, (start, end))):
            _check_alike(entry, earlier)
            labels = [*earlier.clip.labels, *entry.clip.labels]
            entry = entry._replace(clip=entry.clip._replace(labels=labels))
        found[key] = entry
    keys = sorted(found, key=lambda key: (found[key].clip.name, key[1]))
    clips, cut = [found[key].clip for key in keys], any(entry.stretch for entry in entries)
    if cut:
        clips = [
            clip._replace(name=f"{clip.name}@{start:.3f}-{end:.3f}", group=clip.group or clip.name)
            for clip, (_, (start, end)) in zip(clips, keys, strict=True)
        ]
    catalog = Catalog.of(clips, origin, official=official)
    known = set(catalog.classes)
    if lists := [c for c in catalog.classes if "," in c and set(re.split(r"\s*,\s*", c)) <= known]:
        raise InputError(
            f"{origin}: {some(lists)} could be one label or several; separate with ';', or set"
            " data.label_separator"
        )
    stretches = np.array([stretch for _, stretch in keys]) if cut else None
    return Source(catalog, Files([path for path, _ in keys], stretches))


def recordings_of(
    entries: Sequence[Entry], origin: str, coding: Coding, official: bool = False
) -> Source:
    """Each file is a recording, and its rows are its events."""
    _check_columns(entries)
    recordings, problems = [], list[str]()
    for path, own in _by_file(entries).items():
        for entry in own:
            _check_alike(entry, own[0])
        spans = [Span(*(e.stretch or WHOLE), x, e.place) for e in own for x in e.clip.labels]
        # A published dataset's downloads may be shorter than those that were labelled.
        late = [] if official else problems
        spans = events.within(path, coding.resolve(sorted(spans), problems), late)
        if spans or coding.overlapping:  # Only a detector learns from time without a label.
            recordings.append(events.Recording(path, own[0].clip, spans))
    events.raise_all(problems)
    return events.source_of(recordings, origin, coding, official)


def _coded(entries: Sequence[Entry], coding: Coding) -> list[Entry]:
    kept, problems = [], list[str]()
    for entry in entries:
        spans = [Span(0, 0, label, entry.place) for label in entry.clip.labels]
        if (labels := [span.label for span in coding.mapped(spans, problems)]) or not spans:
            kept.append(entry._replace(clip=entry.clip._replace(labels=labels)))
    events.raise_all(problems)
    return kept


def source_of(entries: Sequence[Entry], origin: str, coding: Coding, timed: bool) -> Source:
    """A `timed` task takes whole recordings with their events."""
    if not any(entry.stretch for entry in entries):
        return clips_of(entries, origin)
    _check_stretches(entries)
    if timed:
        return recordings_of(entries, origin, coding)
    return clips_of(_coded(entries, coding), origin)

"""Recordings that have an annotation file of the same name beside them: whole, or cut up."""

import collections
import itertools
import os
import re
from collections.abc import Sequence

import numpy as np

from mast_input import annotations, audio
from mast_input.annotations.tabular import PATHS
from mast_input.annotations.timeline import Coding
from mast_input.catalog import TEST, Catalog, Clip, standard_split, standard_text
from mast_input.errors import InputError
from mast_input.files import read_text
from mast_input.sources import events
from mast_input.sources.base import Files, Source
from mast_input.sources.layout import JSON_LINES, Layout, parse_fold

_NAMES, _SUFFIXES = ("recordings", "lessons", "split"), (".csv", ".tsv", *JSON_LINES)
LISTS = tuple(name + suffix for name in _NAMES for suffix in _SUFFIXES)
UNFINISHED = ".unfinished"  # A simulation's mark until its last recording is written.
_COLUMNS = {
    "path": (*PATHS, "recording", "lesson", "session"),
    "split": ("split", "set"),
    "group": ("instructor", "teacher", "group"),
    "fold": ("fold",),
}
_FOLDER_NOTES = "annotations0"  # The classroom paper's name, for a folder with one recording.
_TIMED = re.compile(r'\d"?[ \t,;]+"?\d[\d:.,]*"?([ \t,;]|$)', re.MULTILINE)  # Two times in a row.


def _scores(recordings: Sequence[str]) -> dict[str, list[str]]:
    """The MIDI files in the recordings' folders, which `walk` leaves out, by their stems."""
    found = collections.defaultdict(list)
    for folder in set(map(os.path.dirname, recordings)):
        for name in sorted(os.listdir(folder)):
            if name.lower().endswith(audio.midi.SUFFIXES):
                path = os.path.join(folder, name)
                found[annotations.recording_stem(path)].append(path)
    return found


def pair_files(files: Sequence[str], pitched: bool = False) -> dict[str, list[str]]:
    """Each recording, with the annotation files that share its name.

    If it has none and the labels are `pitched`, a MIDI file of its name serves.
    """
    notes = collections.defaultdict(list)
    for path in files:
        if path.lower().endswith(annotations.SUFFIXES):
            notes[annotations.recording_stem(path)].append(path)
    recordings = [path for path in files if audio.is_audio(os.path.basename(path))]
    company = collections.Counter(map(os.path.dirname, recordings))

    scores = _scores(recordings) if pitched else {}

    def beside(path: str) -> list[str]:
        folder = os.path.dirname(path)
        own, common = os.path.splitext(path)[0], os.path.join(folder, _FOLDER_NOTES)
        stems = (own, path, common) if company[folder] == 1 else (own, path)
        found = (kind.get(standard_text(stem)) for kind in (notes, scores) for stem in stems)
        return next(filter(None, found), [])

    return {path: beside(path) for path in recordings}


def is_annotated(pairs: dict[str, list[str]]) -> bool:
    """Whether the files beside the recordings hold timed labels, and not, say, transcripts."""
    notes = itertools.islice(itertools.chain.from_iterable(pairs.values()), 20)
    return any(
        not note.lower().endswith(".txt") or _TIMED.search(read_text(note)) for note in notes
    )


def _cuts(start: float, end: float, seconds: float) -> list[tuple[float, float]]:
    """Whole clips, centred in the stretch; or the stretch itself, if it fills half of one."""
    count = int((end - start) / seconds + 1e-6)
    if not count:
        return [(start, end)] if end - start >= seconds / 2 else []
    start += max(end - start - count * seconds, 0) / 2
    return [(start + i * seconds, start + (i + 1) * seconds) for i in range(count)]


def _describe(
    root: str, pairs: dict[str, list[str]], layout: Layout, problems: list[str]
) -> dict[str, Clip]:
    """Each recording's split, group and fold: from the folder's list, or else from its place."""
    if os.path.exists(os.path.join(root, UNFINISHED)):
        raise InputError(f"{root}: is only partly simulated; run `mast-jax simulate` again")
    names = {path: standard_text(os.path.relpath(path, root)) for path in pairs}
    clips = {p: Clip(n, (), standard_split(n.split(os.sep)[0]) or "") for p, n in names.items()}
    found = [os.path.join(root, name) for name in sorted(os.listdir(root)) if name.lower() in LISTS]
    found = [path for path in found if not any(path in notes for notes in pairs.values())]
    if len(found) > 1:
        problems.append(f"{root}: has both {found[0]} and {found[1]}; keep one")
    if not found:
        return clips
    # A row may give the file, the file without its suffix, or its folder with _ for each /.
    known = collections.defaultdict(set)
    for path, name in names.items():
        for key in (name, os.path.splitext(name)[0], os.path.dirname(name).replace(os.sep, "_")):
            known[key.casefold()].add(path)
    unlisted, spellings = set(pairs), dict[str, str]()
    folds: dict[bool, str] = {}
    for line, row, *_ in layout.rows(found[0], _COLUMNS, ("path",)):
        key = os.path.expanduser(row["path"]).replace("\\", "/")
        key = os.path.relpath(key, root) if os.path.isabs(key) else os.path.normpath(key)
        key = standard_text(key).casefold()
        place, matches = f"{found[0]}, line {line}", known[key] or known[key.replace("/", "_")]
        folds.setdefault(bool(row["fold"]), place)
        try:
            fold = parse_fold(row["fold"])
        except ValueError as error:
            fold = -1
            problems.append(f"{place}: {error}")
        given = row["split"].lower()
        split = standard_split(given) or (TEST if given.startswith(TEST) else "")
        if not matches or not matches <= unlisted:
            fault = "is listed twice" if matches else "matches no recording"
            problems.append(f"{place}: {row['path']!r} {fault}")
        elif given and not split:
            problems.append(f"{place}: a split is train, dev or begins with test, not {given!r}")
        else:
            group = standard_text(row["group"])
            for path in matches:
                clips[path] = clips[path]._replace(
                    split=split or clips[path].split,
                    fold=fold,
                    group=spellings.setdefault(group.casefold(), group),
                    subset="" if standard_split(given) else given,
                )
        unlisted -= matches
    if len(folds) > 1:
        problems.append(f"{folds[False]}: has no fold, as others do")
    problems += [f"{found[0]}: does not list {names[path]}" for path in sorted(unlisted)]
    return clips


def _read(
    root: str, pairs: dict[str, list[str]], coding: Coding, layout: Layout
) -> list[events.Recording]:
    """Raises every fault of every file at once."""
    recordings, problems = [], list[str]()
    clips = _describe(root, pairs, layout, problems)
    for path, notes in pairs.items():
        if len(notes) != 1:
            problems.append(f"{path}: has {len(notes)} annotation files of its name, and needs one")
            continue
        try:
            name = os.path.basename(path)
            found = annotations.read_annotations(
                notes[0], coding.tiers, layout.columns, name, coding.pitched
            )
            # A recording without events is a fair example for a detector.
            if not coding.overlapping and all(span.start == span.end for span in found):
                problems.append(f"{notes[0]}: labels no stretch of time")
            spans = events.within(path, coding.resolve(found, problems), problems)
        except InputError as error:
            problems.append(str(error))
        else:
            recordings.append(events.Recording(path, clips[path], spans))
    if not problems and len({bool(clip.split) for clip in clips.values()}) > 1:
        problems.append(f"{root}: some recordings have a split, by folder or list, and some do not")
    events.raise_all(problems)
    return recordings


def read_clips(
    root: str, pairs: dict[str, list[str]], coding: Coding, layout: Layout, seconds: float
) -> Source:
    clips, paths, cuts = [], [], []
    for path, whole, spans in _read(root, pairs, coding, layout):
        for span in spans:
            for cut in _cuts(span.start, span.end, seconds):
                name = f"{whole.name}@{cut[0]:.3f}"
                clips.append(Clip(name, [span.label], whole.split, whole.fold, whole.name))
                paths.append(path)
                cuts.append(cut)
    if not clips:
        raise InputError(f"{root}: no annotated stretch lasts half a clip ({seconds / 2:g} s)")
    return Source(Catalog.of(clips, root), Files(paths, np.array(cuts)))


def read_audio(root: str, pairs: dict[str, list[str]], layout: Layout) -> Source:
    """Every recording with its split, whether it is annotated or not, and no labels."""
    problems = list[str]()
    clips = _describe(root, pairs, layout, problems)
    events.raise_all(problems)
    return Source(Catalog.of(list(clips.values()), root), Files(list(clips)))


def read_recordings(
    root: str, pairs: dict[str, list[str]], coding: Coding, layout: Layout
) -> Source:
    return events.source_of(_read(root, pairs, coding, layout), root, coding)

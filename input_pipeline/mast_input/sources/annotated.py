"""Clips cut out of recordings that have an annotation file of the same name beside them."""

import collections
import itertools
import os
import re
from collections.abc import Sequence

import numpy as np

from mast_input import audio
from mast_input.annotations import READERS, read_annotations
from mast_input.catalog import Catalog, Clip, standard_split, standard_text
from mast_input.errors import InputError
from mast_input.files import read_text
from mast_input.sources.base import Files, Source
from mast_input.timeline import Coding

_MOST_PROBLEMS = 100
_TIMED = re.compile(r'\d"?[ \t,;]+"?\d[\d:.,]*"?([ \t,;]|$)', re.MULTILINE)  # Two times in a row.


def pair_files(files: Sequence[str]) -> dict[str, list[str]]:
    """Each recording, with the annotation files that share its name."""
    notes = collections.defaultdict(list)
    for path in files:
        stem, suffix = os.path.splitext(path)
        if suffix.lower() in READERS:
            notes[stem].append(path)
    recordings = (path for path in files if audio.is_audio(os.path.basename(path)))
    return {path: notes.get(os.path.splitext(path)[0], []) for path in recordings}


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


def read_annotated(
    root: str, pairs: dict[str, list[str]], coding: Coding, seconds: float
) -> Source:
    clips, paths, cuts = [], [], []
    problems: list[str] = []
    for path, notes in pairs.items():
        if len(notes) != 1:
            problems.append(f"{path}: has {len(notes)} annotation files of its name, and needs one")
            continue
        try:
            if not (found := read_annotations(notes[0], coding.tiers)):
                problems.append(f"{notes[0]}: labels nothing")
            spans = coding.resolve(found, problems)
            length = audio.duration(path) or audio.MAX_HOURS * 3600
        except InputError as error:
            problems.append(str(error))
            continue
        name = standard_text(os.path.relpath(path, root))
        split = standard_split(name.split(os.sep)[0]) or ""
        if late := [span for span in spans if span.start > length + 1]:
            problems.append(f"{late[0].place}: starts after the recording ends, at {length:.1f} s")
        for span in spans:
            for cut in _cuts(span.start, min(span.end, length), seconds):
                clips.append(Clip(f"{name}@{cut[0]:.3f}", [span.label], split, group=name))
                paths.append(path)
                cuts.append(cut)
    if len({bool(clip.split) for clip in clips}) > 1:
        problems.append(f"{root}: some recordings are in split folders, and some are not")
    if problems:
        problems = list(dict.fromkeys(problems))
        rest = len(problems) - _MOST_PROBLEMS
        raise InputError("\n".join(problems[:_MOST_PROBLEMS] + [f"and {rest:,} more"] * (rest > 0)))
    if not clips:
        raise InputError(f"{root}: no annotated stretch lasts half a clip ({seconds / 2:g} s)")
    return Source(Catalog.of(clips, root), Files(paths, np.array(cuts)))

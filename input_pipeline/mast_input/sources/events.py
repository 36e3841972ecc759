"""Whole recordings with timed labels, whether those lie beside each one or in one table."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mast_input import audio
from mast_input.annotations import Span
from mast_input.annotations.pitches import NOTE
from mast_input.annotations.schemes import SCHEMES
from mast_input.annotations.timeline import Coding
from mast_input.catalog import Catalog, Clip
from mast_input.errors import InputError
from mast_input.sources.base import Files, Source

_MOST_PROBLEMS = 100


class Recording(NamedTuple):
    path: str
    clip: Clip
    spans: list[Span]


def length_of(path: str, ends: Sequence[float]) -> float:
    return audio.checked_duration(path, max((end for end in ends if end < np.inf), default=0))


def within(path: str, spans: Sequence[Span], problems: list[str]) -> list[Span]:
    """Cuts spans off at the recording's end. One that starts well after it is a problem."""
    length = length_of(path, [span.end for span in spans])
    if late := [span for span in spans if span.start > length + 1]:
        problems.append(f"{late[0].place}: starts after the recording ends, at {length:.1f} s")
    return [span._replace(end=min(span.end, length)) for span in spans if span.start < length]


def raise_all(problems: Sequence[str]) -> None:
    if problems := list(dict.fromkeys(problems)):
        rest = len(problems) - _MOST_PROBLEMS
        raise InputError("\n".join(problems[:_MOST_PROBLEMS] + [f"and {rest:,} more"] * (rest > 0)))


def source_of(
    recordings: Sequence[Recording], origin: str, coding: Coding, official: bool = False
) -> Source:
    clips = [clip._replace(labels=[s.label for s in spans]) for _, clip, spans in recordings]
    classes = (NOTE,) if coding.pitched else SCHEMES.get(coding.scheme, ())
    catalog = Catalog.of(clips, origin, classes, official=official)
    index = {name: i for i, name in enumerate(catalog.classes)}
    events = [
        np.array([(s.start, s.end, index[s.label], s.pitch) for s in spans]).reshape(-1, 4)
        for *_, spans in recordings
    ]
    events = [rows if coding.pitched else rows[:, :3].copy() for rows in events]
    return Source(catalog, Files([path for path, *_ in recordings]), events=events)

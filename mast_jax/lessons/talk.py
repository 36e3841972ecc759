"""Who talked: the figures of a timeline that tells the teacher from the students."""

import itertools
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mast_input.annotations.schemes import GROUP, NO_VOICE, STUDENT, TEACHER

Segments = Sequence[Mapping[str, Any]]
LONG_PAUSE = 3.0  # Seconds of no voice that end a turn.
_SAMPLE = 6.0  # Seconds that are enough to recognise somebody.


class Turn(NamedTuple):
    start: float
    end: float
    label: str


class Talk(NamedTuple):
    seconds: dict[str, float]  # Of the teacher, the students and groups.
    student_turns: int
    monologue: Turn | None
    pauses: list[float]  # Wherever a student is the next to speak after the teacher.
    sample: float | None  # When the teacher is clearly heard.

    def share(self, label: str) -> float:
        """Of all the talk."""
        return self.seconds[label] / sum(self.seconds.values())

    @property
    def median_pause(self) -> float | None:
        return statistics.median(self.pauses) if self.pauses else None

    @property
    def long_pauses(self) -> int:
        return sum(pause >= LONG_PAUSE for pause in self.pauses)


def _turns(segments: Segments) -> list[Turn]:
    """Everything but `no voice`. A short pause lies inside a turn if the same label follows."""
    turns: list[Turn] = []
    for segment in segments:
        turn = Turn(segment["start"], segment["end"], segment["label"].casefold())
        if turns and turns[-1].label == turn.label and turn.start - turns[-1].end < LONG_PAUSE:
            turns[-1] = turns[-1]._replace(end=turn.end)
        elif turn.label != NO_VOICE:
            turns.append(turn)
    return turns


def _clarity(segment: Mapping[str, Any]) -> float:
    return min(segment["end"] - segment["start"], _SAMPLE) * segment.get("score", 1)


def measure_talk(segments: Segments) -> Talk | None:
    """None unless a teacher or a student is heard."""
    own = {
        x: [s for s in segments if s["label"].casefold() == x] for x in (TEACHER, STUDENT, GROUP)
    }
    seconds = {label: sum(s["end"] - s["start"] for s in found) for label, found in own.items()}
    if not seconds[TEACHER] + seconds[STUDENT]:
        return None
    turns = _turns(segments)
    teaching = (turn for turn in turns if turn.label == TEACHER)
    pairs = itertools.pairwise(turns)
    return Talk(
        seconds,
        sum(turn.label == STUDENT for turn in turns),
        max(teaching, key=lambda turn: turn.end - turn.start, default=None),
        [b.start - a.end for a, b in pairs if (a.label, b.label) == (TEACHER, STUDENT)],
        max(own[TEACHER], key=_clarity)["start"] if own[TEACHER] else None,
    )

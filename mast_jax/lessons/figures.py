"""What a timeline says about how class time was spent."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np

from mast_input.annotations import schemes
from mast_input.errors import InputError, some
from mast_jax.lessons.talk import Segments, Talk, measure_talk

_INTERACTION = (
    *(schemes.MULTIPLE, schemes.STUDENT, schemes.GROUP, "interaction"),
    *("iq", "ia", "sq", "sa", "g", "stu", "grp"),
)
# Labels that may follow one another without a change of voice.
_ONE_VOICE = (
    (schemes.SINGLE, schemes.TEACHER, "sgl", "teaching", "ist", "l", "a", "iq", "ia"),
    (schemes.STUDENT, "stu", "sq", "sa"),
)


@dataclasses.dataclass(frozen=True)
class Reading:
    """How a model's labels are read. `threshold` is a share from 0 to 1."""

    labels: Sequence[str]
    interaction: Sequence[str]
    period_seconds: float
    threshold: float

    @classmethod
    def of(
        cls, labels: Sequence[str], chosen: Sequence[str], minutes: float, percent: float
    ) -> Self:
        if unknown := {x.casefold() for x in chosen} - {label.casefold() for label in labels}:
            raise InputError(
                f"--interaction: the model has no label {some(sorted(unknown))};"
                f" it has {some(labels, 12)}"
            )
        wanted = [name.casefold() for name in chosen] or _INTERACTION
        found = [label for label in labels if label.casefold() in wanted]
        return cls(labels, found, minutes * 60, percent / 100)

    def widened(self, labels: Iterable[str]) -> Self:
        """With the labels of other models too, which are read in the usual way."""
        others = [label for label in dict.fromkeys(labels) if label not in self.labels]
        usual = [label for label in others if label.casefold() in _INTERACTION]
        return dataclasses.replace(
            self, labels=(*self.labels, *others), interaction=(*self.interaction, *usual)
        )

    def name(self, label: str) -> str:
        """The paper's codes are spelt out."""
        coded = schemes.scheme_of(self.labels)
        return f"{schemes.MEANINGS[label.casefold()]} ({label})" if coded else label

    @property
    def interaction_name(self) -> str:
        """Taking turns is a single voice at a time, so counting voices is no measure of it."""
        return self.name(self.interaction[0]) if len(self.interaction) == 1 else "interaction"


class Period(NamedTuple):
    start: float
    end: float
    share: float
    stretches: int
    low: bool


class Figures(NamedTuple):
    seconds: float
    minutes: dict[str, float]
    changes: int
    longest_voice: tuple[float, float] | None
    interaction: Period  # The whole lesson's.
    periods: list[Period]
    talk: Talk | None


def _stretches(segments: Segments, labels: Sequence[str]) -> np.ndarray:
    """(start, end) of each run of segments that have any of the labels."""
    wanted = {label.casefold() for label in labels}
    groups = itertools.groupby(segments, lambda segment: segment["label"].casefold() in wanted)
    found = (list(group) for inside, group in groups if inside)
    return np.array([(run[0]["start"], run[-1]["end"]) for run in found]).reshape(-1, 2)


def measure(segments: Segments, reading: Reading) -> Figures:
    seconds, minutes = segments[-1]["end"], dict.fromkeys(reading.labels, 0.0)
    for segment in segments:
        minutes[segment["label"]] += (segment["end"] - segment["start"]) / 60
    voices = np.concatenate([_stretches(segments, labels) for labels in _ONE_VOICE])
    longest = tuple(voices[np.diff(voices).argmax()].tolist()) if len(voices) else None
    stretches = _stretches(segments, reading.interaction)

    def period(start: float, end: float) -> Period:
        inside = np.diff(stretches.clip(start, end))
        share = float(inside.sum() / (end - start))
        low = round(share, 3) < round(reading.threshold, 9)  # As the page shows it.
        return Period(start, end, share, int((inside > 0).sum()), low)

    # A last scrap of under a fifth of a period joins the one before it.
    count = max(int(seconds / reading.period_seconds + 0.8), 1)
    edges = [*(i * reading.period_seconds for i in range(count)), seconds]
    periods = list(itertools.starmap(period, itertools.pairwise(edges)))
    talk = measure_talk(segments)
    if talk and talk.monologue:  # A student's stretch may be several people's.
        longest = talk.monologue[:2]
    return Figures(seconds, minutes, len(segments) - 1, longest, period(0, seconds), periods, talk)

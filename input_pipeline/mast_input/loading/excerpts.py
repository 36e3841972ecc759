"""Training examples of one length, from the cached features of annotated recordings."""

import abc
import dataclasses
import functools

import numpy as np

from mast_input.audio.chunks import pad
from mast_input.audio.windows import pad_to
from mast_input.loading.dataset import Dataset
from mast_input.records.tracks import read_track

IGNORED = -1
_REHEARSED_SHARE = 1 / 3


def frame_labels(events: np.ndarray, first: int, count: int, seconds: float) -> np.ndarray:
    """The class at the centre of each frame. `events` are in order, and never overlap."""
    centres = (np.arange(first, first + count) + 0.5) * seconds
    events = np.vstack([(-1, -1, IGNORED), events])
    _, ends, classes = events[np.searchsorted(events[:, 0], centres, "right") - 1].T
    return np.where(centres < ends, classes, IGNORED).astype(np.int32)


@dataclasses.dataclass(frozen=True)
class Excerpts(abc.ABC):
    """`frames` frames of `hop` samples, with `context` more on each side."""

    dataset: Dataset
    frames: int
    hop: int
    context: int = 0

    @abc.abstractmethod
    def __call__(self, row: int, seed: list[int]) -> dict[str, np.ndarray]: ...

    def features(self, track: np.ndarray, first: int) -> dict[str, np.ndarray]:
        places = np.arange(first - self.context, first + self.frames + self.context)
        rows = track[places[places < len(track) + self.context].clip(0, len(track) - 1)]
        return {
            "features": pad(rows, 0, len(places) - len(rows), "symmetric"),
            "padding_mask": (places >= 0) & (places < len(track)),
        }


class FrameExamples(Excerpts):
    """Each is centred on a random labelled moment, so sparse annotation wastes little."""

    def __call__(self, row: int, seed: list[int]) -> dict[str, np.ndarray]:
        events, track = self.dataset.events(row), read_track(self.dataset.tracks[row])
        seconds, rng = self.hop / self.dataset.rate, np.random.default_rng(seed)
        lengths = events[:, 1] - events[:, 0]
        start, end, _ = events[rng.choice(len(events), p=lengths / lengths.sum())]
        first = int(rng.uniform(start, end) / seconds) - self.frames // 2
        first = max(min(first, len(track) - self.frames), 0)
        example = self.features(track, first)
        labels = frame_labels(events, first, self.frames, seconds)
        labels[len(track) - first :] = IGNORED
        if self.dataset.waveforms:
            size = (self.frames + 2 * self.context) * self.hop
            begin = (first - self.context) * self.hop
            samples = read_track(self.dataset.waveforms[row])[max(begin, 0) : begin + size]
            example["samples"] = pad_to(pad(samples, max(-begin, 0), 0, "constant"), size)
        return example | {"labels": labels}


@dataclasses.dataclass(frozen=True, kw_only=True)
class RehearsedExamples(FrameExamples):
    """A share of them comes from `others`, in which every class is as likely."""

    others: FrameExamples
    events: np.ndarray  # Those of `others`: row, start, end and class.

    def __call__(self, row: int, seed: list[int]) -> dict[str, np.ndarray]:
        rng = np.random.default_rng([*seed, 1])
        if rng.random() >= _REHEARSED_SHARE:
            return super().__call__(row, seed)
        events = self.events[self.events[:, 3] == rng.choice(np.unique(self.events[:, 3]))]
        lengths = events[:, 2] - events[:, 1]
        return self.others(int(rng.choice(events[:, 0], p=lengths / lengths.sum())), seed)


class EventExamples(Excerpts):
    """`events` has rows of start, end and class, in shares of the excerpt. Class −1 is padding."""

    @functools.cached_property
    def _most(self) -> int:
        """The most events that any excerpt can touch."""
        seconds, most = (self.frames + 2 * self.context) * self.hop / self.dataset.rate, 1
        for row in range(len(self.dataset.catalog)):
            starts, ends = np.sort(self.dataset.events(row)[:, :2], 0).T
            touched = np.searchsorted(starts, ends + seconds) - np.arange(len(ends))
            most = max(most, touched.max(initial=0))
        return int(most)

    def _first(self, rng: np.random.Generator, length: int) -> int:
        """A recording starts and ends in mid-window as often as it does in prediction."""
        drawn = rng.integers(-self.frames // 2, length - self.context // 2)
        return int(np.clip(drawn, 0, length - 1))

    def __call__(self, row: int, seed: list[int]) -> dict[str, np.ndarray]:
        events, track = self.dataset.events(row), read_track(self.dataset.tracks[row])
        first = self._first(np.random.default_rng(seed), len(track))
        size = self.frames + 2 * self.context
        frames = (events[:, :2] * self.dataset.rate / self.hop).clip(0, len(track))
        inside = (frames - first + self.context).clip(0, size)
        heard = np.diff(inside)[:, 0] >= np.minimum(np.diff(frames)[:, 0] - 1e-6, 3).clip(1e-6)
        rows = np.column_stack([inside / size, events[:, 2:]])[heard]
        padding = np.tile([0, 1, IGNORED, 0][: rows.shape[1]], (self._most - len(rows), 1))
        return self.features(track, first) | {
            "events": np.vstack([rows, padding]).astype(np.float32)
        }


class NoteExamples(EventExamples):
    """Each event has its pitch too. Little of an excerpt lies outside its recording."""

    def _first(self, rng: np.random.Generator, length: int) -> int:
        last = max(length - self.frames, 0)
        return int(np.clip(rng.integers(-self.frames // 4, last + self.frames // 4), 0, last))

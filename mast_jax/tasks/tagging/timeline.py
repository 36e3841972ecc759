"""When a tagger's classes sound: it scores short excerpts, and silence sharpens their edges."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from mast_jax.features.stored_mels import needs_waveform
from mast_jax.models.base import Tree
from mast_jax.tasks.base import Windows
from mast_jax.tasks.tagging import thresholds

if TYPE_CHECKING:
    from mast_jax.tasks.tagging.task import Tagging

_CELL_SECONDS = 0.05  # Loudness is measured in cells,
_STEP = 5  # scores in steps of this many cells,
_EXCERPT = 8  # and each excerpt has this many steps.
_SILENCE_DB = 50.0  # Under the loudest cell.
_FAINTEST_DB = -90.0
_LOW = 0.25  # An event reaches the threshold, and lasts while it keeps this share of it.
_LONGEST_PAUSE = 10  # Cells of silence inside one event.


def _runs(active: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.diff(active, prepend=False, append=False)).reshape(-1, 2)


def _owners(sounding: np.ndarray) -> np.ndarray:
    """The step whose scores each step takes. The edge of a sound takes those of its body.

    Alone, the sliver of a sound that reaches into a step is often heard as some other sound.
    """
    cells = np.pad(sounding, (0, -len(sounding) % _STEP)).reshape(-1, _STEP)
    whole = np.pad(cells.all(1), 1)
    leading, trailing = cells[:, -1] & whole[2:], cells[:, 0] & whole[:-2]
    return np.arange(len(cells)) + ~whole[1:-1] * (leading.astype(int) - trailing)


class Timeline:
    """What a `WindowRunner` needs to run a tagger along a recording, and the decoding of that."""

    segment_keys = ("start", "end", "label", "score")
    decoded_outputs = ("scores", "power")
    takes_lengths = False

    def __init__(self, task: Tagging) -> None:
        self._task, self.rate = task, task.rate
        self._cell = min(round(_CELL_SECONDS * task.rate), task.window // _STEP)
        self.hop = _STEP * self._cell
        self.window = min(_EXCERPT, task.window // self.hop) * self.hop

    def check_mels(self, settings: Any) -> None:
        raise needs_waveform("--timeline")

    def input_width(self, longest: int) -> int:
        return self.window

    def forward(self, variables: Tree, waveform: Array) -> dict[str, Array]:
        logits = self._task.excerpt_outputs(variables, waveform)["logits"]
        scores = self._task.probabilities(logits)
        cells = waveform.reshape(waveform.shape[0], -1, self._cell)
        return {"scores": scores, "power": jnp.var(cells, -1)}

    def _sounding(self, windows: Windows) -> np.ndarray:
        """Whether each cell is louder than silence."""
        power = np.zeros(max(-(-windows.samples // self._cell), self.window // self._cell))
        for start, own in zip(windows.starts, windows.outputs["power"], strict=True):
            power[-(-start // self._cell) :][: len(own)] = own
        levels = 10 * np.log10(power[: -(-windows.samples // self._cell)] + 1e-20)
        return levels > max(levels.max() - _SILENCE_DB, _FAINTEST_DB)

    def _scores(self, windows: Windows) -> np.ndarray:
        """For each step, a mean of the excerpts that hold it, the centred ones counting most."""
        span, found = self.window // self.hop, windows.outputs["scores"]
        firsts, steps = -(-windows.starts // self.hop), -(-windows.samples // self.hop)
        total = np.zeros((firsts[-1] + span, found.shape[1]), np.float32)
        weights = np.zeros((len(total), 1), np.float32)
        for offset in range(span):
            weight = min(offset + 1, span - offset)
            total[firsts + offset] += weight * found
            weights[firsts + offset] += weight
        return (total / weights)[:steps]

    def _events(self, scores: np.ndarray, sounding: np.ndarray) -> Iterator[tuple[Any, ...]]:
        """The first cell, the cell after the last, the class and the score."""
        spec = self._task.spec
        fitted = spec.thresholds if spec.multi_label else ()
        limits = np.array(fitted or [thresholds.DEFAULT] * len(spec.labels))
        active = scores >= _LOW * limits
        if not spec.multi_label:
            active &= scores.argmax(1)[:, None] == np.arange(len(limits))
        for label in np.flatnonzero((scores >= limits).any(0)):
            for first, last in _runs(active[:, label]) * _STEP:
                loud = first + np.flatnonzero(sounding[first:last])
                for part in np.split(loud, np.flatnonzero(np.diff(loud) > _LONGEST_PAUSE) + 1):
                    if len(part) and (score := scores[part // _STEP, label].max()) >= limits[label]:
                        yield int(part[0]), int(part[-1]) + 1, int(label), float(score)

    def decode(self, windows: Windows) -> dict[str, Any]:
        """`scores` has each class's best step."""
        labels, sounding = self._task.spec.labels, self._sounding(windows)
        scores = self._scores(windows)[_owners(sounding)]
        segments = [
            {
                "start": round(first * self._cell / self.rate, 3),
                "end": round(min(last * self._cell, windows.samples) / self.rate, 3),
                "label": labels[label],
                "score": score,
            }
            for first, last, label, score in sorted(self._events(scores, sounding))
        ]
        best = scores.max(0)
        ranked = {labels[i]: float(best[i]) for i in np.argsort(-best, kind="stable")}
        return {"scores": ranked, "segments": segments}

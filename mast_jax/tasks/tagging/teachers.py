"""Teachers that score each batch inside the training step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mast_input.audio.windows import window_starts
from mast_input.errors import InputError, some
from mast_jax.features.resampling import resampled
from mast_jax.models.base import Tree
from mast_jax.tasks.base import match_labels

if TYPE_CHECKING:
    from mast_jax.tasks.tagging.task import Tagging


class Opinion(NamedTuple):
    scores: Array
    embedding: Array


class LiveTeacher:
    """Gives probabilities for a student's `labels`, from waveforms at the student's `rate`."""

    def __init__(
        self, name: str, task: Tagging, variables: Tree, labels: Sequence[str], rate: int
    ) -> None:
        self.task, self.variables, self._rate = task, variables, rate
        self._columns = match_labels(labels, task.spec.labels)
        if unknown := [x for x, column in zip(labels, self._columns, strict=True) if column < 0]:
            raise InputError(f"distill.teacher: {name} has no label {some(unknown)}")

    def __call__(self, variables: Tree, waveform: Array) -> Opinion:
        """Windows of a longer clip are joined by the rule of `Tagging.clip_scores`."""
        task = self.task
        waveform = resampled(waveform, self._rate, task.rate)
        starts = window_starts(waveform.shape[1], task.window, task.hop)
        windows = jnp.stack([waveform[:, start : start + task.window] for start in starts])
        outputs = jax.lax.map(lambda x: task.excerpt_outputs(variables, x), windows)
        scores = task.probabilities(outputs["logits"])[..., self._columns]
        energies = windows.var(-1, keepdims=True) + 1e-12
        shares = energies / energies.sum(0, keepdims=True)
        scores = scores.max(0) if task.spec.multi_label else (scores * shares).sum(0)
        return Opinion(scores, (outputs["embedding"] * shares).sum(0))


def embedding_loss(predicted: Array, embedding: Array) -> Array:
    """The share of the embedding's variance over the batch that is left unexplained."""
    centred = embedding - embedding.mean(0, keepdims=True)
    target = centred * jax.lax.rsqrt(jnp.square(centred).mean() + 1e-12)
    return jnp.square(predicted - predicted.mean(0, keepdims=True) - target).mean()

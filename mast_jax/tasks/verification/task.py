"""The verification task: a framewise model learns voices from recordings labelled by speaker."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mast_input.errors import InputError
from mast_input.loading.excerpts import frame_labels
from mast_jax.models.base import Tree
from mast_jax.models.framewise.architecture import FrameNetwork
from mast_jax.registry import TASKS
from mast_jax.tasks.base import Batch, Loss, Report, Step, Windows
from mast_jax.tasks.framewise.task import Framewise, focal_loss
from mast_jax.tasks.verification.settings import Margin, Options

_REACH = (0.25, 1.6)  # The least and most seconds, on each side, that a frame is pooled over.
_EVERY = 4  # Frames between those that are classified.
_RAMP = 500  # Steps over which the margin grows.


def _unit(x: Array, axis: int) -> Array:
    return x * jax.lax.rsqrt((x * x).sum(axis, keepdims=True) + 1e-8)


def equal_error_rate(same: np.ndarray, scores: np.ndarray) -> float:
    """The share of pairs that are misjudged, where misses are as common as false alarms."""
    same = same[np.argsort(scores)]
    misses, alarms = same.cumsum() / same.sum(), 1 - (~same).cumsum() / (~same).sum()
    return float(((misses + alarms) / 2)[np.abs(misses - alarms).argmin()])


@TASKS.register("verification")
class Verification(Options, Framewise):
    """The loss is additive-margin softmax, on the mean embedding of a part of a turn."""

    architecture: FrameNetwork
    decoded_outputs = ("logits", "timeline")
    headline = "pair_accuracy"

    def loss(self, variables: Tree, batch: Batch, step: Step) -> Loss:
        options, labels = Margin.of(self.values), batch["labels"]
        key, network_key = jax.random.split(step.key)
        outputs, updates = self.architecture.train_outputs(variables, batch, network_key)
        reach = jax.random.uniform(key, (len(labels), 1, 1), float, *_REACH)
        times, chosen = np.arange(labels.shape[1]) * self.frame_seconds, labels[:, ::_EVERY]
        near = jnp.abs(times[::_EVERY, None] - times)[None] <= reach
        turn = (near & (chosen[..., None] == labels[:, None])).astype(jnp.float32)
        centres = _unit(variables["params"]["head"]["output"]["kernel"], 0)
        cosines = _unit(turn @ outputs["timeline"], -1) @ centres
        margin = options.margin * jnp.minimum(jnp.asarray(step.number, float) / _RAMP, 1)
        logits = options.scale * (cosines - margin * jax.nn.one_hot(chosen, cosines.shape[-1]))
        weights, gamma = variables["constants"]["class_weights"], self._criterion.gamma
        return Loss(focal_loss(logits, chosen, weights, gamma), updates=updates)

    def outcome(self, windows: Windows, truth: np.ndarray) -> Any:
        """For each pair of the recording's turns: whether one speaker has both, and the cosine."""
        frames = np.concatenate(windows.outputs["timeline"])[: windows.energies.sum()]
        numbered = np.column_stack([truth[:, :2], np.arange(len(truth))])
        turns = frame_labels(numbered, 0, len(frames), self.frame_seconds)
        sums = (turns == np.arange(len(truth))[:, None]) @ frames
        sums /= np.linalg.norm(sums, axis=1, keepdims=True) + 1e-8
        first, second = np.triu_indices(len(truth), 1)
        return truth[first, 2] == truth[second, 2], (sums @ sums.T)[first, second]

    def report(self, outcomes: Sequence[Any]) -> Report:
        same, scores = map(np.concatenate, zip(*outcomes, strict=True))
        if same.all() or not same.any():
            raise InputError("the recordings to score need two speakers, one of whom has two turns")
        rate = equal_error_rate(same, scores)
        metrics = {"examples": len(outcomes), "EER": rate, self.headline: 1 - rate}
        return Report(metrics, [], None)

    def selection_metric(self, metrics: Mapping[str, Any]) -> list[float]:
        return [metrics[self.headline]]

"""The framewise task. Its architecture gives `logits` of (batch, frames, labels)."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from ml_collections import ConfigDict

from mast_input.catalog import Catalog
from mast_input.errors import InputError
from mast_input.loading.dataset import Dataset
from mast_input.loading.excerpts import FrameExamples, frame_labels
from mast_input.loading.splits import Splits
from mast_jax.models.base import Tree, Weights, nested
from mast_jax.registry import TASKS
from mast_jax.tasks.base import Batch, Examples, Loss, Report, Step, Windows
from mast_jax.tasks.framewise import smoothing
from mast_jax.tasks.framewise.metrics import Outcome, report
from mast_jax.tasks.framewise.settings import Criterion, Decoding, Options, Retention
from mast_jax.tasks.timed import TimedTask

_CLASS_WEIGHTS = "constants.class_weights"
_TEMPERATURE = 2.0  # Of `drift`, which then sees how sure the earlier model was.


def class_weights(seconds: np.ndarray, beta: float) -> np.ndarray:
    """(1 − β) / (1 − βⁿ), with a mean of 1. Counted in frames, βⁿ would vanish for every class."""
    present = seconds > 0
    weights = np.where(present, (1 - beta) / (1 - beta ** np.maximum(seconds, 1)), 0)
    return np.where(present, weights / weights[present].mean(), 1).astype(np.float32)


def focal_loss(logits: Array, labels: Array, weights: Array, gamma: float) -> Array:
    """Eq. 14, as a mean over the labelled frames. The focal factor only weighs the gradient."""
    true = jax.nn.one_hot(labels, logits.shape[-1])  # All zeros for an unlabelled frame.
    likelihood = (true * jax.nn.log_softmax(logits)).sum(-1)
    focus = jax.lax.stop_gradient(jnp.maximum(1 - jnp.exp(likelihood), 0) ** gamma)
    weight = (true * weights[None, None]).sum(-1)
    return -(weight * focus * likelihood).sum() / jnp.maximum(true.sum(), 1)


def drift(logits: Array, earlier: Array, labels: Array) -> Array:
    """The divergence from `earlier` logits, in each labelled frame as far as they were right."""
    true = jax.nn.one_hot(labels, logits.shape[-1])
    right = (true * jax.nn.softmax(earlier)).sum(-1)
    old, new = (jax.nn.log_softmax(x / _TEMPERATURE) for x in (earlier, logits))
    divergence = _TEMPERATURE**2 * (jnp.exp(old) * (old - new)).sum(-1)
    return (right * divergence).sum() / jnp.maximum(true.sum(), 1)


@TASKS.register("framewise")
class Framewise(Options, TimedTask):
    decoded_outputs = ("logits", "class_weights")
    refitted = (_CLASS_WEIGHTS,)
    headline, subject = "accuracy", "each moment"

    def setup(self) -> None:
        self._criterion = Criterion.of(self.values)
        self._retention = Retention.of(self.values).retention
        self._cost_in_frames = Decoding.of(self.values).smoothing / self.frame_seconds

    @classmethod
    def is_multi_label(cls, config: ConfigDict, catalog: Catalog) -> bool:
        if len(catalog.classes) < 2:
            raise InputError(f"{config.data.path}: needs two classes, and has {catalog.classes}")
        return False

    def init(self, key: Array) -> Tree:
        return super().init(key) | {_CLASS_WEIGHTS: jnp.ones(len(self.spec.labels))}

    def run_window(self, variables: Tree, features: Array, *others: Any) -> dict[str, Array]:
        weights = jnp.tile(variables["constants"]["class_weights"], (len(features), 1))
        return super().run_window(variables, features, *others) | {"class_weights": weights}

    def usable_seconds(self, dataset: Dataset, row: int) -> float:
        return float(np.diff(dataset.events(row)[:, :2]).sum())

    def examples(self, dataset: Dataset, splits: Splits) -> Examples:
        if several := [row for row in range(len(dataset.catalog)) if dataset.overlaps(row)]:
            name = dataset.catalog.name(several[0])
            raise InputError(f"{name}: has several labels at once, and a frame takes one")
        network = self.architecture
        return FrameExamples(dataset, network.frames, network.frame_hop, network.training_context)

    def fit(self, examples: Any, catalog: Catalog, rows: np.ndarray) -> Weights:
        start, end, kind = self.events(examples, rows).T
        seconds = np.bincount(kind.astype(int), end - start, len(self.spec.labels))
        weights = class_weights(seconds, self._criterion.beta)
        return super().fit(examples, catalog, rows) | {_CLASS_WEIGHTS: weights}

    def frozen_state(self) -> Any:
        if not self._retention:
            return {}
        if not (origin := self.values["init_from"]):
            raise InputError("loss.retention: needs a model in init_from")
        assert self.run and self.run.open_model
        spec, weights = self.run.open_model(origin)
        ours, theirs = ({k: x.shape for k, x in own.items()} for own in (self.shapes, weights))
        if (spec.labels, theirs) != (self.spec.labels, ours):
            raise InputError(f"loss.retention: needs the labels and the network of {origin}")
        return nested(weights)

    def loss(self, variables: Tree, batch: Batch, step: Step) -> Loss:
        logits, updates = self.architecture.train_window(variables, batch, step.key)
        weights, gamma = variables["constants"]["class_weights"], self._criterion.gamma
        loss = focal_loss(logits, batch["labels"], weights, gamma)
        if not self._retention:
            return Loss(loss, updates=updates)
        # With the same key, both hear the same augmentation.
        earlier, _ = self.architecture.train_window(step.frozen, batch, step.key)
        moved = drift(logits, earlier, batch["labels"])
        return Loss(loss + self._retention * moved, {"drift": moved}, updates)

    def search_space(self) -> list[str]:
        return ["loss.gamma=0:3", "loss.beta=0,0.99,0.999,0.9999"]

    def exported(self, outputs: dict[str, Array]) -> dict[str, Array]:
        logits = outputs["logits"]
        return {
            "scores": jax.nn.softmax(logits),
            "logits": logits,
            "embedding": outputs["embedding"],
        }

    def log_probabilities(self, windows: Windows) -> np.ndarray:
        """(frames, labels) for the frames of these windows that lie in the recording."""
        logits = np.concatenate(windows.outputs["logits"])[: windows.energies.sum()]
        logits -= logits.max(1, keepdims=True)
        return logits - np.log(np.exp(logits).sum(1, keepdims=True))

    def summary(self, windows: Iterable[Windows]) -> Windows:
        """Keeps each label's mean probability and the smoothed stretches, and no frame."""
        size, frames = len(self.spec.labels), 0
        viterbi, total = smoothing.Viterbi(size, self._cost_in_frames), np.zeros(size)
        for part in windows:
            viterbi.add(scores := self.log_probabilities(part))
            total += np.exp(scores).sum(0, dtype=np.float64)
            frames += len(scores)
        outputs = {"scores": total[None] / frames, "stretches": viterbi.stretches()[None]}
        return Windows(np.zeros(1, int), np.array([frames]), part.samples, outputs)

    def _summarised(self, windows: Windows) -> Windows:
        return windows if "stretches" in windows.outputs else self.summary([windows])

    def clip_scores(self, windows: Windows) -> np.ndarray:
        """Each label's mean probability, which estimates its share of the time."""
        return self._summarised(windows).outputs["scores"][0]

    def decode(self, windows: Windows) -> dict[str, Any]:
        windows, seconds = self._summarised(windows), windows.samples / self.rate
        stretches = windows.outputs["stretches"][0]
        segments = smoothing.named(stretches, self.frame_seconds, seconds, self.spec.labels)
        return super().decode(windows) | {"segments": segments}

    def outcome(self, windows: Windows, truth: np.ndarray) -> Outcome:
        scores = self.log_probabilities(windows)
        truth = frame_labels(truth, 0, len(scores), self.frame_seconds)
        known, weights = truth >= 0, windows.outputs["class_weights"][0]
        likelihood = scores[known, truth[known]]
        focus = (-np.expm1(likelihood)) ** self._criterion.gamma
        loss = -(weights[truth[known]] * focus * likelihood).sum(dtype=np.float64)
        smoothed = smoothing.best_path(scores, self._cost_in_frames)[known]
        return Outcome(np.exp(scores[known]), truth[known], smoothed, float(loss))

    def report(self, outcomes: Sequence[Outcome]) -> Report:
        return report(outcomes, self.spec.labels, self.frame_seconds)

    def selection_metric(self, metrics: Mapping[str, Any]) -> list[float]:
        return [-metrics["loss"]]

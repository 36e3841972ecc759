"""The note detector, as the transcription task sees it."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mast_jax.features import notes as frontend
from mast_jax.models.base import Layer, Tree, Weights
from mast_jax.models.detector.notes.loss import note_loss
from mast_jax.models.detector.notes.network import NoteDetector
from mast_jax.models.detector.notes.settings import Augment, Frontend, Network, NoteLoss, Options
from mast_jax.models.staged import StagedArchitecture
from mast_jax.registry import MODELS


@MODELS.register("note_yolo")
class NoteYolo(Options, StagedArchitecture):
    module: NoteDetector
    label_tensors = ()
    adjustable = ("frontend.clip_seconds",)
    rate, margin = frontend.RATE, frontend.MARGIN
    frame_hop = timeline_hop = frontend.HOP
    chunk, context, training_context, widest_batch = 256 * frontend.HOP, 24, 8, 1

    def setup(self) -> None:
        self.module = Network.of(self.values).build(NoteDetector, dtype=self.compute.dtype)
        frames = round(Frontend.of(self.values).clip_seconds * self.rate / self.frame_hop)
        self.window = frames * self.frame_hop

    def features(self, variables: Tree, padded: Array, peak: Array) -> Array:
        return frontend.note_features(padded)

    def run_window(
        self, variables: Tree, features: Array, padding_mask: Array, state: Array | None
    ) -> dict[str, Array]:
        found: Any = self.module.apply(variables, features, padding_mask, method="classify")
        cells, timeline = (found[x][:, self.context : -self.context] for x in ("cells", "timeline"))
        return {"cells": cells, "timeline": timeline, "embedding": timeline.mean(1)}

    def train_window(
        self, variables: Tree, batch: Mapping[str, Any], key: Array
    ) -> tuple[Array, Tree]:
        options, (first, second) = Augment.of(self.values), jax.random.split(key)
        events, padding_mask = batch["events"], batch["padding_mask"]
        shifts = options.transpose * jax.random.uniform(first, (len(events),), minval=-1)
        features = frontend.augmented(batch["features"], second, shifts, options.colour_db)
        found: Any = self.module.apply(variables, features, padding_mask, method="detect")
        losses = note_loss(found[0], events.at[..., 3].add(shifts[:, None]), padding_mask)
        empty = (events[..., 2] < 0).all(1)
        return jnp.where(empty, NoteLoss.of(self.values).empty_weight * losses, losses), {}

    def fit(self, offset: np.ndarray, spread: np.ndarray, events: np.ndarray, seed: int) -> Weights:
        return {"params.head.bias": np.array([-6, -4, 0, 0], np.float32)}  # Most cells are empty.

    def layers(self) -> list[Layer]:
        stages = "stem", "lower0", "lower1", "trunk"
        return [*map(Layer, stages, range(4), strict=True), Layer("", 4), Layer("head", 4)]

"""The transcription task. Its architecture gives `cells`, a grid of frames by semitones."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from mast_input.annotations.pitches import spell
from mast_input.loading.dataset import Dataset
from mast_input.loading.excerpts import NoteExamples
from mast_input.loading.splits import Splits
from mast_jax.features.notes import FEATURES
from mast_jax.models.base import Tree, flat
from mast_jax.registry import TASKS
from mast_jax.tasks.base import Batch, Examples, Loss, Report, Step, Windows
from mast_jax.tasks.timed import TimedTask
from mast_jax.tasks.transcription import metrics
from mast_jax.tasks.transcription.decoding import SCORE, stream_notes
from mast_jax.tasks.transcription.settings import Decoding, Options


@TASKS.register("transcription")
class Transcription(Options, TimedTask):
    decoded_outputs = ("cells",)
    segment_keys = (*TimedTask.segment_keys, "pitch", "syllable", "cents", "length")
    headline, subject = "note_F1", "each note, with its pitch,"

    def init(self, key: Array) -> Tree:
        """On a window as prediction has it, so that opening a model traces each layer only once."""
        shape = 1, self.architecture.frames + 2 * self.architecture.context
        inputs = jnp.zeros((*shape, FEATURES)), jnp.ones(shape, bool)
        return flat(self.module.init(key, *inputs, method="classify"))

    def examples(self, dataset: Dataset, splits: Splits) -> Examples:
        network = self.architecture
        return NoteExamples(dataset, network.frames, network.frame_hop, network.training_context)

    def loss(self, variables: Tree, batch: Batch, step: Step) -> Loss:
        losses, updates = self.architecture.train_window(variables, batch, step.key)
        return Loss(losses.mean() / (self.window / self.rate), updates=updates)

    def search_space(self) -> list[str]:
        return ["model.threshold=0.2:0.7", "model.sustain=0.3:0.7"]

    def exported(self, outputs: dict[str, Array]) -> dict[str, Array]:
        scores = outputs["cells"][..., 0].max((1, 2))[:, None]
        return {"scores": scores, "cells": outputs["cells"], "embedding": outputs["embedding"]}

    def summary(self, windows: Iterable[Windows]) -> Windows:
        """The output `notes` has rows of start, end, pitch and score, with times in seconds."""
        samples, options = 0, Decoding.of(self.values)

        def cells() -> Iterator[np.ndarray]:
            nonlocal samples
            for part in windows:
                samples = part.samples
                for own, frames in zip(part.outputs["cells"], part.energies, strict=True):
                    yield own[:frames]

        notes = stream_notes(cells(), options.threshold, options.sustain)
        notes[:, :2] *= self.frame_seconds
        return Windows(np.zeros(1, int), np.ones(1), samples, {"notes": notes})

    def _notes(self, windows: Windows) -> np.ndarray:
        notes = (windows if "notes" in windows.outputs else self.summary([windows])).outputs[
            "notes"
        ]
        return np.column_stack([notes[:, :2].round(3), notes[:, 2].round(2), notes[:, 3].round(6)])

    def clip_scores(self, windows: Windows) -> np.ndarray:
        """The best note's score."""
        return self._notes(windows)[:, SCORE].max(initial=0, keepdims=True)

    def decode(self, windows: Windows) -> dict[str, Any]:
        segments = []
        for start, end, pitch, score in self._notes(windows).tolist():
            name, syllable, cents = spell(pitch)
            values = start, end, name, score, pitch, syllable, cents, round(end - start, 3)
            segments.append(dict(zip(self.segment_keys, values, strict=True)))
        return super().decode(windows) | {"segments": segments}

    def outcome(self, windows: Windows, truth: np.ndarray) -> metrics.Outcome:
        return metrics.Outcome(self._notes(windows), truth[:, [0, 1, 3]])

    def report(self, outcomes: Sequence[metrics.Outcome]) -> Report:
        return metrics.report(outcomes)

    def selection_metric(self, metrics: Mapping[str, Any]) -> list[float]:
        return [(metrics["note_F1"] or 0) + (metrics["note_F1_with_ends"] or 0)]

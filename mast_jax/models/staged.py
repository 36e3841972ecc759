"""Architectures that place labels in time. Their front end is a stage that can be cached."""

import abc
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from mast_jax.models.base import Architecture, Tree, Weights


class Span(NamedTuple):
    """In seconds."""

    start: float
    end: float


class StagedArchitecture(Architecture):
    """Runs in two stages, samples to frames and frames to outputs, each a chunk at a time."""

    frame_hop: int  # Samples between frames.
    chunk: int  # Samples that the first stage takes at once,
    margin: int  # with this many more on each side.
    context: int  # Frames on each side of a window of the second stage,
    training_context: int  # and of a training example.
    widest_batch = 32
    needs_peak = False  # The first stage needs the whole recording's peak.
    takes_enrolment = False  # It follows one voice, which a stretch of the recording may name.
    state_shape: tuple[int, ...] = ()  # Of what one window hands to the next, if anything.

    @property
    def frames(self) -> int:
        return self.window // self.frame_hop

    def cacheable(self) -> dict[str, Any]:
        """The settings that leave out any part of the front end that learns."""
        return {}

    @abc.abstractmethod
    def features(self, variables: Tree, padded: Array, peak: Array) -> Array:
        """The first stage. It reads no weights but those that are `frozen`."""

    def in_context(
        self, features: Iterable[np.ndarray], enrolment: Span | None
    ) -> Iterable[np.ndarray]:
        """What the second stage reads, if that depends on all of a recording's features."""
        return features

    def enrolment(self, events: np.ndarray, labels: Sequence[str]) -> Span | None:
        """The stretch that a training recording's rows of start, end and class give for it."""
        return None

    @abc.abstractmethod
    def run_window(
        self, variables: Tree, features: Array, padding_mask: Array, state: Array | None
    ) -> dict[str, Array]:
        """The second stage. The `padding_mask` is false for frames outside the recording."""

    @abc.abstractmethod
    def train_window(
        self, variables: Tree, batch: Mapping[str, Any], key: Array
    ) -> tuple[Array, Tree]:
        """What its task's loss starts from, and the collections that the pass changed."""

    @abc.abstractmethod
    def fit(self, offset: np.ndarray, spread: np.ndarray, events: np.ndarray, seed: int) -> Weights:
        """From the features' statistics, and the training data's rows of start, end and class."""

"""Architectures that score a clip: a front end, augmentation in training, and a network."""

from __future__ import annotations

import abc
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from mast_input.errors import InputError
from mast_input.records.mels import MelTransform
from mast_jax import runtime
from mast_jax.features.augment import Augmentation, mix
from mast_jax.features.settings import Frontend
from mast_jax.features.spectrogram import LogMel
from mast_jax.features.stored_mels import StoredMels, mel_transform, needs_waveform
from mast_jax.models.base import Architecture, Layer, Weights
from mast_jax.settings import Settings

if TYPE_CHECKING:
    from jaxtyping import Float

_SHORT_CLIPS = "frontend.short_clips"


def features(frontend: Any, heard: Any) -> Array:
    """A front end's output, for waveforms or for the mel records that stand in for them."""
    if isinstance(heard, StoredMels):
        return frontend.channels(heard.decibels(frontend))
    return frontend(heard)


class Tagger(nn.Module):
    """The whole clip model, from waveform to logits."""

    frontend: Any  # A module with the methods of `LogMel`, and its `floor_db`.
    network: nn.Module
    network_name: str = "network"

    @nn.compact
    def __call__(
        self,
        waveform: Float[Array, "batch samples"] | StoredMels,
        train: bool = False,
        augment: Augmentation | None = None,
        shares: Float[Array, " batch"] | None = None,
        lengths: Array | None = None,
    ) -> dict[str, Any]:
        """`shares` turns mixup on. The caller draws them, as it must mix its targets alike.

        With `augment`, the outputs have the `waveform` that was heard. `lengths` is for a front
        end that has `frames`: each row then gives what its first samples would give alone.
        """
        network = self.network
        if network.name != self.network_name:
            network = network.copy(name=self.network_name)
        if lengths is not None:
            return network(self.frontend(waveform, lengths), train, self.frontend.frames(lengths))
        if augment is None:
            return network(features(self.frontend, waveform), train)
        if isinstance(waveform, StoredMels):
            gain = augment.gain(self.make_rng("augment"), jnp.ones((len(waveform.mels), 1)))
            decibels = waveform.decibels(self.frontend, gain)
        else:
            waveform = augment.gain(self.make_rng("augment"), self.frontend.levelled(waveform))
            if shares is not None and augment.mix_waveforms:
                waveform = mix(waveform, shares)
            decibels = self.frontend.decibels(waveform)
        decibels = augment.warp(self.make_rng("augment"), decibels, self.frontend.floor_db)
        if shares is not None and not augment.mix_waveforms:
            decibels = mix(decibels, shares)
        masked = augment.mask(self.make_rng("augment"), self.frontend.channels(decibels))
        return {"waveform": waveform, **network(masked, train)}


class ClipArchitecture(Architecture):
    """Give it `build_network` and `stride`. Its front end is a log-mel unless you replace it."""

    settings: tuple[type[Settings], ...] = (Frontend,)
    adjustable: tuple[str, ...] = ("frontend.clip_seconds", "frontend.level", _SHORT_CLIPS)
    uninherited = (_SHORT_CLIPS,)
    any_length = False  # The network takes a waveform shorter than a window as it is.
    # If the network's third argument can list the parts of time that it hears, how many there are.
    spans = 0  # Entry t of the `timeline` lies in part t % spans.
    network_name = "network"  # The network's weights are under this name,
    classifier = "classifier"  # and its last layer's under this one.

    @property
    @abc.abstractmethod
    def stride(self) -> int:
        """The frames of the spectrogram under one entry of the `timeline`."""

    @abc.abstractmethod
    def build_network(self) -> nn.Module:
        """From (batch, frames, mels, channels) and `train` to logits, embedding and timeline."""

    def build_frontend(self) -> Any:
        """A module with the methods of `LogMel`, and its `sample_rate`, `hop` and `floor_db`."""
        options = Frontend.of(self.values)
        front = options.build(LogMel)
        if front.hop > front.window:
            raise InputError(f"frontend.hop: {front.hop} is longer than frontend.window")
        if front.window > round(options.clip_seconds * front.sample_rate):
            raise InputError(f"frontend.window: {front.window} samples is longer than a clip")
        if front.min_frequency >= min(front.max_frequency, front.sample_rate / 2):
            raise InputError("frontend.min_frequency: must be below max_frequency and Nyquist")
        if not front.filters().any(0).all():
            raise InputError(
                f"frontend.mels: of {front.mels} bands, some would be empty with a window of"
                f" {front.window}; use fewer, or a longer frontend.window"
            )
        return front

    def setup(self) -> None:
        self.frontend = self.build_frontend()
        self.rate = self.frontend.sample_rate
        self.window = round(self.values["frontend.clip_seconds"] * self.rate)
        self.takes_lengths = self.values.get(_SHORT_CLIPS) == "whole"
        self.network: Any = self.build_network()
        self.module = Tagger(self.frontend, self.network, self.network_name)
        self.timeline_hop = self.stride * self.frontend.hop
        last = f"params.{self.network_name}.{self.classifier}"
        self.label_tensors = (f"{last}.kernel", f"{last}.bias")

    def layers(self) -> list[Layer]:
        """A weight belongs to the layer with the longest prefix that fits it."""
        return [Layer("", 0), Layer(f"{self.network_name}.{self.classifier}.", 4)]

    def mel_transform(self) -> MelTransform:
        """What `prepare --codec mel` computes for this model."""
        # A subclass of either may need more than the bands.
        if type(self.frontend) is not LogMel or type(self.module) is not Tagger:
            raise needs_waveform(f"the front end of model.name={self.values['model.name']}")
        return mel_transform(self.frontend, self.window)

    def fit(self, batches: Iterable[Any]) -> Weights:
        """The log-mel's scaling, from batches of training waveforms."""
        if not isinstance(self.frontend, LogMel):
            return {}

        @runtime.jit
        def moments(waveform: Any) -> Array:
            x = self.frontend.init_with_output({}, waveform, method=features)[0]
            return jnp.stack([f(x, (0, 1, 2)) for f in (jnp.mean, jnp.var, jnp.min, jnp.max)])

        mean, variance, low, high = np.stack([moments(batch) for batch in batches], 1)
        if Frontend.of(self.values).scaling == "range":
            offset, spread = low.min(0), high.max(0) - low.min(0)
        else:
            offset, spread = mean.mean(0), np.sqrt(variance.mean(0) + mean.var(0))
        return {
            "constants.frontend.offset": offset,
            "constants.frontend.spread": np.maximum(spread, 1e-3),
        }

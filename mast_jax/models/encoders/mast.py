"""A MAST that was trained here, as a frozen encoder of frames at 16 kHz."""

from __future__ import annotations

import functools
import json
from typing import TYPE_CHECKING, Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mast_input.errors import InputError
from mast_jax.config import flatten
from mast_jax.features.resampling import resampled
from mast_jax.features.spectrogram import frame
from mast_jax.models.base import Compute, Foreign, Spec, Weights
from mast_jax.models.mast.architecture import Mast

if TYPE_CHECKING:
    from jaxtyping import Float

_RATE, HOP = 16_000, 160
# These divide the chunks that a recording is encoded in, so no frame depends on where one ends.
_STEPS = (6.0, 3.0, 2.0, 1.5, 1.0, 0.5, 0.25, 0.05)


class Geometry:
    """Each window answers for a `step` in its middle, and hears a `margin` more on each side."""

    def __init__(self, settings: str, dtype: str = "float32") -> None:
        try:
            values = Spec.of(dict(json.loads(settings or "{}")) | {"model.name": "mast"}).values
        except (TypeError, ValueError) as error:
            raise InputError(f"frontend.mast_settings: {error}") from None
        self.model = model = Mast(values, 0, Compute(dtype))
        seconds = model.window / model.rate
        self.step = round(_RATE * next(x for x in _STEPS if x <= 0.8 * seconds))
        self.window = -(-model.window * _RATE // model.rate)
        self.margin = -(-(self.window - self.step) // 2)
        self.width = 8 * model.network.width

    def interpolation(self, moments: int) -> np.ndarray:
        """From a window's timeline to the frames of its step."""
        seconds = (self.margin + HOP * (np.arange(self.step // HOP) + 0.5)) / _RATE
        places = seconds * self.model.rate / self.model.timeline_hop - 0.5
        distances = places.clip(0, moments - 1)[:, None] - np.arange(moments)[None]
        return np.maximum(1 - np.abs(distances), 0).astype(np.float32)


geometry = functools.cache(Geometry)


class MastEncoder(nn.Module):
    settings: str  # The model's saved settings, as JSON.
    dtype: str = "float32"

    @nn.compact
    def __call__(
        self, padded: Float[Array, "batch samples"], frames: int
    ) -> Float[Array, "batch frames width"]:
        """`padded` starts one `margin` before the first frame."""
        own = geometry(self.settings, self.dtype)
        model, count = own.model, -(-frames * HOP // own.step)
        windows = lax.collapse(frame(padded, own.window, own.step, count), 0, 2)
        windows = resampled(windows, _RATE, model.rate)[:, : model.window]
        timeline = model.module.copy(name="tagger")(windows)["timeline"]
        shares = own.interpolation(timeline.shape[1])
        found = jnp.einsum("fm,bmw->bfw", shares, timeline, precision=lax.Precision.HIGHEST)
        return found.reshape(padded.shape[0], -1, own.width)[:, :frames]


def read_mast(source: Foreign) -> tuple[dict[str, Any], Weights]:
    """From a model folder, whether it was pretrained or taught labels."""
    stored = flatten(source.config)
    if "format_version" not in stored or "exported_to" in stored:
        raise InputError(f"{source.name}: is not the folder of a finished mast-jax run or model")
    if (spec := Spec.of(stored)).settings["model.name"] != "mast":
        raise InputError(f"{source.name}: is a {spec.settings['model.name']}, and not a MAST")
    weights = {
        name.replace(".", ".frontend.mast.tagger.", 1): tensor.astype(np.float32)
        for name, tensor in source.tensors().items()
        if ".classifier." not in name
    }
    return {"frontend.mast_settings": json.dumps(dict(spec.settings), sort_keys=True)}, weights

"""MAST from spectrogram to logits: window fold, backbone, enrichment and classifier."""

from __future__ import annotations

from typing import TYPE_CHECKING

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from mast_jax.models.layers import Dropout, Linear, computing_in
from mast_jax.models.mast.backbone import PATCH_STRIDE, Backbone
from mast_jax.models.mast.positions import Kept

if TYPE_CHECKING:
    from jaxtyping import Float

TOKEN_SPAN = PATCH_STRIDE * 2**3  # Frames, and mel bands, under one token of the last stage.


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def fold(
    features: Float[Array, "batch frames mels channels"], window: int
) -> Float[Array, "batch height width channels"]:
    """Cuts time into windows and stacks them along frequency: image[F·w + f, t] = x[W·w + t, f].

    Zeros fill the last window, and round the bands up to whole tokens.
    """
    batch, frames, mels, channels = features.shape
    length, bands = round_up(frames, window), round_up(mels, TOKEN_SPAN)
    padded = jnp.pad(features, ((0, 0), (0, length - frames), (0, bands - mels), (0, 0)))
    windows = padded.reshape(batch, length // window, window, bands, channels)
    return windows.swapaxes(2, 3).reshape(batch, length // window * bands, window, channels)


def unfold(
    grid: Float[Array, "batch rows columns width"], bands: int
) -> Float[Array, "batch time frequency width"]:
    """The inverse of `fold`, for the backbone's tokens."""
    batch, rows, columns, width = grid.shape
    windows = grid.reshape(batch, rows // bands, bands, columns, width)
    return windows.swapaxes(2, 3).reshape(batch, rows // bands * columns, bands, width)


class Mixer(nn.Module):
    """A residual two-layer MLP along one axis."""

    axis: int

    @nn.compact
    def __call__(self, x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        y = jnp.moveaxis(x, self.axis, -1)
        y = Linear(y.shape[-1], name="output")(nn.relu(Linear(y.shape[-1], name="hidden")(y)))
        return x + jnp.moveaxis(y, -1, self.axis)


class TimeEnrichment(nn.Module):
    """TLEM (Eq. 10 and 11): mixes the bands of each moment, then the channels."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        return Mixer(3, name="channels")(Mixer(2, name="tokens")(x))


class FrequencyEnrichment(nn.Module):
    """FLEM (Eq. 12 and 13): mixes the moments of each band, then the channels."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        return Mixer(3, name="channels")(Mixer(1, name="tokens")(x))


class MAST(nn.Module):
    """The defaults are the paper's model. `fold_frames=0` leaves the spectrogram unfolded."""

    classes: int
    width: int = 96
    depths: tuple[int, ...] = (1, 2, 11, 2)
    key_strides: tuple[int, ...] = (4, 2, 1, 1)
    fold_frames: int = 256
    time_enrichment: bool = True
    frequency_enrichment: bool = True
    drop_path: float = 0.1
    dropout: float = 0.0
    drop_time: float = 0.0
    dtype: str = "float32"
    remat: bool = False
    fused_attention: bool = False

    def _kept(self, total: int, train: bool, columns: Array | None) -> Kept | None:
        """The same columns for every clip, so that the batch keeps one grid."""
        if columns is not None:
            return Kept(columns, total)
        if not train or (count := max(round(total * (1 - self.drop_time)), 1)) == total:
            return None
        order = jax.random.permutation(self.make_rng("augment"), total)
        return Kept(jnp.sort(order[:count]), total)

    def _tokens(self, features: Array, train: bool, columns: Array | None) -> Array:
        _, frames, mels, _ = features.shape
        image = fold(features, self.fold_frames or round_up(frames, TOKEN_SPAN))
        if kept := self._kept(image.shape[2] // TOKEN_SPAN, train, columns):
            spans = image.reshape(*image.shape[:2], kept.total, -1)[:, :, kept.columns]
            image = spans.reshape(*image.shape[:2], -1, image.shape[-1])
        grid = Backbone(
            self.width,
            self.depths,
            self.key_strides,
            self.drop_path,
            self.remat,
            self.fused_attention,
            name="backbone",
        )(image, train, kept)
        if kept:  # The mixers need every moment. Each missing one repeats the nearest that is left.
            distances = jnp.abs(jnp.arange(kept.total)[:, None] - kept.columns[None])
            nearest = jax.nn.one_hot(distances.argmin(1), len(kept.columns), dtype=grid.dtype)
            grid = jnp.einsum("brkw,ck->brcw", grid, nearest)
        tokens = unfold(grid, round_up(mels, TOKEN_SPAN) // TOKEN_SPAN)
        if self.time_enrichment:
            tokens = TimeEnrichment(name="time_enrichment")(tokens)
        if self.frequency_enrichment:
            tokens = FrequencyEnrichment(name="frequency_enrichment")(tokens)
        return tokens

    @nn.compact
    def __call__(
        self,
        features: Float[Array, "batch frames mels channels"],
        train: bool = False,
        columns: Array | None = None,
    ) -> dict[str, Array]:
        """Returns `logits`, the clip's `embedding`, and a `timeline` of one embedding a token.

        With `columns`, in order, the backbone hears only those of the last stage's grid.
        """
        with computing_in(self.dtype) as dtype:
            tokens = self._tokens(features.astype(dtype), train, columns)
        timeline = tokens.astype(jnp.float32).mean(2)
        embedding = timeline.mean(1)
        outputs = {"embedding": embedding, "timeline": timeline}
        if self.classes:  # An imported backbone has none.
            dropped = Dropout(self.dropout, train, name="dropout")(embedding)
            outputs["logits"] = Linear(self.classes, name="classifier")(dropped)
        return outputs

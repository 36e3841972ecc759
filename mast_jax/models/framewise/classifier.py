"""The paper's classifiers: from scaled features to each frame's logits."""

from __future__ import annotations

from typing import TYPE_CHECKING

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from mast_jax.models.framewise.gru import GRU
from mast_jax.models.layers import (
    Dropout,
    LayerNorm,
    Linear,
    TimeConv,
    batch_norm,
    computing_in,
    fan_in_init,
)

if TYPE_CHECKING:
    from jaxtyping import Float

RECURRENT = ("gru", "bigru")
STEM_CONTEXT = 3
_WIDEST = 2048


class MelStem(nn.Module):
    """Three convolutions over time and pitch, which tell overlapping voices from one.

    A frame holds `steps` spectra. It loses `STEM_CONTEXT` frames at each end.
    """

    channels: int
    steps: int

    @nn.compact
    def __call__(self, x: Float[Array, "batch frames cells"], train: bool) -> Array:
        batch, frames, cells = x.shape
        x = x.reshape(batch, frames * self.steps, cells // self.steps, 1)
        for index in range(3):
            strides = (2 if self.steps >> index > 1 else 1), (2 if index else 1)
            width = self.channels * (index + 1)
            conv = nn.Conv(
                width, (3, 3), strides, 1, use_bias=False, dtype=x.dtype, name=f"conv{index}"
            )
            x = nn.relu(batch_norm(conv(x), train, f"norm{index}"))
        return lax.collapse(x[:, STEM_CONTEXT:-STEM_CONTEXT], 2)


class Block(nn.Module):
    width: int
    size: int
    dilation: int
    norm: str

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        x = nn.leaky_relu(TimeConv(self.width, self.size, 1, self.dilation, name="conv")(x))
        if self.norm == "layer":
            return LayerNorm(1e-5, name="norm")(x)
        if self.norm == "batch":
            return batch_norm(x, train, "norm")
        if self.norm == "none":
            return x
        affine = self.norm == "affine_instance"
        return nn.InstanceNorm(1e-5, x.dtype, use_bias=affine, use_scale=affine, name="norm")(x)


class Classifier(nn.Module):
    """A body and the output MLP. The logits lack `context` frames at each end."""

    classes: int
    classifier: str = "bigru"
    width: int = 256
    layers: int = 2
    kernel: int = 3
    dilation: float = 2.0
    norm: str = "layer"
    stem: int = 0
    mel_steps: int = 1
    embedding: int = 0
    dropout: float = 0.0
    dtype: str = "float32"

    @property
    def blocks(self) -> list[tuple[int, int, int]]:
        """The width, kernel and dilation of each block. The DNN's last layer is the MLP's first."""
        if self.classifier == "dnn":
            return [
                (self.width, 1 if i else self.kernel, 1) for i in range(max(self.layers - 1, 1))
            ]
        return [
            (min(self.width << (i + 1) // 2, _WIDEST), self.kernel, round(self.dilation**i))
            for i in range(self.layers if self.classifier == "dtcnn" else 0)
        ]

    @property
    def context(self) -> int:
        reach = sum(size // 2 * dilation for _, size, dilation in self.blocks)
        return reach + (STEM_CONTEXT if self.stem else 0)

    @nn.nowrap
    def _body(
        self, x: Array, train: bool, state: Array | None, padding_mask: Array | None
    ) -> tuple[Array, Array, dict[str, Array]]:
        """The MLP's hidden layer, its input, and any state."""
        drop, outputs = Dropout(self.dropout, train, name="dropout"), {}
        if self.stem:
            x = MelStem(self.stem, self.mel_steps, name="stem")(x, train)
        if self.classifier == "dtcnn":
            x = batch_norm(x, train, "input_norm")
        x = drop(x)
        for index, sizes in enumerate(self.blocks):
            x = Block(*sizes, self.norm, name=f"layer{index}")(x, train)
        if self.classifier in RECURRENT:
            x, ends = x.swapaxes(0, 1), []
            for index in range(self.layers):
                layer = GRU(self.width, self.classifier == "bigru", name=f"layer{index}")
                start = None if state is None else state[:, index]
                states = layer(
                    drop(x) if index else x, start, None if padding_mask is None else padding_mask.T
                )
                x = states.astype(x.dtype)
                ends.append(states[-1])
            outputs["state"] = jnp.stack(ends, 1)
        hidden = jax.nn.leaky_relu(Linear(x.shape[-1], fan_in_init, name="hidden")(drop(x)))
        return hidden, x, outputs

    @nn.compact
    def __call__(
        self,
        features: Float[Array, "batch frames features"],
        train: bool = False,
        state: Array | None = None,
        padding_mask: Array | None = None,
    ) -> dict[str, Array]:
        """Returns `logits`, the body's `timeline` and, for the GRU, the `state` to go on from."""
        if self.classifier == "majority":  # The fitted priors are the whole model.
            prior = self.param("prior", nn.initializers.zeros, (self.classes,))
            logits = lax.stop_gradient(prior)[None, None] + jnp.zeros((*features.shape[:2], 1))
            return {"logits": logits, "timeline": features}
        with computing_in(self.dtype) as dtype:
            hidden, x, outputs = self._body(features.astype(dtype), train, state, padding_mask)
        if self.embedding:
            x = hidden = Linear(self.embedding, fan_in_init, name="embedding")(
                batch_norm(hidden.astype(jnp.float32), train, "embedding_norm")
            )
        recurrent = self.classifier in RECURRENT
        logits = hidden[..., :0].astype(jnp.float32)
        if self.classes:  # An encoder inside another model has none.
            logits = Linear(self.classes, name="output")(hidden.astype(jnp.float32))
        found = {"logits": logits, "timeline": x.astype(jnp.float32)}
        return outputs | {k: v.swapaxes(0, 1) if recurrent else v for k, v in found.items()}

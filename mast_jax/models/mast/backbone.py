"""MAST's backbone: the MViTv2 network, on images of any shape."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mast_jax.models import layers
from mast_jax.models.layers import LayerNorm, Linear

if TYPE_CHECKING:
    from jaxtyping import Float

PATCH_SIZE = 7
PATCH_STRIDE = 4


class BlockPlan(NamedTuple):
    name: str
    stage: int
    query_stride: int
    key_stride: int


def plan_blocks(depths: tuple[int, ...], key_strides: tuple[int, ...]) -> list[BlockPlan]:
    """Every stage after the first begins by halving the grid and doubling the width."""
    return [
        BlockPlan(f"stage{stage}_block{index}", stage, 2 if stage and not index else 1, stride)
        for stage, (depth, stride) in enumerate(zip(depths, key_strides, strict=True))
        for index in range(depth)
    ]


def relative_index(queries: int, keys: int) -> np.ndarray:
    """The table row for each pair of positions on one axis, measured on the finer grid."""
    query = np.arange(queries)[:, None] * max(keys / queries, 1)
    key = (keys - 1 - np.arange(keys))[None] * max(queries / keys, 1)
    return (query + key).astype(np.int32)


class PooledAttention(nn.Module):
    """Multi-head pooled self-attention (Eq. 3 to 5), with residual pooling."""

    heads: int
    head_width: int
    query_stride: int
    key_stride: int
    fused: bool

    def _pooled(self, name: str, x: Array, stride: int) -> Array:
        x = Linear(self.heads * self.head_width, name=name)(x)
        init = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform", in_axis=(0, 1))
        kernel = self.param(f"{name}_pool", init, (3, 3, self.head_width))
        x = layers.depthwise_conv(x, jnp.tile(kernel, self.heads), stride)
        x = x.reshape(*x.shape[:3], self.heads, self.head_width).transpose(0, 3, 1, 2, 4)
        return LayerNorm(name=f"{name}_norm")(x)

    def _positions(self, name: str, queries: int, keys: int) -> Array:
        shape = (2 * max(queries, keys) - 1, self.head_width)
        return self.param(name, layers.weight_init, shape)[relative_index(queries, keys)]

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch height width inputs"]
    ) -> Float[Array, "batch rows columns outputs"]:
        query = self._pooled("query", x, self.query_stride)
        key = self._pooled("key", x, self.key_stride)
        value = self._pooled("value", x, self.key_stride)
        (rows, columns), (key_rows, key_columns) = query.shape[2:4], key.shape[2:4]

        # The relative-position bias is folded into the dot product, so that no bias tensor exists:
        # each query carries its score for every key row and column, and each key selects its own.
        by_row = self._positions("relative_rows", rows, key_rows).astype(x.dtype)
        by_column = self._positions("relative_columns", columns, key_columns).astype(x.dtype)
        selector = np.hstack(
            [np.eye(key_rows).repeat(key_columns, 0), np.tile(np.eye(key_columns), (key_rows, 1))]
        ).reshape(key_rows, key_columns, -1)
        query_parts = [
            query * self.head_width**-0.5,
            layers.score_positions(query, by_row, 2),
            layers.score_positions(query, by_column, 3),
        ]
        key_parts = [
            key,
            jnp.broadcast_to(jnp.asarray(selector, x.dtype), (*key.shape[:4], selector.shape[-1])),
        ]
        grids = (jnp.concatenate(query_parts, -1), jnp.concatenate(key_parts, -1), value)
        q, k, v = (lax.collapse(grid, 2, 4) for grid in grids)
        out = layers.attention(q, k, v, self.fused).reshape(query.shape) + query
        merged = lax.collapse(out.transpose(0, 2, 3, 1, 4), 3)
        return Linear(merged.shape[-1], name="output")(merged)


class MultiScaleBlock(nn.Module):
    """Eq. 8 and 9. The width grows in the attention, as in MViTv2's published weights."""

    plan: BlockPlan
    head_width: int
    drop_path: float
    fused_attention: bool
    train: bool

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch height width inputs"]
    ) -> Float[Array, "batch rows columns outputs"]:
        heads, stride = 2**self.plan.stage, self.plan.query_stride
        width = heads * self.head_width
        drop = nn.Dropout(self.drop_path, (1, 2, 3), deterministic=not self.train, name="drop_path")
        normal = LayerNorm(name="attention_norm")(x)
        if x.shape[-1] != width:
            x = Linear(width, name="shortcut")(normal)
        if stride > 1:
            x = layers.max_pool(x, stride)
        attention = PooledAttention(
            heads,
            self.head_width,
            stride,
            self.plan.key_stride,
            self.fused_attention,
            name="attention",
        )
        x += drop(attention(normal))
        hidden = Linear(4 * width, name="mlp_in")(LayerNorm(name="mlp_norm")(x))
        return x + drop(Linear(width, name="mlp_out")(layers.gelu(hidden)))


class Backbone(nn.Module):
    """The defaults are MViTv2-S. `width` is that of the first stage, and of every head."""

    width: int = 96
    depths: tuple[int, ...] = (1, 2, 11, 2)
    key_strides: tuple[int, ...] = (4, 2, 1, 1)
    drop_path: float = 0.0
    remat: bool = False
    fused_attention: bool = False

    @nn.compact
    def __call__(
        self, image: Float[Array, "batch height width channels"], train: bool = False
    ) -> Float[Array, "batch rows columns outputs"]:
        x = nn.Conv(
            self.width,
            (PATCH_SIZE, PATCH_SIZE),
            PATCH_STRIDE,
            padding=PATCH_SIZE // 2,
            dtype=image.dtype,
            name="patch_embedding",
        )(image)
        plans = plan_blocks(self.depths, self.key_strides)
        block = nn.remat(MultiScaleBlock) if self.remat else MultiScaleBlock
        for plan, rate in zip(plans, np.linspace(0, self.drop_path, len(plans)), strict=True):
            x = block(plan, self.width, float(rate), self.fused_attention, train, name=plan.name)(x)
        return LayerNorm(name="norm")(x)

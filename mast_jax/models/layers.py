"""Basic layers, each in the form that suits the platform.

Parameters are float32. A model chooses its precision once, with `computing_in`.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mast_jax import runtime
from mast_jax.models.ops import convolution, cpu, cudnn, norm, windows
from mast_jax.models.ops import gelu as activation
from mast_jax.models.ops.cpu import side_by_side

if TYPE_CHECKING:
    from jaxtyping import Float

_ALIGNMENT = 8  # Matrix units want widths that are multiples of this.

weight_init = nn.initializers.truncated_normal(0.02)
fan_in_init = nn.initializers.variance_scaling(1.0, "fan_in", "uniform")

# Under `jit`, each form is traced once for a shape, and not once for every layer.
_linear = jax.jit(cpu.linear, static_argnums=3)
_attention = jax.jit(cpu.attention, static_argnums=3)
_layer_norm = jax.jit(norm.layer_norm, static_argnums=3)
_standardised = jax.jit(norm.standardised, static_argnums=(1, 2))
_gelu = jax.jit(activation.gelu, static_argnums=1)
_conv = jax.jit(convolution.conv, static_argnums=(2, 3))
_depthwise_conv = jax.jit(windows.depthwise_conv, static_argnums=2)
_max_pool = jax.jit(windows.max_pool, static_argnums=1)


def _on_cpu() -> bool:
    return runtime.platform() == "cpu"


@contextlib.contextmanager
def computing_in(dtype: str) -> Iterator[str]:
    """Gives the dtype that activations should have, which later layers follow.

    On a CPU that stays float32, and only the operands of products are rounded.
    """
    with jax.default_matmul_precision(dtype):
        yield "float32" if _on_cpu() else dtype


def _operands() -> Any:
    rounded = jax.config.values["jax_default_matmul_precision"] == "bfloat16"
    return jnp.bfloat16 if rounded else jnp.float32


def rounded_once(weights: Mapping[str, Any], dtype: str) -> dict[str, Any]:
    """For inference on a CPU, which would otherwise round every large kernel on every call."""
    large = [name for name, x in weights.items() if name.endswith(".kernel") and x.size >= 1 << 16]
    return dict(weights) | {x: weights[x].astype(dtype, copy=False) for x in large if _on_cpu()}


def linear(
    x: Float[Array, "*batch inputs"], kernel: Float[Array, "inputs outputs"], bias: Array | None
) -> Float[Array, "*batch outputs"]:
    if _on_cpu():
        return _linear(x, kernel, bias, _operands())
    if max(kernel.shape) < _ALIGNMENT:  # A matrix unit would need padded copies of everything.
        terms = x.astype(jnp.float32)[..., None] * lax.expand_dims(kernel, range(x.ndim - 1))
        y = terms.sum(-2).astype(x.dtype)
    else:
        y = jnp.dot(x, kernel.astype(x.dtype))  # Flattening would gather a batch on a later axis.
    return y if bias is None else y + lax.expand_dims(bias.astype(x.dtype), range(x.ndim - 1))


def _with_column(x: Array, column: Array) -> Array:
    """The column multiplies the bias of `_with_row`, whose gradient is then the kernel's."""
    return side_by_side([x, column, jnp.zeros((*column.shape[:-1], _ALIGNMENT - 1), x.dtype)])


def _with_row(kernel: Array, bias: Array) -> Array:
    return jnp.concatenate([kernel, jnp.pad(bias[None], ((0, _ALIGNMENT - 1), (0, 0)))])


def gated_linear(x: Array, kernel: Array, bias: Array, gate: Array) -> Array:
    """A linear layer, times a factor for each row."""
    if _on_cpu():
        return gate * linear(x, kernel, bias)
    return linear(_with_column(gate * x, gate), _with_row(kernel, bias), None)


class Linear(nn.Module):
    features: int
    kernel_init: nn.initializers.Initializer = weight_init

    @nn.compact
    def weights(self, inputs: int) -> tuple[Array, Array]:
        kernel = self.param("kernel", self.kernel_init, (inputs, self.features))
        return kernel, self.param("bias", nn.initializers.zeros, (self.features,))

    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        return linear(x, *self.weights(x.shape[-1]))


def layer_norm(x: Array, scale: Array, bias: Array, epsilon: float = 1e-6) -> Array:
    """Normalises the last axis. `scale` and `bias` may have the axes before it too."""
    return _layer_norm(x, scale, bias, epsilon)


class LayerNorm(nn.Module):
    epsilon: float = 1e-6

    @nn.compact
    def weights(self, width: int) -> tuple[Array, Array]:
        scale = self.param("scale", nn.initializers.ones, (width,))
        return scale, self.param("bias", nn.initializers.zeros, (width,))

    def __call__(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
        return layer_norm(x, *self.weights(x.shape[-1]), self.epsilon)


class Normed(NamedTuple):
    """A layer norm's output, for linear layers alone to read.

    An accelerator leaves the norm's `scale` and `shift` for each layer to apply to its weights, and
    gives `rows` a column of ones that adds the bias. Neither then needs a pass over activations.
    """

    rows: Array
    scale: Array
    shift: Array

    @classmethod
    def of(cls, x: Array, scale: Array, shift: Array) -> Normed:
        if _on_cpu():
            return cls(layer_norm(x, scale, shift), scale, shift)
        return cls(_standardised(x, (1,) + (0,) * (_ALIGNMENT - 1), 1e-6), scale, shift)

    def _absorbed(self, kernel: Array, bias: Array) -> Array:
        # Inside the concatenation's kernel, each sum would be left to a single thread.
        bias = lax.optimization_barrier(bias + (self.shift[:, None] * kernel).sum(0))
        return _with_row(self.scale[:, None] * kernel, bias).astype(self.rows.dtype)

    def linear(self, kernel: Array, bias: Array) -> Array:
        if _on_cpu():
            return linear(self.rows, kernel, bias)
        return linear(self.rows, self._absorbed(kernel, bias), None)

    def pooled(self, kernel: Array, bias: Array, pool: Array, stride: int) -> Array:
        """A linear layer, then a depthwise convolution."""
        if _on_cpu() or stride == 1:
            return depthwise_conv(self.linear(kernel, bias), pool, stride)
        # As one dense convolution it is more arithmetic, but the unpooled tensor never exists.
        dense = pool[:, :, None].astype(self.rows.dtype) * self._absorbed(kernel, bias)[None, None]
        return convolution.plain_conv(self.rows, dense, stride)


class TimeConv(nn.Module):
    """An unpadded convolution over time."""

    features: int
    size: int = 1
    stride: int = 1
    dilation: int = 1

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch frames inputs"]
    ) -> Float[Array, "batch fewer outputs"]:
        shape = (self.size, x.shape[-1], self.features)
        kernel = self.param("kernel", fan_in_init, shape)
        bias = self.param("bias", nn.initializers.zeros, shape[-1:])
        if _on_cpu() and self.size <= 3:
            x, frames = cpu.stored(x), x.shape[1] - (self.size - 1) * self.dilation
            starts = range(0, self.size * self.dilation, self.dilation)
            taps = side_by_side([x[:, i : i + frames : self.stride] for i in starts])
            return linear(taps, lax.collapse(kernel, 0, 2), bias)
        steps = (self.stride,), "VALID", None, (self.dilation,)
        y = lax.conv_general_dilated(x, kernel.astype(x.dtype), *steps, ("NWC", "WIO", "NWC"))
        return y + bias.astype(x.dtype)[None, None]


def conv(
    x: Float[Array, "batch height width inputs"],
    kernel: Float[Array, "size size inputs outputs"],
    stride: int = 1,
) -> Float[Array, "batch rows columns outputs"]:
    """1×1, or 3×3 with one cell of padding."""
    if not _on_cpu():
        return convolution.plain_conv(x, kernel.astype(x.dtype), stride)
    if len(kernel) == 3:
        return _conv(x, kernel, stride, _operands())
    return linear(x[:, ::stride, ::stride], kernel[0, 0], None)


class PatchEmbedding(nn.Module):
    """A strided convolution over an image of few channels."""

    features: int
    size: int
    stride: int

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch height width inputs"]
    ) -> Float[Array, "batch rows columns outputs"]:
        shape = (self.size, self.size, x.shape[-1], self.features)
        kernel = self.param("kernel", nn.initializers.lecun_normal(), shape)
        bias = self.param("bias", nn.initializers.zeros, shape[-1:])
        if _on_cpu():
            patches = convolution.patches(x, self.size, self.stride)
            return linear(patches, lax.collapse(kernel, 0, 3), bias)
        y = convolution.plain_conv(x, kernel.astype(x.dtype), self.stride)
        return y + bias.astype(x.dtype)[None, None, None]


def batch_norm(x: Array, train: bool, name: str, affine: bool = True) -> Array:
    """With PyTorch's constants. Under `jit`, the statistics are those of the global batch."""
    options: dict[str, Any] = {
        "use_bias": affine,
        "use_scale": affine,
        "dtype": x.dtype,
        "name": name,
    }
    return nn.BatchNorm(not train, momentum=0.9, epsilon=1e-5, **options)(x)


def _mixed(x: Array) -> Array:
    """The finaliser of MurmurHash3."""
    x = (x ^ x >> 16) * np.uint32(0x85EBCA6B)
    x = (x ^ x >> 13) * np.uint32(0xC2B2AE35)
    return x ^ x >> 16


class Dropout(nn.Module):
    """Each cell's draw is a keyed hash of its place, several times cheaper than Threefry."""

    rate: float
    train: bool

    def __call__(self, x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        if not (self.train and self.rate):
            return x
        first, second = jax.random.bits(self.make_rng("dropout"), (2,))
        rows = lax.iota(jnp.uint32, x.size // x.shape[-1]).reshape(*x.shape[:-1], 1)
        columns = lax.broadcasted_iota(jnp.uint32, x.shape, x.ndim - 1)
        draws = _mixed(_mixed(rows + first) ^ _mixed(columns + second))
        return jnp.where(draws >= np.uint32(self.rate * 2**32), x * (1 / (1 - self.rate)), 0)


def gelu(x: Array) -> Array:
    return _gelu(x, _operands() if _on_cpu() else x.dtype)


def depthwise_conv(
    x: Float[Array, "batch height width channels"],
    kernel: Float[Array, "3 3 channels"],
    stride: int,
) -> Float[Array, "batch rows columns channels"]:
    if _on_cpu():
        return _depthwise_conv(x, kernel, stride)
    return convolution.plain_conv(x, kernel[:, :, None].astype(x.dtype), stride)


def max_pool(
    x: Float[Array, "batch height width channels"], stride: int
) -> Float[Array, "batch rows columns channels"]:
    if runtime.platform() == "tpu":
        return nn.max_pool(x, (3, 3), (stride, stride), ((1, 1), (1, 1)))
    return _max_pool(x, stride)


@jax.custom_vjp
def residual(x: Array, branch: Array) -> Array:
    """A sum whose gradient is stored. XLA would add up the whole chain again in every block."""
    return x + branch


residual.defvjp(lambda x, y: (x + y, None), lambda _, grad: (lax.optimization_barrier(grad),) * 2)


def matmul(a: Array, b: Array, flipped: bool = False) -> Array:
    """ab or abᵀ over any leading axes, where no gradient is needed."""
    if _on_cpu():
        return cpu.stored(
            cpu.product(cpu.operand(a, _operands()), cpu.operand(b, _operands()), flipped)
        )
    return jnp.matmul(a, b.mT if flipped else b)


def attention(
    query: Float[Array, "batch queries heads width"],
    key: Float[Array, "batch keys heads width"],
    value: Float[Array, "batch keys heads value_width"],
    fused: bool = False,
) -> Float[Array, "batch queries heads value_width"]:
    """softmax(q·kᵀ)·v, unscaled. `fused` allows cuDNN's kernel."""
    if _on_cpu():
        return _attention(query, key, value, _operands())
    if fused and cudnn.suits(query, key, value):
        return cudnn.attention(query, key, value)
    return cudnn.plain_attention(query, key, value)

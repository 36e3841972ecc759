"""Layer normalisation, with gradients that keep one tensor and at most two numbers a row."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from mast_jax.models.ops.cpu import side_by_side, stored


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def layer_norm(x: Array, scale: Array, bias: Array, epsilon: float) -> Array:
    return _forward(x, scale, bias, epsilon)[0]


def _statistics(wide: Array, epsilon: float) -> tuple[Array, Array]:
    mean, square = (each.mean(-1, keepdims=True) for each in (wide, wide * wide))
    return stored(mean), stored(lax.rsqrt(jnp.maximum(square - mean * mean, 0) + epsilon))


def _to_input(grad: Array, normal: Array, inverse: Array) -> Array:
    along_mean, along_normal = (stored(y.mean(-1, keepdims=True)) for y in (grad, grad * normal))
    return inverse * (grad - along_mean - normal * along_normal)


def _forward(x: Array, scale: Array, bias: Array, epsilon: float) -> Any:
    x, own = stored(x), scale
    wide = x.astype(jnp.float32)
    mean, inverse = _statistics(wide, epsilon)
    scale, bias = (lax.expand_dims(stored(y), range(x.ndim - y.ndim)) for y in (scale, bias))
    y = (wide - mean) * inverse * scale + bias
    return y.astype(x.dtype), (x, mean, inverse, own)


def _backward(_: float, saved: Any, grad: Array) -> tuple[Array, ...]:
    x, mean, inverse, scale = saved
    mean = stored(mean)  # Or the forward pass would store the normalised input as well.
    grad, normal = stored(grad).astype(jnp.float32), (x.astype(jnp.float32) - mean) * inverse
    rows = tuple(range(x.ndim - scale.ndim))
    to_x = _to_input(grad * lax.expand_dims(scale, rows), normal, inverse)
    sums = (grad * normal).sum(rows), grad.sum(rows)
    # Merged with the callers' sums over heads, each would take a pass of its own on a GPU.
    return stored(to_x.astype(x.dtype)), *lax.optimization_barrier(sums)


layer_norm.defvjp(_forward, _backward)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def standardised(x: Array, extra: tuple[int, ...], epsilon: float) -> Array:
    """A layer norm without weights, followed by a constant column for each number in `extra`.

    Its gradient reads the result, which the next layer keeps anyway, so `x` can be overwritten.
    """
    return _standardised_forward(x, extra, epsilon)[0]


def _standardised_forward(x: Array, extra: tuple[int, ...], epsilon: float) -> Any:
    wide = x.astype(jnp.float32)
    mean, inverse = _statistics(wide, epsilon)
    columns = jnp.array(extra, x.dtype, ndmin=x.ndim)
    rows = side_by_side([((wide - mean) * inverse).astype(x.dtype), columns])
    return rows, (rows, inverse)


def _standardised_backward(extra: tuple[int, ...], _: float, saved: Any, grad: Array) -> Any:
    rows, inverse = lax.optimization_barrier(saved)
    grad, normal = (y[..., : -len(extra)].astype(jnp.float32) for y in (grad, rows))
    return (_to_input(grad, normal, inverse).astype(rows.dtype),)


standardised.defvjp(_standardised_forward, _standardised_backward)

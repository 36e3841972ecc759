"""Keeping work on each device where XLA's partitioner would make devices talk."""

from collections.abc import Callable

import jax
from jax import Array
from jax.sharding import PartitionSpec


def _on_each_device(function: Callable[[Array], Array], x: Array, split: bool) -> Array:
    mesh = jax.sharding.get_abstract_mesh()
    if mesh.size <= 1 or mesh.manual_axes or (split and len(x) % mesh.size):
        return function(x)
    spec = PartitionSpec(mesh.axis_names) if split else PartitionSpec()
    return jax.shard_map(function, in_specs=spec, out_specs=spec, check_vma=False)(x)


def by_rows(function: Callable[[Array], Array], x: Array) -> Array:
    """Each device takes its own rows. Left to XLA, an FFT gathers the whole global batch."""
    return _on_each_device(function, x, split=True)


def everywhere(function: Callable[[Array], Array], x: Array) -> Array:
    """Each device does all of it. Split up, a rejection sampler synchronises on every try."""
    return _on_each_device(function, x, split=False)

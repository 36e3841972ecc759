"""What the student and the teacher hear of a batch: the same moments, coloured differently."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mast_jax.features.augment import Augmentation
from mast_jax.features.stored_mels import StoredMels
from mast_jax.tasks.self_supervised.settings import Augment

_BACKGROUND_DB = (-25.0, -8.0)
_AUDIBLE_DB = 35.0  # Below a clip's loudest moment.
_PER_DB = float(np.log(10) / 10)


class Views(NamedTuple):
    student: Array
    teacher: Array
    audible: Array  # (batch, moments)


def _audible(decibels: Array, floor: float, stride: int, moments: int) -> Array:
    """A pause tells nothing about its clip, so the losses leave it out."""
    loudest = decibels.max(2)
    padding = ((0, 0), (0, moments * stride - loudest.shape[1]))
    loudest = jnp.pad(loudest, padding, constant_values=floor).reshape(-1, moments, stride).max(2)
    return loudest > jnp.maximum(loudest.max(1, keepdims=True) - _AUDIBLE_DB, floor + 1)


def _with_background(decibels: Array, share: float, key: Array) -> Array:
    """Adds the power of the row before. Across devices that moves a single row."""
    low, high = _BACKGROUND_DB
    chance, level = jax.random.uniform(key, (2, len(decibels), 1, 1))
    other = jnp.roll(decibels, 1, 0) + low + (high - low) * level
    mixed = jnp.logaddexp(decibels * _PER_DB, other * _PER_DB) / _PER_DB
    return jnp.where((chance < share) & (other > decibels - 30), mixed, decibels)


def views(
    frontend: Any, heard: Any, options: Augment, stride: int, moments: int, key: Array
) -> Views:
    """`frontend` is a bound `LogMel`. It runs once, as all the rest happens in decibels."""
    floor, keys = frontend.floor_db, iter(jax.random.split(key, 7))
    if isinstance(heard, StoredMels):
        decibels = heard.decibels(frontend)
    else:
        decibels = frontend.decibels(frontend.levelled(heard))
    timing = Augmentation(shift=options.shift, stretch=options.stretch)
    decibels = timing.warp(next(keys), decibels, floor)
    colour = dataclasses.replace(options.build(Augmentation), shift=0.0, stretch=0.0)

    def coloured(x: Array) -> Array:
        gain = 20 * jnp.log10(colour.gain(next(keys), jnp.ones((len(x), 1))))[..., None]
        x = jnp.where(x > floor + 0.01, jnp.maximum(x + gain, floor), floor)
        return frontend.channels(colour.warp(next(keys), x, floor))

    student = coloured(_with_background(decibels, options.background, next(keys)))
    audible = _audible(decibels, floor, stride, moments)
    return Views(colour.mask(next(keys), student), coloured(decibels), audible)

"""The heads that only training uses, and the losses on clips and on moments."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from mast_jax.models.layers import Linear, fan_in_init


def standardised(x: Array) -> Array:
    """Each feature, over the global batch, so that a constant cannot be the target."""
    centred = x - x.mean((0, 1), keepdims=True)
    return centred * jax.lax.rsqrt(jnp.square(centred).mean((0, 1), keepdims=True) + 1e-6)


def unit(x: Array) -> Array:
    return x * jax.lax.rsqrt(jnp.square(x).sum(-1, keepdims=True) + 1e-12)


class Head(nn.Module):
    hidden: int
    features: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = nn.relu(standardised(Linear(self.hidden, fan_in_init, name="hidden")(x)))
        return Linear(self.features, fan_in_init, name="output")(x)


class Heads(nn.Module):
    """For (clips, places, width). The teacher has the projector too; the student alone predicts."""

    hidden: int

    def setup(self) -> None:
        self.projector = Head(self.hidden, self.hidden // 4)
        self.predictor = Head(self.hidden, self.hidden // 4)

    def target(self, x: Array) -> Array:
        return standardised(self.projector(x))

    def __call__(self, x: Array) -> Array:
        return self.predictor(self.target(x))


def prediction_loss(predicted: Array, targets: Array, counted: Array, temperature: float) -> Array:
    """InfoNCE: at each place, a clip must pick out its own target among the global batch's.

    Without a temperature, it is one less the cosine to that target.
    """
    predicted, targets = unit(predicted), unit(targets)
    own = (predicted * targets).sum(-1)
    if temperature:
        cosines = jnp.einsum("cpw,opw->cpo", predicted, targets)
        each = jax.nn.logsumexp(cosines / temperature, -1) - own / temperature
    else:
        each = 1 - own
    return each.sum(where=counted) / jnp.maximum(counted.sum(), 1).astype(float)


def variety(embeddings: Array) -> dict[str, Array]:
    """`spread` is how far clips lie from their mean, and `rank` in how many directions."""
    centred = embeddings - embeddings.mean(0, keepdims=True)
    energy = jnp.square(centred).sum()
    covariance = centred.T @ centred / jnp.maximum(energy, 1e-30)
    return {
        "spread": jnp.sqrt(energy / jnp.maximum(jnp.square(embeddings).sum(), 1e-30)),
        "rank": jnp.where(energy > 0, 1 / jnp.maximum(jnp.square(covariance).sum(), 1e-6), 0),
    }

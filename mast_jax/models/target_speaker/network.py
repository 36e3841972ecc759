"""The front end: two frozen framewise models, of which one counts voices and one embeds them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from mast_jax.models.framewise.network import FrameClassifier
from mast_jax.models.target_speaker import target
from mast_jax.models.target_speaker.target import Heard

if TYPE_CHECKING:
    from jaxtyping import Float

_BRIEF, _LASTING = 1, 6  # Frames on each side that embeddings are pooled over.


class Windowing(NamedTuple):
    """How a network is run by itself: so many frames at once, with so many on each side."""

    frames: int
    context: int


def _pooled(x: Array, reach: int) -> Array:
    size = 2 * reach + 1
    return jax.lax.reduce_window(x, 0.0, jax.lax.add, (1, size, 1), (1, 1, 1), "SAME") / size


def _windowed(network: FrameClassifier, x: Array, windowing: Windowing, reach: int) -> Any:
    """The `logits` and `timeline` of features that have `reach` frames to spare on each side."""
    (frames, context), (batch, size, width) = windowing, x.shape
    count = (size - 2 * reach + frames - 1) // frames
    rows = jnp.arange(count)[:, None] * frames + jnp.arange(frames + 2 * context)[None]
    windows = jnp.take(x, rows + reach - context, 1, mode="clip")
    outputs = network.classify(windows.reshape(batch * count, frames + 2 * context, width))
    skipped = context - network.head.context
    own = (outputs[name][:, skipped : skipped + frames] for name in ("logits", "timeline"))
    joined = (y.reshape(batch, count * frames, y.shape[-1]) for y in own)
    return [jax.lax.slice_in_dim(y, 0, size - 2 * reach, axis=1) for y in joined]


class Listener(nn.Module):
    """It stands where `Features` does in a plain framewise model."""

    voices: FrameClassifier
    speaker: FrameClassifier
    windowings: tuple[Windowing, Windowing]
    same_voice: float
    features: tuple[str, ...] = ()
    mel_steps: int = 1

    @property
    def hop(self) -> int:
        return self.voices.frontend.hop

    @property
    def widths(self) -> dict[str, int]:
        return {"likeness": target.WIDTH, "sound": 3 + self.voices.head.width}

    @property
    def _reach(self) -> int:
        return max(self.windowings[0].context, self.windowings[1].context + _LASTING)

    @property
    def _mel_margin(self) -> int:
        return max(self.voices.frontend.margin, self.speaker.frontend.margin)

    @property
    def margin(self) -> int:
        return self._reach * self.hop + self._mel_margin

    def hear(self, padded: Float[Array, "batch samples"], peak: Array) -> Heard:
        """What can be known of each frame from its surroundings alone."""
        mels = []
        for front in self.voices.frontend, self.speaker.frontend:
            spare = self._mel_margin - front.margin
            mels.append(front(padded[:, spare : padded.shape[1] - spare], peak))
        logits, timeline = _windowed(self.voices, mels[0], self.windowings[0], self._reach)
        spare = self._reach - _LASTING
        _, embeddings = _windowed(self.speaker, mels[1], self.windowings[1], spare)
        batch, frames, _ = embeddings.shape
        cells = mels[1][:, spare : spare + frames].reshape(
            batch, frames, -1, self.speaker.frontend.mels
        )
        bands = jnp.array_split(10 ** (cells / 10), target.BANDS, -1)
        power = jnp.stack([band.mean((2, 3)) for band in bands], -1)
        brief, lasting, power = (
            _pooled(x, reach)[:, _LASTING:-_LASTING]
            for x, reach in ((embeddings, _BRIEF), (embeddings, _LASTING), (power, _LASTING // 2))
        )
        sound = jnp.concatenate([jax.nn.log_softmax(logits), timeline], -1)
        return Heard(brief, lasting, 10 * jnp.log10(power), sound)

    def __call__(self, padded: Float[Array, "batch samples"], peak: Array) -> Array:
        """Each row is a whole recording, in which it looks for the main speaker."""

        def compared(heard: Heard) -> Array:
            return target.compare(heard, target.find(target.sampled(heard), self.same_voice))

        return jax.vmap(compared)(self.hear(padded, peak))

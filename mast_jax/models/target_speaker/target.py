"""Finding the main speaker's voice in a whole recording, and comparing each frame with it.

These functions take NumPy's arrays, or JAX's where a whole recording is traced at once.
"""

from typing import Any, NamedTuple

BANDS, WIDTH = 4, 11  # Of `Heard.levels`, and of what `compare` puts before `Heard.sound`.
EVERY = 6  # Frames between those that the search reads.
SINGLE = 2  # The place of `single voice` in `Heard.sound`.
_CANDIDATES, _ROUNDS = 256, 3
_SIMILAR = 0.45  # A cosine, chosen on simulated lessons of the validation speakers.
_NAMED_WEIGHT = 4


class Heard(NamedTuple):
    """A row for each frame."""

    brief: Any  # The speaker embedding, over a quarter of a second
    lasting: Any  # and over a second.
    levels: Any  # In dB, for each of a few bands.
    sound: Any  # The log-probabilities of the model that counts voices, and then its timeline.


class Voice(NamedTuple):
    """The main speaker's. It never leaves the memory."""

    embedding: Any
    others: Any  # The mean embedding of everybody else.
    levels: Any
    steadiness: Any  # The usual cosine of its own frames.
    evidence: Any  # From 0 to 1, as more of it was heard.


def _norm(x: Any) -> Any:
    return ((x * x).sum(-1, keepdims=True) + 1e-12) ** 0.5


def _unit(x: Any) -> Any:
    return x / _norm(x)


def _above(cosines: Any, threshold: float) -> Any:
    return 0.5 + 0.5 * cosines.__array_namespace__().tanh(10 * (cosines - threshold))


def sampled(heard: Heard) -> Heard:
    return Heard(*(x[::EVERY] for x in heard))


def find(heard: Heard, same: float, named: Any = None) -> Voice:
    """Mean shift over `sampled` frames, from those that are `named` or else from the densest.

    It takes in the phrases whose cosine with the voice is above `same`.
    """
    xp = heard.sound.__array_namespace__()
    single, embeddings = xp.exp(heard.sound[:, SINGLE]) + 1e-6, _unit(heard.lasting)
    padded = xp.pad(heard.lasting * single[:, None], ((2, 2), (0, 0)))
    phrases = _unit(sum(padded[i : i + len(single)] for i in range(5)))
    if named is None:
        step, anchor = len(single) // _CANDIDATES + 1, 0 * single
        density = _above(phrases[::step] @ phrases.T, _SIMILAR) @ single
        voice = phrases[::step][(density * single[::step]).argmax()]
        voice = _unit((single * _above(phrases @ voice, _SIMILAR)) @ embeddings)
    else:
        anchor = _NAMED_WEIGHT * single * named
        voice = _unit(anchor @ embeddings)
    for _ in range(_ROUNDS):
        own = single * _above(phrases @ voice, same)
        voice = _unit((own + anchor) @ embeddings)
    rest, weights = single - own, (own + anchor) / ((own + anchor).sum() + 1e-12)
    others, steadiness = rest @ embeddings / (rest.sum() + 5), weights @ embeddings @ voice
    return Voice(voice, others, weights @ heard.levels, steadiness, own.sum() / (own.sum() + 20))


def compare(heard: Heard, voice: Voice) -> Any:
    """Each frame's features, of which none is an embedding of a voice."""
    xp = heard.sound.__array_namespace__()
    centres, strength = xp.stack([voice.embedding, voice.others], 1), xp.log(_norm(heard.brief))
    cosines = [_unit(x) @ centres for x in (heard.brief, heard.lasting)]
    constants = xp.tile(xp.stack([voice.steadiness, voice.evidence])[None], (len(strength), 1))
    louder = (heard.levels - voice.levels[None]).clip(-30, 30)
    return xp.concatenate([*cosines, strength, louder, constants, heard.sound], 1)

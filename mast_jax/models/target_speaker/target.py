"""Finding the main speaker's voice in a whole recording, and comparing each frame with it.

These functions take NumPy's arrays, or JAX's where a whole recording is traced at once.
"""

from typing import Any, NamedTuple

BANDS, WIDTH = 4, 9
EVERY = 6  # Frames between those that the search reads.
_SINGLE = 2  # The place of `single voice` in `sound`.


class Heard(NamedTuple):
    """A row for each frame."""

    brief: Any  # The speaker embedding, over a quarter of a second
    lasting: Any  # and over a second.
    levels: Any  # In dB, for each of a few bands.
    sound: Any  # The log-probabilities of the model that counts voices, and then its timeline.


def sampled(heard: Heard) -> Heard:
    return Heard(*(x[::EVERY] for x in heard))

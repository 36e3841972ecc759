"""The note detector's settings."""

from mast_jax.registry import ModelOptions
from mast_jax.settings import Settings, between, setting


class Frontend(Settings, section="frontend"):
    clip_seconds: float = setting(4.096, "What the network answers for at once", between(1, 60))


class Network(Settings, section="model"):
    width: int = setting(160, "Channels for each moment", between(8, 1024))
    cell_width: int = setting(32, "Channels for each semitone of a moment", between(4, 256))


class Augment(Settings, section="augment"):
    transpose: float = setting(1.0, "The most semitones, up or down", between(0, 12), saved=False)
    colour_db: float = setting(3.0, "A random equaliser's deviation", between(0, 20), saved=False)


class NoteLoss(Settings, section="loss"):
    empty_weight: float = setting(1.0, "Of an example without notes", between(0, 10), saved=False)


class Options(ModelOptions):
    task = "transcription"
    settings = (Frontend, Network, Augment, NoteLoss)

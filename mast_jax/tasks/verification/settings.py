"""The verification task's settings."""

from mast_jax.settings import Settings, between, setting
from mast_jax.tasks.framewise import settings as framewise


class Margin(Settings, section="loss"):
    margin: float = setting(0.2, "What is taken from the right speaker's cosine", between(0, 1))
    scale: float = setting(30.0, "The factor from cosines to logits", between(1, 100))


class Options(framewise.Options):
    settings = (*(x for x in framewise.Options.settings if x is not framewise.Retention), Margin)

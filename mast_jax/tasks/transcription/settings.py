"""The transcription task's settings."""

from mast_jax.config.shared import FeatureCache
from mast_jax.registry import TaskOptions
from mast_jax.settings import Settings, between, setting


class Decoding(Settings, section="model"):
    threshold: float = setting(
        0.3, "The least score of a note", between(0.05, 1), saved=True, fixed=False
    )
    sustain: float = setting(
        0.3,
        "A note ends when it sounds less than this",
        between(0.05, 0.95),
        saved=True,
        fixed=False,
    )


class Options(TaskOptions):
    model, timed, overlapping, pitched = "note_yolo", True, True, True
    settings: tuple[type[Settings], ...] = (FeatureCache, Decoding)

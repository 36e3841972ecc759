"""The self-supervised task's settings."""

from mast_jax.registry import TaskOptions
from mast_jax.settings import Settings, between, one_of, setting


class Objective(Settings, section="loss"):
    masked: float = setting(0.5, "The share of time that the student misses", between(0.1, 0.9))
    teacher_hears: str = setting("rest", "The `rest` of the time, or `all`", one_of("rest", "all"))
    temperature: float = setting(
        0.2, "Of the contrast between clips; 0 only pulls towards the teacher", between(0, 10)
    )
    moment_weight: float = setting(1.0, "Of the loss on moments, beside clips", between(0, 100))
    head_width: int = setting(512, "Of the heads that only training uses", between(16, 8192))


class Teacher(Settings, section="teacher"):
    decay: float = setting(
        0.99, "How much of itself it keeps at the first step; this rises to 1", between(0, 1)
    )


class Augment(Settings, section="augment"):
    gain_db: float = setting(6.0, "Random gain, up or down", between(0, 60))
    shift: float = setting(0.5, "A circular shift, as a share of the clip", between(0, 0.5))
    stretch: float = setting(0.15, "The logarithm of the largest time stretch", between(0, 1))
    frequency_shift: float = setting(3.0, "A shift, in mel bands", between(0, 64))
    tilt_db: float = setting(8.0, "A random smooth filter", between(0, 60))
    background: float = setting(
        0.5, "The share of clips in which the student hears another faintly", between(0, 1)
    )
    frequency_masks: int = setting(2, "Stripes hidden from the student", between(0, 32))
    frequency_mask_mels: int = setting(8, "Their largest width", between(0, 512))


class Options(TaskOptions):
    model = "mast"
    needs_labels = False
    settings: tuple[type[Settings], ...] = (Objective, Teacher, Augment)

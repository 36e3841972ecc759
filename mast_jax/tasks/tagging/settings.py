"""The tagging task's settings."""

from mast_jax.registry import TaskOptions
from mast_jax.settings import Settings, between, one_of, setting

_LOSSES = one_of("cross_entropy", "focal", "asymmetric")


class Labels(Settings, section="data"):
    labels: str = setting(
        "auto",
        "`single` is a softmax, and `multi` sigmoids. `auto` is `single` if each clip has one",
        one_of("auto", "single", "multi"),
    )


class Criterion(Settings, section="loss"):
    name: str = setting("cross_entropy", "The loss on the labels", _LOSSES)
    gamma: float = setting(2.0, "The focal loss's focus on hard clips", between(0, 10))
    gamma_positive: float = setting(0.0, "The asymmetric loss's, on positives", between(0, 10))
    gamma_negative: float = setting(4.0, "And on negatives", between(0, 10))
    margin: float = setting(0.05, "It ignores negatives that score less", between(0, 0.9))
    label_smoothing: float = setting(0.0, "The share spread over all classes", between(0, 0.9))


class Augment(Settings, section="augment"):
    gain_db: float = setting(6.0, "Random gain, up or down", between(0, 60))
    mixup: float = setting(0.5, "Mixes clips and targets by Beta(mixup, mixup)", between(0, 100))
    mix_waveforms: bool = setting(False, "Mixes waveforms, and not spectrograms")
    shift: float = setting(0.5, "A circular shift, as a share of the clip", between(0, 0.5))
    stretch: float = setting(0.0, "The logarithm of the largest time stretch", between(0, 1))
    frequency_shift: float = setting(0.0, "A shift, in mel bands", between(0, 64))
    tilt_db: float = setting(0.0, "A random smooth filter", between(0, 60))
    time_masks: int = setting(2, "Stripes hidden in time", between(0, 32))
    time_mask_frames: int = setting(64, "Their largest width", between(0, 100_000))
    frequency_masks: int = setting(2, "Stripes hidden in frequency", between(0, 32))
    frequency_mask_mels: int = setting(8, "Their largest width", between(0, 512))


class Distill(Settings, section="distill"):
    teacher: str = setting("", "Models to run live, with commas between, or a folder from `teach`")
    weight: float = setting(0.9, "The teacher's share of the loss", between(0, 1))
    temperature: float = setting(1.0, "Softens the teacher and the student", between(0.1, 100))
    embedding_weight: float = setting(
        0.0, "Of a further loss, on predicting each live teacher's embedding", between(0, 1000)
    )


class Warming(Settings, section="optimizer"):
    fit_classifier: bool = setting(
        False, "First fits the classifier alone, to the features of `init_from`'s network"
    )


class Options(TaskOptions):
    model = "mast"
    settings: tuple[type[Settings], ...] = (Labels, Criterion, Augment, Distill, Warming)

"""The framewise task's settings."""

from mast_jax.config.shared import FeatureCache
from mast_jax.registry import TaskOptions
from mast_jax.settings import Settings, between, one_of, setting

_SPLITS = one_of("both", "lesson", "instructor")


class Data(Settings, section="data"):
    scheme: int = setting(0, "A scheme's number of labels; 0 is the data's", one_of(0, 9, 5, 4))
    keep_labels: bool = setting(False, "Fine-tuning keeps the labels that the data lacks")
    split_by: str = setting("both", "What a drawn split keeps together", _SPLITS)


class Decoding(Settings, section="model"):
    smoothing: float = setting(
        0.5, "The cost of a change of label", between(0, 1000), saved=True, fixed=False
    )


class Criterion(Settings, section="loss"):
    beta: float = setting(0.9999, "Balances the classes; 0 is off", between(0, 0.999999))
    gamma: float = setting(2.0, "The focus on hard frames; 0 is off", between(0, 10), saved=True)


class Retention(Settings, section="loss"):
    retention: float = setting(
        0.0, "The weight of agreeing with `init_from` where it is right", between(0, 100)
    )


class Options(TaskOptions):
    model, timed = "framewise", True
    settings: tuple[type[Settings], ...] = (Data, FeatureCache, Decoding, Criterion, Retention)

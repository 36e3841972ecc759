"""The settings of the target-speaker model."""

from mast_jax.models.framewise.settings import Network
from mast_jax.registry import ModelOptions
from mast_jax.settings import PAIRS, Settings, between, setting


class Frontend(Settings, section="frontend"):
    clip_seconds: float = setting(19.2, "The length of a training window", between(1, 600))
    voices: tuple[str, ...] = setting((), "Taken from the model that counts voices", PAIRS)
    speaker: tuple[str, ...] = setting((), "Taken from the speaker encoder", PAIRS)
    same_voice: float = setting(
        0.45, "The cosine at which a phrase joins the teacher's voice", between(0, 1), before=0.65
    )


class Encoders(Settings, section="encoders"):
    voices: str = setting(
        "builtin:voices", "A model folder, as the `voices` preset makes", saved=False
    )
    speaker: str = setting("", "A model folder, as the `speakers` preset makes", saved=False)


class Options(ModelOptions):
    task = "framewise"
    settings: tuple[type[Settings], ...] = (Frontend, Network, Encoders)

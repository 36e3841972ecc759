"""The settings of the framewise classifiers and their feature sets."""

from mast_jax.registry import ModelOptions
from mast_jax.settings import Limit, Settings, between, one_of, setting

FEATURES = ("pase", "mel", "prosody", "whisper", "mast")  # In the order in which they are joined.
_SETS = Limit(
    f"a list from {', '.join(FEATURES)}", lambda x: 0 < len(x) == sum(k in x for k in FEATURES)
)
_HOPS = one_of(160, 320, 480, 640, 800, 1280, 1600, 3200)
_WHISPER_WIDTHS = one_of(64, 128, 384, 512, 768, 1024, 1280)
_CLASSIFIERS = one_of("bigru", "gru", "dtcnn", "dnn", "majority")
_NORMS = one_of("layer", "batch", "instance", "affine_instance", "none")
_ODD = Limit("odd, from 1 to 255", range(1, 256, 2).__contains__)


class Frontend(Settings, section="frontend"):
    features: tuple[str, ...] = setting(("mel", "prosody"), "The feature sets", _SETS)
    clip_seconds: float = setting(30.0, "The length of a training window", between(1, 600))
    hop: int = setting(160, "Samples between frames, at 16 kHz", _HOPS)
    mel_window: int = setting(8000, "The log-mel's window, in samples", between(128, 16000))
    mels: int = setting(40, "Its bands", between(8, 256))
    mel_steps: int = setting(1, "Its spectra in each frame", one_of(1, 2, 4, 8))
    max_frequency: float = setting(8000.0, "Its top, in Hz", between(1000, 8000))
    whisper_width: int = setting(384, "Taken from the Whisper model", _WHISPER_WIDTHS)
    whisper_layers: int = setting(4, "Taken from the Whisper model", between(1, 32))
    whisper_mels: int = setting(80, "Taken from the Whisper model", one_of(80, 128))
    mast_settings: str = setting("", "Taken from the MAST model")


class Network(Settings, section="model"):
    classifier: str = setting("bigru", "The network", _CLASSIFIERS)
    width: int = setting(
        256,
        "The BiGRU gives half to each direction. The DTCNN doubles it at every second layer",
        between(2, 2048),
    )
    layers: int = setting(2, "The depth", between(1, 16))
    kernel: int = setting(3, "The frames that the DNN or a layer of the DTCNN reads", _ODD)
    dilation: float = setting(2.0, "The factor by which the DTCNN's dilation grows", between(1, 8))
    norm: str = setting("layer", "For the DNN and the DTCNN", _NORMS)
    stem: int = setting(0, "Channels of three convolutions over the log-mels", between(0, 128))
    embedding: int = setting(0, "The width of a linear layer before the last", between(0, 1024))
    relative_level: bool = setting(
        False, "The BiGRU or DNN hears `mel` relative to a window's mean"
    )
    dropout: float = setting(0.1, "Around the body and inside it", between(0, 0.9), saved=False)


class Encoders(Settings, section="encoders"):
    whisper: str = setting("openai/whisper-tiny", "A Hub name or a folder", saved=False)
    mast: str = setting("", "A MAST, such as one from `self_supervised_small`", saved=False)
    pase: str = setting("", "The path of PASE+'s `FE_e199.ckpt`", saved=False)
    tune_pase: bool = setting(False, "PASE+ learns, from scratch if none", saved=False, fixed=True)


class Augment(Settings, section="augment"):
    gain_db: float = setting(0.0, "Gain of log-mels and loudness", between(0, 60), saved=False)
    frequency_shift: float = setting(0.0, "A shift, in mel bands", between(0, 64), saved=False)
    tilt_db: float = setting(0.0, "A random smooth filter", between(0, 60), saved=False)
    echo: float = setting(
        0.0, "The share of windows whose log-mels echo", between(0, 1), saved=False
    )
    waveform_dropout: float = setting(0.0, "For a PASE+ that learns", between(0, 0.9), saved=False)


class Options(ModelOptions):
    task = "framewise"
    settings: tuple[type[Settings], ...] = (Frontend, Network, Encoders, Augment)

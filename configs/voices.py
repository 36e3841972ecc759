"""The bundled model: single voice, multiple voices or no voice, every 80 ms.

mast-jax simulate lessons SPEECH SCENES --labels voices --count 1600 --minutes 1 --noise NOISES
python -m mast_jax.main --config voices --workdir DIR --config.data.path=SCENES \\
    --config.init_from=EARLIER --config.loss.retention=0.5 --config.train.steps=1200 \\
    --config.optimizer.learning_rate=1.5e-3 --config.train.eval_every=300

EARLIER is the model of release 0.4.0. From scratch, simulate three times as many scenes and keep
the preset's settings. It hears nothing above 3.7 kHz, so a telephone-quality copy of a lesson gives
the same answer. Its model card names the data, and docs/results.md gives its scores.
"""

from ml_collections import ConfigDict

from mast_jax.config import build

KEPT = ("model.relative_level",)


def get_config() -> ConfigDict:
    config = build({"task": "framewise"})
    config.data.split_by = "instructor"
    config.frontend.update(features=("mel",), clip_seconds=9.6, hop=1280, mel_steps=4)
    config.frontend.update(mel_window=768, mels=64, max_frequency=3700.0)
    config.model.update(stem=16, width=192, dropout=0.1, smoothing=0.3, relative_level=True)
    config.augment.update(tilt_db=6.0, frequency_shift=1.0, echo=0.4)
    config.loss.update(beta=0.0, gamma=0.0)
    config.optimizer.update(name="muon", learning_rate=2e-3, average=0.1)
    config.train.update(steps=2500, batch_size=32, log_every=100, eval_every=200)
    return config

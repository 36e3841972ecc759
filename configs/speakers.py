"""The speaker encoder of `builtin:lesson`: an embedding of the voice every 80 ms.

mast-jax simulate lessons SPEECH SCENES --labels speakers --count 1200 --minutes 1 --noise NOISES
python -m mast_jax.main --config speakers --workdir DIR --config.data.path=SCENES

A frame hears 0.3 s, which leaves little room to learn the sentences by heart. The mean over a turn
is what tells one voice from another. Like `voices`, it hears nothing above 3.7 kHz.
"""

from ml_collections import ConfigDict

from mast_jax.config import build

KEPT = ("model.relative_level",)


def get_config() -> ConfigDict:
    config = build({"task": "verification"})
    config.data.split_by = "instructor"
    config.frontend.update(features=("mel",), clip_seconds=4.8, hop=1280, mel_steps=4)
    config.frontend.update(mel_window=768, mels=64, max_frequency=3700.0)
    config.model.update(classifier="dnn", stem=16, width=384, layers=3, kernel=1, norm="batch")
    config.model.update(embedding=128, dropout=0.1, relative_level=True)
    config.augment.tilt_db = 5.0
    config.loss.update(beta=0.0, gamma=0.0)
    config.optimizer.update(name="muon", learning_rate=3e-3, weight_decay=0.1, average=0.1)
    config.train.update(steps=1600, batch_size=48, log_every=50, eval_every=400)
    return config

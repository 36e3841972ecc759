"""`builtin:lesson`: teacher, student, group or no voice, every 80 ms.

mast-jax simulate lessons SPEECH SCENES --labels roles --count 600 --minutes 0.75 --noise NOISES
python -m mast_jax.main --config lesson --workdir DIR --config.data.path=SCENES \\
    --config.encoders.speaker=SPEAKERS/model

SPEAKERS is the work folder of the `speakers` preset. That encoder and `builtin:voices` stay frozen,
and only a small BiGRU learns. docs/lessons.md has the whole recipe. In these short scenes a student
often talks most, and only training is told who teaches, so the run's own scores say little.
"""

from ml_collections import ConfigDict

from mast_jax.config import build


def get_config() -> ConfigDict:
    config = build({"task": "framewise", "model.name": "target_speaker"})
    config.data.split_by = "lesson"
    config.model.update(width=96, dropout=0.2, smoothing=0.3)
    config.loss.update(beta=0.0, gamma=0.0)
    config.optimizer.update(name="muon", learning_rate=3e-3, weight_decay=0.1, average=0.1)
    config.train.update(steps=400, batch_size=16, log_every=100, eval_every=400)
    return config

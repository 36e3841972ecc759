"""Fine-tunes a model from `self_supervised_small` on a few labelled clips of each class.

python -m mast_jax.main --config self_supervised_finetune --workdir DIR \
    --config.init_from=PRETRAINED --config.data.path=FOLDER

Such a model has more left to learn than one that was trained on labels, so the rate is that of
training from scratch. Its scores are in docs/results.md.
"""

from ml_collections import ConfigDict

from mast_jax.config import preset
from mast_jax.settings import REQUIRED

KEPT = ("frontend.level", "frontend.clip_seconds")


def get_config() -> ConfigDict:
    config = preset("esc50_small")
    config.init_from = REQUIRED
    config.loss.label_smoothing = 0.1
    config.augment.update(frequency_shift=3.0, tilt_db=8.0)
    config.optimizer.update(fit_classifier=True, layer_decay=0.9, warmup=0.1)
    config.train.steps = 500
    return config

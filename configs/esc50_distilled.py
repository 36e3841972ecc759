"""`esc50_small`, taught live by a published model that was fine-tuned on the same folds.

python -m mast_jax.main --config finetune --workdir TEACHER \
    --config.init_from=mn04_as.pt --config.data.path=ESC-50
python -m mast_jax.main --config esc50_distilled --workdir DIR \
    --config.distill.teacher=TEACHER --config.data.path=ESC-50

Both runs leave fold 5 for the test. Its time and score are in docs/results.md.
"""

from ml_collections import ConfigDict

from mast_jax.config import preset
from mast_jax.settings import REQUIRED

KEPT = ("frontend.level",)


def get_config() -> ConfigDict:
    config = preset("esc50_small")
    config.distill.update(teacher=REQUIRED, weight=0.9, temperature=2.0, embedding_weight=10.0)
    config.augment.mixup = 1.0
    config.train.steps = 6000
    return config

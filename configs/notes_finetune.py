"""Fine-tunes the bundled note model on recordings whose notes are annotated.

python -m mast_jax.main --config notes_finetune --workdir DIR --config.data.path=RECORDINGS

It learns the annotators' habits too, such as where a note begins. Its time and scores are in
docs/results.md.
"""

from ml_collections import ConfigDict

from mast_jax.config import preset

KEPT = ("model.threshold", "model.sustain")


def get_config() -> ConfigDict:
    config = preset("notes")
    config.init_from = "builtin:notes"
    config.model.update(threshold=0.4, sustain=0.5)
    config.optimizer.update(learning_rate=1.5e-3, warmup=0.05, average=0.2)
    config.train.update(steps=150, eval_every=50)
    return config

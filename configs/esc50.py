"""The paper's ESC-50 recipe: the 36M model for 30 epochs, on a GPU.

mast-jax crossval --config esc50 --workdir DIR --config.data.path=ESC-50

Starts from timm/mvitv2_small.fb_in1k, fetched from the Hugging Face Hub on first use. The paper
reports 92.0% over five folds, and 96.1% from an AudioSet model; this preset has not been run to
the end. It sets no validation clips aside, so the last weights are kept.
"""

from ml_collections import ConfigDict

from mast_jax.config import defaults


def get_config() -> ConfigDict:
    config = defaults("base")
    config.init_from = "timm/mvitv2_small.fb_in1k"
    config.data.update(test_fold=5, validation_fraction=0.0)
    config.frontend.update(clip_seconds=5.0, scaling="range")
    config.optimizer.update(learning_rate=1e-4, schedule="paper")
    config.train.update(steps=1500, batch_size=32)
    return config

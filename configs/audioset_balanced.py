"""The 36M model on AudioSet's balanced subset alone: 25 epochs of 22,000 clips, on one GPU.

python -m mast_jax.main --config audioset_balanced --workdir DIR --config.data.path=PREPARED

Starts from timm/mvitv2_small.fb_in1k, fetched from the Hugging Face Hub on first use. This preset
has not been run on AudioSet.
"""

from ml_collections import ConfigDict

from mast_jax.config import preset


def get_config() -> ConfigDict:
    config = preset("audioset")
    config.data.update(subset="balanced", balanced=False, validation_fraction=0.05)
    config.train.update(steps=16_000, batch_size=32, eval_every=1000)
    return config

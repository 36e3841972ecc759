"""Pretrains the small MAST on any audio, without labels, on a laptop.

python -m mast_jax.main --config self_supervised_small --workdir DIR --config.data.path=RECORDINGS

Its time and what it gains are in docs/results.md.
"""

from ml_collections import ConfigDict

from mast_jax.config import preset


def get_config() -> ConfigDict:
    config = preset("esc50_small", {"task": "self_supervised"})
    config.data.validation_fraction = 0.1
    config.frontend.clip_seconds = 5.12
    config.model.drop_path = 0.0
    config.train.update(steps=5000, eval_every=500)
    return config

"""Pretrains the 36M MAST without labels, on 20 million clips of AudioSet or any other audio.

python -m mast_jax.main --config self_supervised:32 --workdir DIR --config.data.path=PREPARED

The number after the colon is the device count (default 8), and each device takes 16 clips. It has
the `audioset` preset's front end, so the same prepared data serves both. It compiles for 32 H100s,
but has not been run at that scale, and its rates are not tuned for it.
"""

from ml_collections import ConfigDict

from mast_jax.config import preset


def get_config(devices: str = "") -> ConfigDict:
    config = preset(f"audioset:{devices}", {"task": "self_supervised"})
    config.init_from = ""
    config.data.balanced = False
    config.frontend.scaling = "standard"
    config.model.drop_path = 0.0
    config.loss.head_width = 2048
    config.teacher.decay = 0.996
    config.optimizer.update(schedule="cosine", average=0.0)
    config.optimizer.learning_rate *= 2.5
    return config

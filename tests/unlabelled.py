"""`micro.py` without labels. Its clips have four spans of time, of which the student hears two."""

from pathlib import Path

from mast_jax.config import preset


def get_config():
    config = preset(str(Path(__file__).with_name("micro.py")), {"task": "self_supervised"})
    config.frontend.hop = 32
    config.model.update(depths=(1, 1, 1, 1), drop_path=0.0)
    config.loss.head_width = 32
    config.train.update(steps=40, eval_every=20, checkpoint_every=20)
    return config

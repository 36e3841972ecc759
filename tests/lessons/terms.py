"""A model whose labels are hard to show as text, and terms analysed with it."""

import numpy as np
from helpers import make_spec, with_random_weights

from mast_jax.checkpoints.folder import write_folder

NAME = "=a <i>\"b\" & 'c' #1?%20"
LABELS = ("=1+1", '<img src=x onerror="document.title=1">', "interaction")


def write_model(path, labels=LABELS):
    small = {"model__classifier": "dnn", "model__width": 8, "model__smoothing": 0}
    spec = make_spec("classroom_bigru", labels, frontend__features=("mel",), **small)[1]
    model = with_random_weights(spec)
    model.weights["params.head.output.bias"][0] = 2
    write_folder(path, model)
    return path


def timeline(*stretches):
    ends = np.cumsum([0] + [seconds for _, seconds in stretches]).tolist()
    return [
        {"start": ends[i], "end": ends[i + 1], "label": x} for i, (x, _) in enumerate(stretches)
    ]

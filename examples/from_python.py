"""Trains from Python with the focal loss, and scores arrays of different lengths in one call.

python from_python.py runs/python
"""

import sys

import numpy as np

import mast_jax

if __name__ == "__main__":
    overrides = {"loss.name": "focal", "train.steps": 200}
    model = mast_jax.train("quickstart", sys.argv[1], overrides)

    rate = 16_000
    times = np.arange(rate) / rate
    chirp = 0.5 * np.sin(2 * np.pi * (300 + 1000 * times) * times)
    hiss = np.random.default_rng(0).normal(0, 0.1, 3 * rate)
    for result in model.predict_batch([chirp, hiss], sample_rate=rate):
        label, score = next(iter(result["scores"].items()))
        print(f"{label}: {score:.0%}")

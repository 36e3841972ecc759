"""The bundled note model: each sung or played note's onset, end and exact pitch.

mast-jax simulate singing SPEECH TAKES --notes NOTES --count 3000
python -m mast_jax.main --config notes --workdir DIR --config.data.path=TAKES

The bundled weights ran it twice over. Their model card has those commands and the data, and
docs/results.md the scores.
"""

from ml_collections import ConfigDict

from mast_jax.config import build


def get_config() -> ConfigDict:
    config = build({"task": "transcription"})
    config.optimizer.update(name="muon", learning_rate=4e-3, warmup=0.02)
    config.train.update(steps=5000, batch_size=8, log_every=100, eval_every=5000)
    return config

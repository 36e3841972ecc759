"""What pretraining without labels gains on ESC-50, when only five clips of each class have any.

    python benchmarks/pretraining.py ESC-50 MODEL [--fold 5] [--seeds 3] [--only PATTERN]

The folds before `--fold` give the labelled clips, and that fold is scored. MODEL must not have
been trained on it. Arguments that begin with `--config.` change every run.
"""

import argparse
import csv
import re
import tempfile
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mast_jax
from mast_jax import config, runtime
from mast_jax.checkpoints.folder import SavedModel
from mast_jax.inference.model import Model
from mast_jax.tasks import build_task
from mast_jax.training.run import train

SHOTS = 5
RECIPES = {
    "From scratch": ("esc50_small", {"train.steps": 1000}),
    "Fine-tuned": ("self_supervised_finetune", {}),
}


def drawn(labels: np.ndarray, allowed: np.ndarray, seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    each = (np.flatnonzero(allowed & (labels == name)) for name in np.unique(labels))
    return np.concatenate([rng.choice(rows, SHOTS, replace=False) for rows in each])


def untrained(model: Model) -> Model:
    """The same network with random weights. It keeps the front end's scaling."""
    spec, weights = model.saved.spec, model.saved.weights
    scaling = {name: x for name, x in weights.items() if name.startswith("constants.")}
    return Model(SavedModel(spec, build_task(spec).initial_weights(0) | scaling))


def probed(x: np.ndarray, labels: np.ndarray, rows: np.ndarray, scored: np.ndarray) -> float:
    probe = make_pipeline(StandardScaler(), LogisticRegression(alpha=3.0, max_iter=500))
    return probe.fit(x[rows], labels[rows]).score(x[scored], labels[scored])


def show(name: str, scores: list[float]) -> None:
    each = ", ".join(f"{100 * score:.1f}" for score in scores)
    print(f"| {name} | {each} | {100 * np.mean(scores):.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("model")
    parser.add_argument("--fold", type=int, default=5)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", default="")
    options, changes = parser.parse_known_args()
    runtime.configure_process()
    with open(options.data / "meta" / "esc50.csv") as file:
        table = [row for row in csv.DictReader(file) if int(row["fold"]) <= options.fold]
    paths = np.array([str(options.data.absolute() / "audio" / row["filename"]) for row in table])
    labels = np.array([row["category"] for row in table])
    scored = np.array([int(row["fold"]) == options.fold for row in table])
    draws = [drawn(labels, ~scored, seed) for seed in range(options.seeds)]
    print("| Accuracy in % | Seeds | Mean |\n|---|--:|--:|")

    model = mast_jax.load(options.model)
    for name, make in ("Pretrained", lambda: model), ("Untrained", lambda: untrained(model)):
        if re.search(options.only, title := f"{name}, linear probe"):
            x = np.stack([found["embedding"] for found in make().embed_batch(paths.tolist())])
            show(title, [probed(x, labels, rows, scored) for rows in draws])
            show(f"{title} on every label", [probed(x, labels, ~scored, scored)])

    def accuracy(name: str, seed: int, folder: Path) -> float:
        with open(folder / "clips.csv", "w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["path", "label", "split"])
            for split, rows in ("train", draws[seed]), ("test", np.flatnonzero(scored)):
                writer.writerows((paths[row], labels[row], split) for row in rows)
        preset, own = RECIPES[name]
        own = own | {"data.path": folder / "clips.csv", "data.validation_fraction": 0, "seed": seed}
        own |= {"init_from": options.model} if name == "Fine-tuned" else {}
        request = config.Request.parse(preset).override(own)
        request = request.override(config.parse_overrides(request.base, changes))
        return train(request, folder / "run")["accuracy"]

    for name in filter(lambda name: re.search(options.only, name), RECIPES):
        scores = []
        for seed in range(options.seeds):
            with tempfile.TemporaryDirectory() as scratch:
                scores.append(accuracy(name, seed, Path(scratch)))
        show(name, scores)


if __name__ == "__main__":
    main()

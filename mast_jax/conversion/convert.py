"""Converting a checkpoint. An export is published only after it has agreed with JAX."""

import os

import numpy as np
from etils import epath

from mast_input import audio, files
from mast_input.errors import InputError
from mast_input.sources import synthetic
from mast_jax import runtime
from mast_jax.checkpoints import folder, workdir
from mast_jax.checkpoints.folder import SavedModel
from mast_jax.conversion import exporters
from mast_jax.conversion.importing import import_model
from mast_jax.models.base import Compute, nested
from mast_jax.tasks import build_task
from mast_jax.tasks.base import Task

TOLERANCE, INT8_TOLERANCE = 1e-3, 0.1


def _probes(task: Task) -> np.ndarray:
    """A tone and knocks over faint noise, and a short hiss followed by digital silence."""
    sounds = (synthetic.synthesise(kind, 0) for kind in ("chirp", "knocks", "hiss"))
    probes = np.stack(
        [
            np.resize(audio.resample(s, synthetic.RATE, task.rate), task.input_shape[0])
            for s in sounds
        ]
    )
    probes = np.stack([probes, np.roll(probes, 9, 1) / 2], -1) if task.stereo else probes
    probes += np.random.default_rng(0).normal(0, 1e-3, probes.shape).astype(np.float32)
    probes[-1, task.window // 2 :] = 0
    return probes


def _difference(run: exporters.Run, model: SavedModel, task: Task, rounded: bool) -> float:
    """The largest difference; for a `rounded` export, the largest in proportion to its output."""
    probes = _probes(task)
    expected = runtime.jit(task.forward)(nested(model.weights), probes)
    expected = expected if model.spec.bare else task.exported(expected)
    found = [run(probes[:1]), run(probes[1:])]  # Two batch sizes.
    errors = []
    for name, value in expected.items():
        gap = np.concatenate([part[name] for part in found]) - value
        if not rounded:
            errors.append(np.abs(gap).max())
        elif name != "scores":  # Near a tie, any rounding moves these.
            errors.append(np.linalg.norm(gap) / np.linalg.norm(value))
    return float(np.max(errors))


def _check_target(source: str, out: epath.Path, overwrite: bool) -> None:
    places = (source, os.path.join(source, workdir.MODEL))
    if os.path.realpath(out) in (os.path.realpath(os.path.expanduser(x)) for x in places):
        raise InputError(f"{out}: holds the model that is being converted; choose another place")
    if out.exists() and not out.is_dir():
        raise InputError(f"{out}: is a file, and convert writes a folder")
    if (out / workdir.RUN).exists():
        raise InputError(f"{out}: is a work folder; choose another place")
    if out.exists() and any(out.iterdir()) and not overwrite:
        raise InputError(f"{out}: already exists; give --overwrite to replace it")


def convert(source: str, path: str, to: str = "mast", overwrite: bool = False) -> float:
    """Returns the largest difference between the export's outputs and JAX's."""
    out = files.locate(path)
    _check_target(source, out, overwrite)
    model = import_model(source)
    if to not in ("mast", "torch") and model.spec.bare:
        raise InputError(f"{source}: is a backbone without labels; fine-tune it first")
    rounded = to == "onnx-int8"
    tolerance = INT8_TOLERANCE if rounded else TOLERANCE
    with files.writing_folder(out, folder.CONFIG) as draft:
        if to == "mast":
            folder.fill_folder(draft, model)
            again = folder.read_folder(draft).weights
            difference = max(float(np.abs(again[k] - v).max()) for k, v in model.weights.items())
        else:
            task = build_task(model.spec, Compute("float32"))
            exporters.write_description(draft, model, task, to)
            difference = _difference(
                exporters.WRITERS[to](draft, model, task), model, task, rounded
            )
        if not difference <= tolerance:
            raise ArithmeticError(
                f"{source}: the {to} export differs from JAX by {difference:.2g}, more than"
                f" {tolerance:g}; nothing was written"
            )
    return difference

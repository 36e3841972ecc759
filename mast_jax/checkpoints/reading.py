"""Opening a model from wherever it is stored."""

from pathlib import Path

from etils import epath

from mast_input import files
from mast_input.errors import InputError
from mast_jax.checkpoints import folder, hub, workdir
from mast_jax.checkpoints.folder import SavedModel
from mast_jax.tasks.base import of_model

_BUNDLED = {
    f"builtin:{name}": Path(__file__).parent.parent / "bundled" / name
    for name in ("lesson", "notes", "voices")
}


def read_checkpoint(path: epath.Path) -> SavedModel:
    from mast_jax.checkpoints import (
        store,
    )  # Orbax is slow to import, and prediction seldom needs it.

    description = store.read_about(path)["model"]
    spec = folder.parse_spec(description, path)
    return SavedModel(
        spec,
        of_model(store.read_arrays(path, "weights")),
        description["training"],
        folder.read_splits(path.parent.parent),
    )


def find_step(work: epath.Path, step: str) -> epath.Path:
    """A checkpoint of a work folder: a number, `last`, or `best` on validation data."""
    from mast_jax.checkpoints import store

    root = work / workdir.CHECKPOINTS
    if not (steps := store.finished_steps(root)):
        raise InputError(f"{work}: has no checkpoint")
    if step == "best":
        step = str(next(iter(store.read_about(root / str(steps[-1]))["keep"]), "last"))
    if step != "last" and not (step.isdecimal() and int(step) in steps):
        raise InputError(f"{work}: has no checkpoint {step}; it has {', '.join(map(str, steps))}")
    return root / str(steps[-1] if step == "last" else int(step))


def locate_source(source: str, weights: bool = True) -> epath.Path:
    """Without `weights`, a model on the Hub may come with its settings alone."""
    if source in _BUNDLED:
        return files.locate(_BUNDLED[source])
    name = hub.repository(source)
    path = files.locate(hub.fetch(name, weights) if name else source)
    if not path.exists():
        raise InputError(f"{source}: no such file or folder (a Hub model is hf://owner/name)")
    return path


def read_model(path: epath.Path) -> SavedModel:
    """A model folder, a checkpoint, or a work folder's model or, before that, best checkpoint."""
    for candidate in (path, path / workdir.MODEL):
        if (candidate / folder.CONFIG).exists():
            return folder.read_folder(candidate)
    if (path / workdir.RUN).exists():
        return read_checkpoint(find_step(path, "best"))
    if (path / "about").exists():
        return read_checkpoint(path)
    raise InputError(f"{path}: is not a model folder, a work folder or a checkpoint")

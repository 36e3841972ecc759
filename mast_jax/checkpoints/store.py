"""A run's checkpoints. This is the only module that touches Orbax.

A checkpoint holds `weights` (what a model folder would), `training` (the rest of the state) and
`about` (JSON). Each is a flat dictionary, so that no library's classes are part of the format.
"""

from collections.abc import Collection, Mapping
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from mast_input import files
from mast_input.errors import InputError, first_line

FORMAT_VERSION = 1
_COMMITTED = "commit_success.txt"


class DamagedCheckpointError(InputError):
    """The checkpoint's files are missing, cut short or corrupt."""


def finished_steps(folder: epath.Path) -> list[int]:
    def is_whole(path: epath.Path) -> bool:
        # A local checkpoint gets its name when whole. A bucket cannot rename, and marks it instead.
        return (path / _COMMITTED).exists() if files.is_remote(path) else path.is_dir()

    paths = folder.iterdir() if folder.exists() else ()
    return sorted(int(path.name) for path in paths if path.name.isdecimal() and is_whole(path))


def read_about(path: epath.Path) -> dict[str, Any]:
    try:
        about = files.read_json(path / "about" / "metadata")
    except InputError as error:
        raise DamagedCheckpointError(str(error)) from None
    files.check_version(about, FORMAT_VERSION, path)
    return about


def read_arrays(path: epath.Path, item: str) -> dict[str, np.ndarray]:
    """Reads whole arrays into this host's memory, however they were sharded when saved."""
    handler = ocp.PyTreeCheckpointHandler()
    try:
        names = handler.metadata(path / item).tree
        whole = dict.fromkeys(names, ocp.RestoreArgs(restore_type=np.ndarray))
        return dict(handler.restore(path / item, args=ocp.args.PyTreeRestore(restore_args=whole)))
    except Exception as error:  # Orbax and TensorStore raise many kinds, down to bare Exception.
        cause = first_line(error.__cause__ or error)[:200]
        raise DamagedCheckpointError(f"{path}: the checkpoint cannot be read ({cause})") from None


class Store:
    """Saves in the background. Every host calls each method, and the first one tidies."""

    def __init__(self, folder: epath.Path, keep: int) -> None:
        self.folder, self._keep = folder, keep
        self._checkpointer = ocp.AsyncCheckpointer(ocp.CompositeCheckpointHandler())
        self._saving: int | None = None

    def path(self, step: int) -> epath.Path:
        return self.folder / str(step)

    def tidy(self, latest: int) -> None:
        """Removes unfinished saves, and sets aside the unreadable checkpoints after `latest`."""
        if jax.process_index() or not self.folder.exists():
            return
        finished = finished_steps(self.folder)
        for path in list(self.folder.iterdir()):
            if path.name.isdecimal() and int(path.name) in finished:
                if int(path.name) > latest:
                    aside = self.folder / f"{path.name}.damaged"
                    aside.rmtree(missing_ok=True)
                    path.rename(aside)
            elif path.name.isdecimal() or path.name.endswith(".pruned") or "-tmp" in path.name:
                path.rmtree()

    def save(
        self,
        step: int,
        weights: Mapping[str, jax.Array],
        training: Mapping[str, jax.Array],
        about: Mapping[str, Any],
    ) -> None:
        """Returns once the arrays have left the devices. `about["keep"]` lists steps to keep."""
        self.wait()
        items = ocp.args.Composite(
            weights=ocp.args.PyTreeSave(dict(weights)),
            training=ocp.args.PyTreeSave(dict(training)),
            about=ocp.args.JsonSave({"format_version": FORMAT_VERSION, **about}),
        )
        self._saving = step
        self._guarded(lambda: self._checkpointer.save(self.path(step), args=items))

    def check(self) -> None:
        self._guarded(self._checkpointer.check_for_errors)

    def wait(self) -> None:
        """Waits for the save in progress. Only after that is anything older removed."""
        self._guarded(self._checkpointer.wait_until_finished)
        if self._saving is not None and not jax.process_index():
            self._prune()
        self._saving = None

    def _guarded(self, action: Any) -> None:
        try:
            action()
        except Exception as error:
            step, self._saving = self._saving, None  # Nothing may be pruned on its account.
            cause = first_line(error)[:200]
            raise OSError(f"{self.folder}: saving step {step} failed ({cause})") from error

    def _prune(self) -> None:
        steps = finished_steps(self.folder)
        kept: set[int] = set(steps[-self._keep :])
        for step in sorted(kept):
            kept.update(self._wanted_by(step))
        for step in set(steps) - kept:
            path = self.path(step)
            # First make it stop looking whole, in case the removal is interrupted.
            if files.is_remote(path):
                (path / _COMMITTED).unlink()
            else:
                path = path.rename(self.folder / f"{step}.pruned")
            path.rmtree()

    def _wanted_by(self, step: int) -> Collection[int]:
        try:
            return list(read_about(self.path(step))["keep"])
        except DamagedCheckpointError:
            return ()

"""Audio models in JAX. `load` opens a trained one."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from mast_input.errors import InputError

if TYPE_CHECKING:
    from mast_jax.inference.model import Model

__all__ = ["InputError", "load"]


def load(model: str | os.PathLike[str]) -> Model:
    """Opens a model folder, a work folder, one of its checkpoints, or `hf://owner/name`."""
    from mast_jax.inference.model import Model  # Importing the package must not import JAX.

    return Model.open(os.fspath(model))

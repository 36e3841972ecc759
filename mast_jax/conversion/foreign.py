"""Checkpoints that other libraries saved, as architectures read them."""

import dataclasses
import functools
from typing import Any

from etils import epath

from mast_input import files
from mast_input.errors import InputError, first_line
from mast_jax.checkpoints import folder, hub, reading, workdir
from mast_jax.models.base import Weights


def _read_pickle(path: epath.Path) -> Weights:
    try:
        import torch
    except ImportError:
        raise InputError(f"{path}: needs mast-jax's torch extra, or a safetensors copy") from None
    try:
        with path.open("rb") as file:
            content: Any = torch.load(file, "cpu", weights_only=True)
        for key in ("state_dict_ema", "state_dict", "model"):
            content = content.get(key) or content
        return {name: tensor.detach().float().numpy() for name, tensor in content.items()}
    except Exception as error:  # torch.load raises whatever its unpickler meets.
        cause = first_line(error).partition(". ")[0]
        raise InputError(f"{path}: is not a PyTorch file of plain weights ({cause})") from None


@dataclasses.dataclass
class Checkpoint:
    """A file of weights, or a folder as the Hugging Face Hub has them.

    Of a model on the Hub, only the settings are fetched until its weights are asked for.
    """

    name: str
    path: epath.Path

    @classmethod
    def open(cls, source: str) -> "Checkpoint":
        """A finished run's work folder stands for its model."""
        path = reading.locate_source(source, weights=False)
        return cls(source, path / workdir.MODEL if (path / workdir.RUN).exists() else path)

    def json(self, name: str) -> dict[str, Any]:
        path = self.path / name
        return files.read_json(path) if self.path.is_dir() and path.exists() else {}

    @functools.cached_property
    def config(self) -> dict[str, Any]:
        return self.json(folder.CONFIG)

    def whole(self) -> epath.Path:
        """`path`, with the weights in it."""
        return reading.locate_source(self.name) if hub.repository(self.name) else self.path

    def _files(self) -> list[epath.Path]:
        if not (path := self.whole()).is_dir():
            return [path]
        if not (found := hub.weight_files(path)):
            raise InputError(f"{self.name}: has no {folder.WEIGHTS}")
        return found

    def _read(self, part: str) -> Weights:
        raw: Weights = {}
        for path in self._files():
            safe = path.suffix.lower() == ".safetensors"
            raw |= folder.read_tensors(path, part) if safe else _read_pickle(path)
        return {name.removeprefix("module."): w for name, w in raw.items() if part in name}

    @functools.cached_property
    def _everything(self) -> Weights:
        return self._read("")

    def tensors(self, part: str = "") -> Weights:
        return self._read(part) if part else dict(self._everything)

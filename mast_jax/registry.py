"""Finding architectures and tasks by name. A name is only ever looked up, and never imported."""

import functools
import importlib
import logging
import re
from collections.abc import Callable, Mapping
from typing import Any

from mast_input.errors import InputError, first_line
from mast_jax.settings import Settings

log = logging.getLogger(__name__)
ENTRY_POINTS = "mast_jax.plugins"


class ModelOptions:
    """What configs need to know of an architecture."""

    settings: tuple[type[Settings], ...] = ()
    task = "tagging"  # The task whose inputs and outputs it has. Tasks like that one take it too.
    sizes: Mapping[str, Mapping[str, Any]] = {}  # What each value of `model.size` sets.
    variants: Mapping[str, Mapping[str, Any]] = {}  # The members of a stack of one config.


class TaskOptions:
    """What configs need to know of a task."""

    settings: tuple[type[Settings], ...] = ()
    model = ""  # The default architecture. Without one, the task cannot be trained by itself.
    timed = False  # It takes whole recordings with labels in time, and not clips.
    overlapping = False  # Several of those labels may hold at once.
    needs_labels = True  # Without, any audio is its data, and its models have no classes.
    pitched = False  # Each label is a note's pitch, and not a class.


@functools.cache
def _load_plugins() -> None:
    """All of them, so that the name that was asked for decides nothing."""
    from importlib.metadata import entry_points

    for point in entry_points(group=ENTRY_POINTS):
        try:
            point.load()
        except Exception as error:  # One broken package must not hide the others.
            log.warning(f"The plugin {point.value} cannot be imported: {first_line(error)}")


class Registry[Options: (ModelOptions, TaskOptions)]:
    """A built-in package has `settings.Options`, so that reading a config imports no JAX."""

    def __init__(self, key: str, kind: str, base: type[Options], packages: dict[str, str]) -> None:
        self._key, self._kind, self.packages = key, kind, packages
        self._base: type[Options] = base
        self._classes: dict[str, Any] = {}

    def register[Registered: type](self, name: str) -> Callable[[Registered], Registered]:
        """A class decorator. A later class of the name wins, as when a file is run again."""
        if not (isinstance(name, str) and re.fullmatch(r"[\w.-]+", name)):
            raise InputError(f"{self._key}: register it under a plain name, got {name!r}")

        def add(cls: Registered) -> Registered:
            if not issubclass(cls, self._base):
                raise InputError(f"{name}: must be a subclass of {self._kind.title()}")
            if name in self.packages and not cls.__module__.startswith(self.packages[name]):
                raise InputError(f"{name}: is a built-in {self._kind}; choose another name")
            self._classes[name] = cls
            return cls

        return add

    def names(self) -> list[str]:
        _load_plugins()
        return list(self.packages | self._classes)

    def options(self, name: object) -> type[Options]:
        if isinstance(name, str) and name in self.packages:
            return importlib.import_module(f"{self.packages[name]}.settings").Options
        if not isinstance(name, str) or (name not in self._classes and name not in self.names()):
            raise InputError(
                f"{self._key}: no {self._kind} is registered as {name!r}; there are"
                f" {', '.join(self.names())}. For one of your own, import its code first (in a"
                f" command, --import FILE.py), or install a package with a {ENTRY_POINTS} entry"
                " point"
            )
        return self._classes[name]

    def load(self, name: str) -> Any:
        self.options(name)
        if name in self.packages:
            importlib.import_module(f"{self.packages[name]}.{self._kind}")
        return self._classes[name]


MODELS = Registry(
    "model.name",
    "architecture",
    ModelOptions,
    {
        "mast": "mast_jax.models.mast",
        "mobilenet": "mast_jax.models.mobilenet",
        "ast": "mast_jax.models.ast",
        "framewise": "mast_jax.models.framewise",
        "target_speaker": "mast_jax.models.target_speaker",
        "yolo": "mast_jax.models.detector",
        "note_yolo": "mast_jax.models.detector.notes",
    },
)
TASKS = Registry(
    "task",
    "task",
    TaskOptions,
    {
        name: f"mast_jax.tasks.{name}"
        for name in (
            "tagging",
            "framewise",
            "verification",
            "detection",
            "transcription",
            "self_supervised",
            "stack",
        )
    },
)
DEFAULT_TASK = "tagging"

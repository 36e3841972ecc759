"""The target-speaker model, as the task sees it. It hears a recording twice."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from ml_collections import ConfigDict

from mast_input.annotations.schemes import MULTIPLE, NO_VOICE, SINGLE, TEACHER
from mast_input.audio.chunks import Spool
from mast_input.errors import InputError
from mast_jax.config import flatten, schema
from mast_jax.models.base import Compute, Foreign, Tree, Weights
from mast_jax.models.framewise.architecture import FrameNetwork
from mast_jax.models.staged import Span
from mast_jax.models.target_speaker import target
from mast_jax.models.target_speaker.network import Listener, Windowing
from mast_jax.models.target_speaker.settings import Encoders, Frontend, Options
from mast_jax.models.target_speaker.target import Heard
from mast_jax.registry import MODELS

_VOICES = [MULTIPLE, NO_VOICE, SINGLE]
_WINDOWS_AT_ONCE = 4
_FEWEST_NAMED = 4.0  # Seconds.


def _part(name: str, pairs: Sequence[str], classes: int, compute: Compute) -> FrameNetwork:
    """One of the front end's models, from its settings as `key=value`.

    A config has none until its encoders are read, and then any model that fits stands in.
    """
    try:
        values = {key: json.loads(text) for key, text in (pair.split("=", 1) for pair in pairs)}
        unread = {"frontend.features": ("mel",), "model.embedding": int(not classes)}
        values = schema.saved(unread | values | {"task": "framewise", "model.name": "framewise"})
        network = FrameNetwork(values, classes, compute)
    except ValueError as error:
        raise InputError(f"frontend.{name}: {error}") from None
    if network.frontend.features != ("mel",) or network.state_shape:
        raise InputError(f"encoders.{name}: must hear `mel` alone, and be no one-way GRU")
    if not classes and not network.head.embedding:
        raise InputError(f"encoders.{name}: must be a model with a model.embedding")
    return network


@MODELS.register("target_speaker")
class TargetSpeaker(Options, FrameNetwork):
    frontend: Any
    takes_enrolment = True

    def setup(self) -> None:
        super().setup()
        self.chunk = _WINDOWS_AT_ONCE * self.frontend.windowings[0].frames * self.frame_hop

    def _frontend(self) -> Any:
        options = Frontend.of(self.values)
        voices = _part("voices", options.voices, len(_VOICES), self.compute)
        speaker = _part("speaker", options.speaker, 0, self.compute)
        if voices.frame_hop != speaker.frame_hop:
            raise InputError("encoders.speaker: must have the frontend.hop of encoders.voices")
        self._cuts = np.cumsum([speaker.head.embedding, speaker.head.embedding, target.BANDS])
        first, second = (Windowing(x.frames, x.context) for x in (voices, speaker))
        return Listener(voices.module, speaker.module, (first, second), options.same_voice)

    def features(self, variables: Tree, padded: Array, peak: Array) -> Array:
        own = {kind: tree["frontend"] for kind, tree in variables.items() if "frontend" in tree}
        return jnp.concatenate(self.frontend.apply(own, padded, peak, method="hear"), -1)

    def in_context(
        self, features: Iterable[np.ndarray], enrolment: Span | None
    ) -> Iterator[np.ndarray]:
        """The embeddings wait in a nameless file, and none is among the features that it gives."""
        frames, rows, first = Spool(features), [], 0
        needed = self._cuts[-1] + target.SINGLE + 1
        for piece in frames:
            rows.append(piece[-first % target.EVERY :: target.EVERY, :needed].copy())
            first += len(piece)
        named = None
        if enrolment:
            step = target.EVERY * self.frame_hop / self.rate
            times = np.arange(sum(map(len, rows))) * step
            away = np.maximum(np.abs(times - np.mean(enrolment)) - np.ptp(enrolment) / 2, 0)
            named = away == away.min()
        sampled = Heard(*np.split(np.concatenate(rows), self._cuts, 1))
        voice = target.find(sampled, self.frontend.same_voice, named)
        return (target.compare(Heard(*np.split(x, self._cuts, 1)), voice) for x in frames)

    def enrolment(self, events: np.ndarray, labels: Sequence[str]) -> Span | None:
        """The teacher's longest turn, or as little of it as a user might name in a short scene."""
        turns = events[[labels[int(kind)].casefold() == TEACHER for kind in events[:, 2]], :2]
        if not len(turns):
            return None
        start, end = turns[np.diff(turns).argmax()].tolist()
        return Span(start, min(end, start + max(float(np.diff(turns).sum()) / 10, _FEWEST_NAMED)))

    @classmethod
    def import_parts(
        cls, config: ConfigDict, open_foreign: Callable[[str], Foreign]
    ) -> tuple[dict[str, Any], dict[str, Weights]]:
        settings, parts = dict[str, Any](), {}
        for name, path in vars(Encoders.of(config)).items():
            source = open_foreign(path) if path else None
            about = flatten(source.config) if source else {}
            if not source or "frontend.features" not in about:
                raise InputError(f"encoders.{name}: give the folder of a framewise model")
            if name == "voices" and list(about["labels"]) != _VOICES:
                raise InputError(f"{path}: must have the labels {', '.join(_VOICES)}")
            own = {x: about[x] for x in schema.declared(FrameNetwork) if x in about}
            settings[f"frontend.{name}"] = tuple(f"{k}={json.dumps(v)}" for k, v in own.items())
            unused = ("constants.class_weights", *["params.head.output."] * (name == "speaker"))
            parts[f"encoders.{name}"] = {
                key.replace(".", f".frontend.{name}.", 1): tensor.astype(np.float32)
                for key, tensor in source.tensors().items()
                if not key.startswith(unused)
            }
        return settings, parts

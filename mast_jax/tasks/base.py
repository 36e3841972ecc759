"""What the trainer, the evaluator and the exporters need from a task."""

import abc
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from ml_collections import ConfigDict

from mast_input.catalog import Catalog
from mast_input.loading.dataset import Dataset
from mast_input.loading.splits import Splits
from mast_jax import runtime
from mast_jax.config import flatten
from mast_jax.features.stored_mels import needs_waveform
from mast_jax.models.base import Architecture, Compute, Spec, Tree, Weights, flat
from mast_jax.registry import MODELS, TaskOptions

Examples = Callable[[int, list[int]], dict[str, np.ndarray]]
Batch = Mapping[str, Array]


def match_labels(names: Sequence[str], labels: Sequence[str]) -> np.ndarray:
    """Each name's index in `labels`, whatever its letter case, or -1."""
    index = {label.casefold(): i for i, label in enumerate(labels)}
    return np.array([index.get(name.casefold(), -1) for name in names], int)


def of_model(weights: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out a task's own weights, such as `params.task.projection`, which only train."""
    return {name: w for name, w in weights.items() if name.split(".")[1:2] != ["task"]}


class Run(NamedTuple):
    """What a task is given when it trains."""

    config: ConfigDict
    open_model: Callable[[str], tuple[Spec, Weights]] | None = None  # Takes what `init_from` does.


class Step(NamedTuple):
    """What a loss sees besides the weights and the batch."""

    number: Any  # From 0.
    key: Array  # Depends on the seed and the step alone.
    state: Any = None  # From `Task.initial_state`, and then from `Task.next_state`.
    frozen: Any = None  # From `Task.frozen_state`.


class Loss(NamedTuple):
    value: Array
    metrics: Mapping[str, Array] = {}  # Scalars, which are logged under these names.
    updates: Mapping[str, Any] = {}  # Collections that the pass changed, such as `batch_stats`.


class Windows(NamedTuple):
    """A model's outputs for the windows of one recording."""

    starts: np.ndarray
    energies: np.ndarray
    samples: int
    outputs: dict[str, np.ndarray]


class Clips(NamedTuple):
    """Arrays of (clips, labels)."""

    scores: np.ndarray
    truth: np.ndarray
    chosen: np.ndarray
    names: Sequence[str] = ()


class Report(NamedTuple):
    metrics: dict[str, Any]
    per_class: list[dict[str, Any]]
    confusion: np.ndarray | None
    curves: Mapping[str, np.ndarray] = {}  # Each label's points of recall and precision.
    minutes: np.ndarray | None = None  # (recordings, labels, 2): true and predicted.
    clips: Clips | None = None


class Predictor(TaskOptions, abc.ABC):
    """What every saved model has: weights of known shapes, decoding and metrics."""

    rate: int
    window: int  # Samples that the network answers for at once.
    stereo = False  # Waveforms have a last axis of left and right.
    decoded_outputs: tuple[str, ...]  # The outputs that `decode` and `outcome` read.
    segment_keys: tuple[str, ...] = ()
    takes_lengths = False  # `forward` can be told each row's length, and needs no silence added.
    fits_thresholds = False
    subject = "a recording"  # What gets a label, as the model card puts it.

    def __init__(self, spec: Spec, compute: Compute | None = None) -> None:
        self.spec, self.compute = spec, compute or Compute()

    @property
    @abc.abstractmethod
    def shapes(self) -> dict[str, jax.ShapeDtypeStruct]: ...

    @property
    def facts(self) -> dict[str, Any]:
        """For the model card."""
        return dict(self.spec.settings)

    @property
    def data_settings(self) -> dict[str, Any]:
        """The task and saved settings that its data is read with."""
        return self.spec.values

    def check_mels(self, settings: Mapping[str, Any]) -> None:
        """Refuses records of log-mels with these settings, unless it can take them for audio."""
        raise needs_waveform(f"task {self.spec.task}")

    def input_width(self, longest: int) -> int:
        """The samples in a row of a batch whose clips have `longest` at most."""
        return self.window

    @abc.abstractmethod
    def clip_scores(self, windows: Windows) -> np.ndarray:
        """One probability a label for the whole recording."""

    def decode(self, windows: Windows) -> dict[str, Any]:
        """A recording's prediction: `scores`, and perhaps `segments`."""
        scores = self.clip_scores(windows)
        order = np.argsort(-scores, kind="stable")
        labels = map(self.spec.labels.__getitem__, order.tolist())
        return {"scores": dict(zip(labels, scores[order].tolist(), strict=True))}

    def outcome(self, windows: Windows, truth: np.ndarray) -> Any:
        """What `report` needs to know about one recording with these true labels or events."""
        return self.clip_scores(windows), truth

    @abc.abstractmethod
    def report(self, outcomes: Sequence[Any]) -> Report: ...

    def with_thresholds(self, spec: Spec, validation: Report) -> Spec:
        """`spec`, with the thresholds that decide best on the validation data."""
        return spec

    def timeline(self) -> Any:
        """What gives a recording's `segments`: for a task that labels time, the task itself."""
        return self


class Task(Predictor):
    """What an architecture is trained to do: its examples, loss, decoding and metrics."""

    architecture: Architecture
    headline: str  # The metric that a search maximises.
    refitted: tuple[str, ...] = ()  # Weights that fine-tuning fits anew, and does not inherit.
    saved_as = ""  # A task that opens its models, if this one changes nothing but their training.

    def __init__(self, spec: Spec, compute: Compute | None = None, run: Run | None = None) -> None:
        super().__init__(spec, compute)
        self.run, self.values = run, (flatten(run.config) if run else {}) | spec.values
        kind = MODELS.load(spec.settings["model.name"])
        self.architecture = network = kind(self.values, len(spec.labels), self.compute)
        self.module, self.input_shape = network.module, network.input_shape
        self.rate, self.window, self.stereo = network.rate, network.window, network.stereo
        self.timeline_hop, self.label_tensors = network.timeline_hop, network.label_tensors
        self.hop = self.window  # Samples between the windows of a longer recording.
        self.setup()

    def setup(self) -> None:
        """Reads its settings from `values`, which in training has the unsaved ones too."""

    def for_run(self, config: ConfigDict) -> Self:
        """This task, as it trains under `config`."""
        if self.run and self.run.config is config:
            return self
        return type(self)(self.spec, self.compute, Run(config))

    @property
    def saved_spec(self) -> Spec:
        values = self.spec.values | {"task": self.saved_as or self.spec.task}
        return Spec.of(values, self.spec.labels, self.spec.multi_label)

    def forward(self, variables: Tree, waveform: Array) -> dict[str, Array]:
        outputs: Any = self.module.apply(variables, waveform)
        return dict(outputs)

    def draws(self, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
        """The rows of one epoch."""
        return rows

    def init(self, key: Array) -> Tree:
        """Random weights by flat name. Add any of the task's own under `params.task.`."""
        return flat(self.module.init(key, jnp.zeros((1, *self.input_shape))))

    @functools.cached_property
    def shapes(self) -> dict[str, jax.ShapeDtypeStruct]:
        return jax.eval_shape(lambda: self.init(jax.random.key(0)))

    def initial_weights(self, seed: int, unused: Collection[str] = ()) -> Weights:
        """The `unused` ones are zeros, which spares compiling their draws."""

        def drawn(key: Array) -> Tree:
            return {name: x for name, x in self.init(key).items() if name not in unused}

        zeros = {name: np.zeros(self.shapes[name].shape, np.float32) for name in unused}
        # Hundreds of draws compile several times faster with this generator than the default,
        # and in seconds for a CPU, where a GPU's compiler takes minutes.
        with runtime.on_host():
            return zeros | jax.device_get(runtime.jit(drawn)(jax.random.key(seed, impl="rbg")))

    def initial_state(self, variables: Tree) -> Any:
        """A pytree, such as an EMA teacher, that is sharded and checkpointed with the run."""
        return {}

    def frozen_state(self) -> Any:
        """A pytree that never changes, such as teachers' weights. Each start asks for it again."""
        return {}

    def next_state(self, variables: Tree, step: Step) -> Any:
        """Runs inside the step, with the weights that the optimiser has just updated."""
        return step.state

    def fault(self, metrics: Mapping[str, float]) -> str:
        """Why the run must stop, if a logged step's metrics show that it is beyond help."""
        return ""

    def search_space(self) -> list[str]:
        """What `tune` tries by default, as `--search` takes it."""
        return []

    @classmethod
    @abc.abstractmethod
    def is_multi_label(cls, config: ConfigDict, catalog: Catalog) -> bool: ...

    @abc.abstractmethod
    def examples(self, dataset: Dataset, splits: Splits) -> Examples:
        """A picklable function from a row and a seed to one training example."""

    @abc.abstractmethod
    def fit(self, examples: Any, catalog: Catalog, rows: np.ndarray) -> Weights:
        """The weights that come from the training data's statistics, from a bounded sample."""

    def refit(self, weights: Weights, examples: Any, rows: np.ndarray) -> Weights:
        """Those of the `weights` that `init_from` gave which are fitted anew before training."""
        return {}

    @abc.abstractmethod
    def loss(self, variables: Tree, batch: Batch, step: Step) -> Loss:
        """The mean over the global batch. It is traced once, and sharded by the trainer."""

    @abc.abstractmethod
    def exported(self, outputs: dict[str, Array]) -> dict[str, Array]:
        """What a served copy of the model returns."""

    @abc.abstractmethod
    def selection_metric(self, metrics: Mapping[str, Any]) -> list[float]:
        """Orders checkpoints by their validation metrics. More is better; later ones break ties."""

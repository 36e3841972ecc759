import functools

import jax
import numpy as np
import pytest

from mast_input.errors import InputError
from mast_jax import config
from mast_jax.models.base import nested
from mast_jax.tasks import build_task
from mast_jax.tasks.base import Run, Step
from mast_jax.tasks.framewise.task import drift
from mast_jax.training.plan import make_spec


def test_drift_counts_only_where_the_earlier_model_was_right():
    earlier, logits = np.float32([[[20, 0]]]), np.float32([[[0, 0]]])
    right, wrong, unlabelled = (drift(logits, earlier, np.array([[x]])) for x in (0, 1, -1))
    assert right == pytest.approx(4 * np.log(2), abs=0.01) and wrong < 1e-6 and unlabelled == 0


def retaining(labels=("a", "b"), **changes):
    """A task whose `init_from` has the labels a and b, and its weights."""
    small = {"model.stem": 0, "model.classifier": "dnn", "model.width": 4, "init_from": "earlier"}
    spec, rng = make_spec(config.preset("voices", small), ("a", "b")), np.random.default_rng(0)
    weights = {
        k: rng.uniform(0.1, 1, x.shape).astype("f4") for k, x in build_task(spec).shapes.items()
    }
    given = config.preset("voices", small | {"loss.retention": 2.0} | changes)
    return build_task(make_spec(given, labels), run=Run(given, lambda _: (spec, weights))), weights


def test_the_loss_grows_as_a_model_leaves_the_one_that_it_started_from():
    task, weights = retaining()
    features = np.random.default_rng(0).normal(-40, 9, (2, 9, 256)).astype("f4")
    batch = {"features": features, "padding_mask": np.ones((2, 9), bool)}
    batch["labels"] = np.zeros((2, 9 - 2 * task.architecture.training_context), int)
    step, bias = Step(0, jax.random.key(0), frozen=task.frozen_state()), "params.head.output.bias"
    loss = functools.partial(jax.jit(task.loss), batch=batch, step=step)
    same, moved = (
        loss(nested(weights | {bias: np.float32([x, 0]) + weights[bias]})) for x in (0, 9)
    )
    assert same.metrics["drift"] < 1e-6 and moved.value > 2 * moved.metrics["drift"] - 1e-6 > 0.1


def test_it_needs_an_earlier_model_with_the_same_labels_and_network():
    with pytest.raises(InputError, match="needs a model in init_from"):
        retaining(init_from="")[0].frozen_state()
    for task, _ in retaining(("a", "c")), retaining(**{"model.width": 6}):
        with pytest.raises(InputError, match="the labels and the network of earlier"):
            task.frozen_state()

import json
import shutil

import jax
import numpy as np
import pytest
from helpers import KINDS, MICRO, make_folders, make_model, train_arguments, write_sound
from sklearn.metrics import explained_variance_score

import mast_jax
from mast_input import audio
from mast_input.sources.synthetic import RATE, synthesise
from mast_jax import runtime
from mast_jax.config import Request
from mast_jax.features.resampling import resampled
from mast_jax.inference.model import Model
from mast_jax.models.base import nested
from mast_jax.tasks import build_task
from mast_jax.tasks.base import Run, Step
from mast_jax.tasks.tagging.teachers import embedding_loss
from mast_jax.training.plan import make_spec


@pytest.fixture(scope="module")
def flat(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flat")
    for index in range(24):
        write_sound(folder / f"{index}.wav", KINDS[index % 3], 100 + index)
    return folder


@pytest.mark.parametrize("rates", [(16000, 32000), (32000, 16000), (44100, 16000)])
def test_resampling_in_the_step_is_the_loaders(rates):
    noise = np.random.default_rng(0).normal(0, 0.2, (2, 5003)).astype(np.float32)
    expected = [audio.resample(row, *rates) for row in noise]
    np.testing.assert_allclose(resampled(jax.numpy.asarray(noise), *rates), expected, atol=3e-3)


@pytest.mark.slow
def test_teachers_score_the_students_mixture_and_unlabelled_clips_learn_from_them_alone():
    teachers = {
        "fast": make_model(frontend__sample_rate=16000, frontend__clip_seconds=0.7),
        "brief": make_model(frontend__clip_seconds=0.3),
    }
    changes = {"distill.teacher": "fast,brief", "distill.weight": 0.25, "augment.mixup": 5.0}
    config = Request.of(MICRO, changes | {"distill.embedding_weight": 2.0}).resolve()
    run = Run(config, lambda name: (teachers[name].spec, teachers[name].weights))
    task = build_task(make_spec(config, teachers["fast"].spec.labels[::-1]), run=run)
    weights, rng = task.initial_weights(0), np.random.default_rng(0)
    maps = {k: rng.standard_normal(x.shape, "f") for k, x in weights.items() if ".task." in k}
    variables, frozen = jax.device_put((nested(weights | maps), task.frozen_state()))
    samples = np.stack([audio.resample(synthesise(x, 0), RATE, 8000)[:4000] for x in KINDS])
    batch = {"samples": jax.numpy.asarray(samples + 1e-3), "gain": np.ones(3, np.float32)}

    @runtime.jit
    def both(labels):
        step = Step(0, jax.random.key(0), frozen=frozen)
        student = task.training_pass(variables, batch, step.key)
        return task.loss(variables, batch | {"labels": labels}, step), student

    whole, student = both(np.zeros((3, 3), np.float32))
    further = 2 * whole.metrics["embedding_loss"]
    loss = whole.value - further
    heard, logs = (
        np.asarray(student.outputs["waveform"]),
        jax.nn.log_softmax(student.outputs["logits"]),
    )
    assert np.linalg.matrix_rank(np.concatenate([batch["samples"], heard]), 1e-4) == 3
    assert (np.abs(np.linalg.lstsq(batch["samples"].T, heard.T)[0]) > 1e-3).sum() == 6
    found = [Model(teacher).predict_batch(heard, 8000) for teacher in teachers.values()]
    scores = np.mean([[[x["scores"][k] for k in task.spec.labels] for x in y] for y in found], 0)
    taught = -float((scores * logs).sum(1).mean())
    assert float(loss) == pytest.approx(taught, abs=2e-3)
    labels = np.eye(3, dtype=np.float32)
    own = -float((student.mixed(jax.numpy.asarray(labels)) * logs).sum(1).mean())
    mixed = float(both(labels)[0].value - further)
    assert mixed == pytest.approx(0.75 * own + 0.25 * taught, abs=2e-3)


def test_the_embedding_loss_is_the_unexplained_share_of_the_variance():
    rng = np.random.default_rng(0)
    embedding = rng.normal(3, [0.1, 1, 7], (16, 3))
    scaled = embedding / embedding.var(0).mean() ** 0.5
    predicted = scaled + rng.normal(0, 0.5, scaled.shape) + [1, 2, 3]
    explained = explained_variance_score(scaled, predicted, multioutput="variance_weighted")
    assert float(embedding_loss(predicted, embedding)) == pytest.approx(1 - explained, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("live", [True, False])
def test_a_flat_folder_is_data_for_prepare_teach_and_a_student(cli, trained, flat, tmp_path, live):
    cli("prepare", flat, tmp_path / "data", "--sample-rate", 8000)
    if not live:
        cli("teach", flat, tmp_path / "store", "--teacher", trained)
    teacher = f"distill.teacher={trained if live else tmp_path / 'store'}"
    data = tmp_path / "data" if live else flat
    log = cli(*train_arguments(tmp_path / "work", data, teacher, "distill.embedding_weight=1"))[1]
    assert ("embedding_loss" in (tmp_path / "work" / "metrics.jsonl").read_text()) == live
    assert "24 training clips have no label" in log
    student = mast_jax.load(tmp_path / "work")
    assert student.labels == KINDS and not student.task.spec.multi_label
    new = make_folders(tmp_path / "new", count=4, first_seed=200)
    assert json.loads(cli("evaluate", tmp_path / "work", new)[0])["accuracy"] >= 0.9


def test_teachers_that_do_not_fit_are_refused(cli, trained, sounds, flat, tmp_path):
    def refusal(data, *overrides):
        return cli(*train_arguments(tmp_path / "work", data, *overrides), status=2)[1]

    assert "is in no class folder" in refusal(flat)
    assert "no such file" in refusal(sounds, f"distill.teacher={trained},{tmp_path}/typo")
    assert "test clips" in refusal(sounds, f"distill.teacher={trained}", "seed=5")
    assert "only taggers run live" in refusal(sounds, "distill.teacher=builtin:voices")
    shutil.copytree(sounds / "hiss", shutil.copytree(sounds, tmp_path / "more") / "bell")
    assert "has no label" in refusal(tmp_path / "more", f"distill.teacher={trained}")

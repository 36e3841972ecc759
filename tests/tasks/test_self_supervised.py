"""Pretraining without labels: its data, its losses, and what takes its models."""

import json
import re
import shutil

import jax
import numpy as np
import pytest
import soundfile
from helpers import (
    MICRO,
    TESTS,
    make_spec,
    metrics,
    results,
    train_arguments,
    with_random_weights,
    write_lesson,
    write_sound,
)

import mast_jax
from mast_input.files import locate
from mast_input.sources.synthetic import RATE
from mast_jax import config as configs
from mast_jax.checkpoints import folder, store
from mast_jax.main import main
from mast_jax.models.base import nested
from mast_jax.tasks import build_task
from mast_jax.tasks.self_supervised import neighbours, objective
from mast_jax.training.loop import DivergedError
from mast_jax.training.plan import make_plan

UNLABELLED = str(TESTS / "unlabelled.py")


def plan_for(data, work, config=UNLABELLED, **changes):
    changes = {key.replace("__", "."): value for key, value in changes.items()}
    request = configs.Request.parse(config).override({"data.path": data, **changes})
    return make_plan(request, locate(work))


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory, sounds):
    work = tmp_path_factory.mktemp("pretrained") / "work"
    assert main(train_arguments(work, sounds, config=UNLABELLED)) == 0
    return work


def test_the_losses_equal_pytorchs():
    import torch
    import torch.nn.functional as F

    predicted, targets = np.random.default_rng(0).normal(size=(2, 6, 3, 5)).astype(np.float32)
    counted = np.arange(18).reshape(6, 3) % 4 > 0
    ours, theirs = (F.normalize(torch.from_numpy(x), dim=2) for x in (predicted, targets))
    logits = (ours[:, i] @ theirs[:, i].T / 0.2 for i in range(3))
    contrast = torch.stack([F.cross_entropy(x, torch.arange(6), reduction="none") for x in logits])
    for temperature, each in (0.2, contrast.T), (0, 1 - F.cosine_similarity(ours, theirs, 2)):
        found = objective.prediction_loss(predicted, targets, counted, temperature)
        assert found == pytest.approx(each.numpy()[counted].mean(), rel=1e-5)


def test_the_neighbour_score_equals_scikit_learns(monkeypatch):
    from sklearn.model_selection import LeaveOneOut, cross_val_score
    from sklearn.neighbors import KNeighborsClassifier

    monkeypatch.setattr(neighbours, "_ROWS", 7)
    labels = np.arange(30) % 3
    x = np.random.default_rng(0).normal(size=(30, 4)) + np.eye(4)[labels] + 5
    classifier = KNeighborsClassifier(1, metric="cosine")
    expected = cross_val_score(classifier, x - x.mean(0), labels, cv=LeaveOneOut()).mean()
    found = neighbours.report(x, labels[:, None]).metrics["neighbour_accuracy"]
    assert 0 < found < 1 and found == pytest.approx(expected)


@pytest.mark.parametrize(
    ("rank", "scale", "cause"), [(8, 1, "^$"), (8, 1e-4, "same embedding"), (1, 1, "one line")]
)
def test_each_kind_of_collapse_is_told_from_health(rank, scale, cause):
    rng = np.random.default_rng(0)
    x = 3 + scale * rng.normal(size=(32, rank)) @ rng.normal(size=(rank, 16))
    signs = {name: float(value) for name, value in objective.variety(x.astype(np.float32)).items()}
    task = build_task(make_spec(UNLABELLED, ())[1])
    assert re.search(cause, task.fault(signs | {"audible": 1.0}))


def test_recordings_of_any_length_are_cut_into_pieces_and_all_train(tmp_path):
    write_sound(tmp_path / "data" / "long.wav", "knocks", seconds=10.5)
    write_sound(tmp_path / "data" / "week 2" / "short.wav", "hiss", seconds=0.3)
    plan = plan_for(tmp_path / "data", tmp_path / "work")
    assert len(plan.splits["train"]) == len(plan.dataset.catalog) == 11
    np.testing.assert_allclose(plan.dataset.catalog.seconds, [1.05] * 10 + [0.3], atol=1e-3)
    assert plan.task.spec.labels == () and plan.example().keys() == {"samples", "gain"}


def test_annotations_are_ignored_but_the_test_split_stays_out(tmp_path):
    for seed, name in enumerate(("train/a.wav", "train/b.wav", "test/c.wav")):
        write_lesson(tmp_path / "data" / name, seed=seed, seconds=1)
    (tmp_path / "data" / "train" / "b.txt").unlink()
    plan = plan_for(tmp_path / "data", tmp_path / "work")
    names = {plan.dataset.catalog.name(row).partition("@")[0] for row in plan.splits["train"]}
    assert names == {"train/a.wav", "train/b.wav"}


def test_it_holds_out_the_clips_that_a_supervised_run_tests_on(sounds, tmp_path):
    ours, theirs = (plan_for(sounds, tmp_path, name).splits for name in (UNLABELLED, MICRO))
    assert len(ours["test"]) and all(np.array_equal(ours[name], theirs[name]) for name in ours)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model__name": "mobilenet"}, "use mast"),
        ({"frontend__hop": 125}, "too short to mask"),
        ({"train__accumulate": 2}, "8 of them"),
    ],
)
def test_settings_that_cannot_work_are_refused(sounds, tmp_path, changes, message):
    with pytest.raises(mast_jax.InputError, match=message):
        plan_for(sounds, tmp_path, **changes)


@pytest.mark.slow
def test_masked_time_never_reaches_the_network():
    saved = with_random_weights(make_spec(UNLABELLED, (), model__fold_frames=64)[1])
    model = build_task(saved.spec).architecture
    params = jax.device_put(nested(saved.weights)["params"]["mast"])
    features = np.random.default_rng(0).normal(size=(3, 4, 32, 32, 3)).astype(np.float32)
    features[1, 0::2], features[2, 1::2] = features[0, 0::2], features[0, 1::2]
    run = jax.jit(
        lambda x: model.network.apply({"params": params}, x, False, jax.numpy.ones(1, int))
    )
    first, changed, same = run(features.reshape(3, 128, 32, 3))["embedding"]
    assert model.spans == 2 and not np.allclose(first, changed, atol=1e-3)
    np.testing.assert_allclose(first, same, atol=1e-6)


@pytest.mark.slow
def test_it_learns_reports_neighbours_and_keeps_its_last_weights(pretrained):
    rows = metrics(pretrained)
    first, last = (np.mean([row["loss"] for row in part]) for part in (rows[:8], rows[-16:]))
    assert last < 0.9 * first
    assert [row["step"] for row in rows if "validation_neighbour_accuracy" in row] == [20, 40]
    assert results(pretrained)["step"] == 40 and results(pretrained)["neighbour_accuracy"] > 0.5
    assert not [name for name in mast_jax.load(pretrained).saved.weights if "task" in name]


@pytest.mark.slow
def test_a_resumed_run_ends_with_the_same_student_and_teacher(pretrained, sounds, tmp_path, cli):
    work = shutil.copytree(pretrained, tmp_path / "work")
    shutil.rmtree(work / "checkpoints" / "40")
    assert "Resuming from step 20" in cli(*train_arguments(work, sounds, config=UNLABELLED))[1]
    for item in "weights", "training":
        ours, theirs = (
            store.read_arrays(locate(x / "checkpoints" / "40"), item) for x in (work, pretrained)
        )
        np.testing.assert_equal(ours, theirs)
    assert "task.mast.backbone.norm.scale" in ours


@pytest.mark.slow
def test_silent_data_stops_the_run_with_the_cause(pretrained, tmp_path):
    for index in range(8):
        soundfile.write(tmp_path / f"{index}.wav", np.zeros(RATE // 2 + index), RATE)
    with pytest.raises(DivergedError, match="at step 1, hardly any clip has sound"):
        mast_jax.train(UNLABELLED, tmp_path / ".work", {"data.path": tmp_path})


@pytest.mark.slow
def test_fine_tuning_starts_from_all_of_it(pretrained, sounds, tmp_path):
    weights = plan_for(sounds, tmp_path, "finetune", init_from=pretrained).adaptation
    original = mast_jax.load(pretrained).saved.weights
    assert {name for name in original if name.startswith("params.")} == set(weights.copied)


@pytest.mark.slow
def test_a_pytorch_copy_comes_back_as_a_tagger_once_it_has_labels(pretrained, tmp_path, cli):
    from mast_jax.models.mast.torch_model import Tagger

    cli("convert", pretrained, tmp_path / "torch", "--to", "torch")
    tagger = Tagger.load(tmp_path / "torch")
    tagger.replace_head(["a", "b"])
    tagger.save(tmp_path / "tuned")
    cli("convert", tmp_path / "tuned", tmp_path / "back")
    assert json.loads((tmp_path / "back" / folder.CONFIG).read_text())["task"] == "tagging"


@pytest.mark.slow
def test_it_is_a_framewise_encoder_with_frames_in_their_place(pretrained, tmp_path):
    for seed in range(3):
        write_lesson(tmp_path / "data" / f"{seed}.wav", seed=seed, seconds=1)
    changes = {"frontend__features": ("mast",), "encoders__mast": pretrained, "frontend__hop": 160}
    plan = plan_for(tmp_path / "data", tmp_path / "work", "classroom_gru", **changes)
    assert len(plan.stored_splits["inherited"])  # What it learnt from is never a test.
    frames = np.load(plan.dataset.tracks[0]).astype(np.float32)
    # The step from 1 to 1.25 s has the window round it, whose four moments last 128 ms each.
    window = soundfile.read(tmp_path / "data" / "0.wav", dtype="float32")[0][14_000:22_000]
    moments = mast_jax.load(pretrained).embed(window, RATE)["timestamp_embeddings"]
    assert frames.shape == (600, 64)
    for frame, moment in (106, 1), (119, 2):
        assert np.linalg.norm(frames[frame] - moments[moment]) < 0.1 * np.linalg.norm(moments[1])

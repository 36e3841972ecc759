import json

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import soundfile
from helpers import make_spec, train_arguments
from mir_eval import transcription
from mir_eval.util import midi_to_hz

import mast_jax
from mast_jax.evaluation import event_picture
from mast_jax.features import notes as frontend
from mast_jax.models.base import Compute, nested
from mast_jax.models.detector.notes.loss import note_loss
from mast_jax.models.detector.notes.network import ROWS, Cells
from mast_jax.tasks import build_task
from mast_jax.tasks.transcription import decoding, metrics

# A repeat, a chord, and a note that lasts through two windows.
TUNE = [(0.5, 1, 57.3), (1.1, 1.6, 57.3), (1.8, 2.4, 45.8), (2.6, 3.3, 64), (2.6, 3.3, 71.25)]
TUNE += [(3.6, 6.2, 76.6)]


def play(notes, seconds=7, rate=22_050):
    """A reedy tone, which the simulator does not make."""
    time = np.arange(seconds * rate) / rate
    sound = np.random.default_rng(0).normal(0, 1e-3, len(time))
    for start, end, pitch in notes:
        level = np.interp(time, (start, start + 0.01, end - 0.03, end), (0, 1, 0.6, 0))
        phase = 2 * np.pi * midi_to_hz(pitch) * time
        sound += level * sum(np.sin(h * phase) / h**1.3 for h in range(1, 11)) / 10
    return sound


def rows(result):
    return np.array([(x["start"], x["end"], x["pitch"]) for x in result["segments"]]).reshape(-1, 3)


@pytest.fixture(scope="module")
def model():
    return mast_jax.load("builtin:notes")


@pytest.fixture
def take(tmp_path):
    (tmp_path / "data").mkdir()
    soundfile.write(tmp_path / "data" / "a.wav", play(TUNE), 22_050)
    return tmp_path / "data" / "a.wav"


def test_scores_equal_mir_evals():
    rng, outcomes, expected = np.random.default_rng(0), [], []
    for _ in range(30):  # Crowded, and on a grid, so that matches compete and fall on the limits.
        start = rng.integers(10, 300, 40) / 100
        truth = np.c_[
            start, start + rng.integers(20, 60, 40) / 100, rng.integers(200, 206, 40) * 0.3
        ]
        found = truth[rng.integers(40, size=35)] + rng.integers(-7, 8, (35, 3)) * (0.01, 0.01, 0.1)
        both = truth[:, :2], midi_to_hz(truth[:, 2]), found[:, :2], midi_to_hz(found[:, 2])
        outcomes.append(metrics.Outcome(found, truth))
        expected.append(
            [
                transcription.onset_precision_recall_f1(*both[::2])[2],
                transcription.precision_recall_f1_overlap(*both, offset_ratio=None)[2],
                transcription.precision_recall_f1_overlap(*both)[2],
            ]
        )
    nothing = np.zeros((0, 3))
    report = metrics.report([*outcomes, metrics.Outcome(nothing, nothing)]).metrics
    assert [report[name] for name in metrics.NAMES] == pytest.approx(np.mean(expected, 0))
    assert metrics.report([metrics.Outcome(found, nothing)]).metrics["note_F1"] == 0


def test_cells_that_minimise_the_loss_decode_to_the_notes_whole_or_streamed(monkeypatch):
    notes = np.array([(3.3, 12.6, 60.4), (12.6, 20.2, 60.5), (14.9, 40, 67), (55.5, 61, 33.2)])
    events = np.insert(np.r_[notes, [(0, 64, 50)]] / (64, 64, 1), 2, (0, 0, 0, 0, -1), 1)
    optimiser = optax.adam(optax.cosine_decay_schedule(0.3, 150))

    def loss(raw):
        return note_loss(Cells(*raw), jnp.asarray(events)[None], jnp.ones((1, 64), bool)).sum()

    def step(_, carry):
        updates, state = optimiser.update(jax.grad(loss)(carry[0]), carry[1])
        return carry[0] + updates, state

    start = jnp.zeros((4, 1, 64, len(ROWS)))
    raw, _ = jax.lax.fori_loop(0, 150, step, (start, optimiser.init(start)))
    cells = np.stack([*jax.nn.sigmoid(raw[:2, 0]), *raw[2:, 0]], -1)
    found = decoding.find_notes(cells, 0.4, 0.5)
    np.testing.assert_allclose(found[:, :3], notes, atol=0.15)
    monkeypatch.setattr(decoding, "_BLOCK", 32)
    streamed = decoding.stream_notes(np.split(np.tile(cells, (3, 1, 1)), 6), 0.4, 0.5)
    np.testing.assert_allclose(
        streamed, np.concatenate([found + np.array([i, i, 0, 0]) * 64 for i in range(3)])
    )


def test_transposing_features_moves_a_tone_as_far_as_its_label(strict):
    tone = np.sin(2 * np.pi * 880 * np.arange(4096, dtype=np.float32) / 16_000)[None]

    @jax.jit
    def moved(semitones):
        features = frontend.note_features(jnp.asarray(tone))
        return frontend.spectra(frontend.augmented(features, jax.random.key(0), semitones, 0.0))[0]

    for semitones in (0, 2, -1):
        assert frontend.PITCHES[moved(np.float32([semitones]))[0, 1].argmax()] == 81 + semitones


def test_the_bundled_model_finds_exact_notes_at_any_level_and_none_in_noise(model):
    for gain in (1, 0.01):
        result = model.predict(play(TUNE) * gain, 22_050)
        found = rows(result)
        np.testing.assert_allclose(
            found[np.lexsort((found[:, 2], found[:, 0].round(1)))], TUNE, atol=0.1
        )
        np.testing.assert_allclose(found[:, 0], [note[0] for note in TUNE], atol=0.04)
    last = result["segments"][-1]
    assert (last["label"], last["syllable"]) == ("F5", "fa") and abs(last["cents"] + 40) < 10
    for sound in (np.zeros(50_000), play([]) * 100, np.ones(1)):
        assert model.predict(sound, 22_050)["segments"] == []


@pytest.mark.slow
def test_predicted_midi_is_an_annotation_and_pictures_cover_the_recording(take, cli, monkeypatch):
    monkeypatch.setattr(event_picture, "PAGE_SECONDS", 4)
    folder, command = take.parent, ("predict", "builtin:notes", take, "--midi", take.parent)
    assert "no annotated notes" in cli("evaluate", "builtin:notes", folder.parent, status=2)[1]
    assert "F5 " in cli(*command, "--pictures", folder.parent / "out")[0]
    assert {x.name for x in (folder.parent / "out").iterdir()} == {"a.wav.png", "a.wav.page2.png"}
    scores = json.loads(cli("evaluate", "builtin:notes", folder)[0])
    assert scores["notes"] == len(TUNE) and scores["note_F1_with_ends"] == 1
    cli(*command)
    (folder / "a.wav.mid").write_bytes(b"corrected")
    assert "a.wav.mid: exists" in cli(*command, status=1)[1]
    assert (folder / "a.wav.mid").read_bytes() == b"corrected"
    assert "no pitches" in cli("predict", "builtin:voices", *command[2:], status=2)[1]


@pytest.mark.slow
@pytest.mark.usefixtures("optimised")
def test_fine_tuning_learns_an_annotators_tuning(take, tmp_path, cli, model):
    take.with_suffix(".txt").write_text("".join(f"{s} {e} {p + 0.4}\n" for s, e, p in TUNE))
    options = "train.steps=30", "train.batch_size=2", "optimizer.name=adamw"
    options += "data.test_fraction=0", "data.validation_fraction=0", "optimizer.frozen_stages=4"
    options += ("optimizer.learning_rate=0.003",)
    cli(*train_arguments(tmp_path / "work", take.parent, *options, config="notes_finetune"))
    before, after = (rows(x.predict(take)) for x in (model, mast_jax.load(tmp_path / "work")))
    assert after[-1, 2] - before[-1, 2] == pytest.approx(0.4, abs=0.15)


def test_the_network_traces_for_an_accelerator_in_bfloat16_at_any_batch_size(trace_for, strict):
    trace_for("gpu", 9)
    task = build_task(make_spec("notes", ["note"])[1], Compute("bfloat16"))
    variables = nested(task.shapes)
    shape = jax.export.symbolic_shape(f"batch, {task.window}")  # As an export has it.
    found = jax.eval_shape(task.forward, variables, jax.ShapeDtypeStruct(shape, np.float32))
    assert found["cells"].shape[1:] == (128, 64, 4) and found["cells"].dtype == np.float32

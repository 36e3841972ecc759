import csv
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import soundfile
from helpers import train_arguments
from terms import timeline, write_model

import mast_jax
from mast_input.errors import InputError
from mast_input.simulation import noises
from mast_jax.checkpoints.folder import write_folder
from mast_jax.checkpoints.reading import locate_source, read_model
from mast_jax.lessons.talk import measure_talk
from mast_jax.models.target_speaker import target

RATE = 16_000
LOW, HIGH = 3, 4  # Seeds of a low and of a high synthetic voice.


def test_the_figures_of_talk_by_hand():
    teacher = [("teacher", 10), ("no voice", 2), ("teacher", 8), ("no voice", 4)]
    students = [("student", 3), ("no voice", 1), ("student", 2), ("teacher", 5), ("student", 5)]
    talk = measure_talk(timeline(*teacher, *students, ("group", 7), ("no voice", 9)))
    assert talk.seconds == {"teacher": 23, "student": 10, "group": 7}
    assert (talk.share("teacher"), talk.student_turns, talk.monologue[:2]) == (0.575, 2, (0, 20))
    assert (talk.pauses, talk.median_pause, talk.long_pauses) == ([4, 0], 2, 1)
    assert measure_talk(timeline(("single voice", 5), ("no voice", 5))) is None
    assert measure_talk(timeline(("student", 5)))[2:] == (None, [], None)


@pytest.mark.parametrize(("named", "found"), [(None, 0), (slice(5, 10), 1)])
def test_the_voice_is_the_one_that_is_named_or_else_talks_most(named, found):
    """The commonest sound is no voice, and the voice that talks most has under half of the talk."""
    rng, who = np.random.default_rng(0), np.repeat([1, 0, 2, 3, 0], [30, 20, 30, 200, 25])
    embeddings = np.eye(16)[who] + rng.normal(0, 0.15, (len(who), 16))
    sound = np.where(who[:, None] == 3, [-9, 0, -9], [-9, -9, 0])
    heard = target.Heard(embeddings, embeddings, np.zeros((len(who), target.BANDS)), sound)
    if named:
        named = np.isin(np.arange(len(who)), np.r_[named])
    features = target.compare(heard, voice := target.find(heard, 0.65, named))
    assert voice.embedding[found] > 0.95
    assert features.shape == (len(who), target.WIDTH + 3)
    assert ((features[:, 2] > 0.6) == (who == found)).all()


def conversation():
    """The low voice has 16 s, then the high one 8 s, which is louder, and then the low one 8 s."""
    low, high = (noises.babble(np.random.default_rng(x), 24 * RATE, RATE) for x in (LOW, HIGH))
    sound = np.concatenate([low[: 16 * RATE], 2 * high[: 8 * RATE], low[16 * RATE :]])
    return (sound + noises.steady(np.random.default_rng(0), len(sound), RATE) / 30) / 30


def write_credulous_model(path):
    """`builtin:lesson`, made to take any sound for one voice, as it sees through synthetic ones."""
    model = read_model(locate_source("builtin:lesson"))
    model.weights["params.head.output.bias"] += np.float32([-30, -30, 0, 0])
    counting = "params.frontend.voices.head.output"
    model.weights[f"{counting}.kernel"] *= 0
    model.weights[f"{counting}.bias"] = np.float32([-5, -5, 0])
    write_folder(path, model)
    return path


def labels_at(report, *times):
    (found,) = json.loads((report / "segments.json").read_text())
    return [next(s["label"] for s in found["segments"] if s["end"] > time) for time in times]


@pytest.mark.slow
def test_the_teacher_is_found_or_named_and_the_name_is_remembered(tmp_path, cli):
    assert sum(file.stat().length for file in locate_source("builtin:lesson").iterdir()) < 8e6
    (term := tmp_path / "term").mkdir()
    soundfile.write(path := term / "a.wav", conversation(), RATE)
    options = "--out", tmp_path / "out", "--model", write_credulous_model(tmp_path / "model")
    report = tmp_path / "out" / "a"
    cli("analyze", term, *options)
    assert labels_at(report, 8, 20, 28) == ["teacher", "student", "teacher"]
    assert "talks most was taken" in (report / "index.html").read_text()
    (row,) = csv.DictReader((tmp_path / "out" / "overview.csv").open())
    assert float(row["teacher share of talk"]) == pytest.approx(0.75, abs=0.1)

    for arguments in (path, "--teacher", "0:18-22"), (term,):
        cli("analyze", *arguments, *options)
        assert labels_at(report, 8, 20, 28) == ["student", "teacher", "student"]
        assert "named, from 0:18 to 0:22" in (report / "index.html").read_text()


@pytest.mark.slow
def test_a_stretch_that_names_nobody_is_refused(tmp_path, cli):
    soundfile.write(path := tmp_path / "a.wav", np.zeros(5 * RATE), RATE)
    command = ["analyze", path, "--out", tmp_path / "out", "--model", "builtin:lesson", "--teacher"]
    assert "a.wav: no single voice is heard from 1 to 4 s" in cli(*command, "1-4", status=1)[1]
    assert "a.wav: lasts 5.0 s" in cli(*command, "1:00-1:04", status=1)[1]
    assert "one recording" in cli("analyze", "b.wav", *command[1:], "1-4", status=2)[1]
    other = "--model", write_model(tmp_path / "model")
    assert "does not follow one voice" in cli(*command, "1-4", *other, status=2)[1]
    with pytest.raises(SystemExit):
        cli(*command, "4-1")
    with pytest.raises(InputError, match="a start and a later end"):
        mast_jax.load("builtin:lesson").predict(path, enrolment=(3, 1))
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_the_module_gives_what_the_stream_does():
    model, sound = mast_jax.load("builtin:lesson"), conversation()[10 * RATE : 29 * RATE]
    whole = jax.jit(model.module.apply)(model.variables, jnp.asarray(sound)[None])["logits"][0]
    windows = next(model.runner.run_all(model.variables, [[sound[:999], sound[999:]]]))
    streamed = np.exp(model.task.log_probabilities(windows))
    assert np.abs(jax.nn.softmax(whole) - streamed).mean() < 0.01


@pytest.mark.slow
def test_fine_tuning_follows_the_voice_that_is_labelled_teacher(tmp_path, cli):
    (data := tmp_path / "data").mkdir()
    soundfile.write(data / "a.wav", conversation(), RATE)
    (data / "a.txt").write_text("0\t16\tstudent\n16\t24\tteacher\n24\t32\tstudent\n")
    settings = (
        "init_from=builtin:lesson",
        "data.keep_labels=false",
        f"data.cache_dir={tmp_path}/cache",
    )
    quick = "train.steps=2", "train.batch_size=1", "optimizer.linear_probe=true"
    cli(*train_arguments(tmp_path / "work", data, *settings, *quick, config="classroom_finetune"))
    assert mast_jax.load(tmp_path / "work").takes_enrolment
    (track,) = map(np.load, tmp_path.glob("cache/*/*.npy"))
    likeness = track[:, 2]
    assert likeness[210:290].mean() > likeness[:190].mean() + 0.2
    assert track.shape[1] == target.WIDTH + 3 + 192  # It holds no embedding of a voice.

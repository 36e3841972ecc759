import csv
import json

import numpy as np
import pytest
import soundfile
from containers import encoded, scene
from helpers import make_model, make_spec, train_arguments, write_lesson
from terms import timeline

import mast_jax
from mast_input.annotations import read_annotations
from mast_input.catalog import Catalog, Clip
from mast_input.simulation import noises
from mast_jax.checkpoints.folder import write_folder
from mast_jax.checkpoints.reading import locate_source, read_model
from mast_jax.lessons import pages
from mast_jax.lessons.figures import Reading, measure
from mast_jax.lessons.pages import rounded
from mast_jax.lessons.term import places
from mast_jax.training import rehearsal


def test_figures_by_hand():
    reading = Reading.of(("l", "a", "iq", "sq", "g", "s"), (), 2, 30)
    found = measure(
        timeline(("a", 30), ("l", 60), ("sq", 10), ("g", 50), ("s", 30), ("l", 80)), reading
    )
    assert found.minutes == pytest.approx(
        {"a": 0.5, "l": 7 / 3, "sq": 1 / 6, "g": 5 / 6, "s": 0.5, "iq": 0}
    )
    assert (found.changes, found.longest_voice, found.interaction.stretches) == (5, (0, 90), 1)
    assert found.periods == [(0, 120, 0.25, 1, True), (120, 260, 30 / 140, 1, True)]
    assert reading.interaction_name == "interaction"
    assert sum(rounded(found.minutes).values()) == 260
    assert (
        Reading.of(("multiple voices", "no voice"), (), 5, 10).interaction_name == "multiple voices"
    )


def test_the_bundled_model_is_small_and_hears_no_voice_in_silence_or_a_fan():
    assert sum(file.stat().length for file in locate_source("builtin:voices").iterdir()) < 5e6
    model, rng = mast_jax.load("builtin:voices"), np.random.default_rng(0)
    hum = np.sin(2 * np.pi * 100 * np.arange(160_000) / 16000)
    fan = (np.convolve(rng.normal(size=160_000), np.ones(8), "same") + hum) / 50
    for sound in (np.zeros(160_000), fan):
        assert [s["label"] for s in model.predict(sound, 16000)["segments"]] == ["no voice"]


@pytest.mark.slow
@pytest.mark.usefixtures("optimised")
def test_analyze_correct_fine_tune_and_analyze_again(tmp_path, cli):
    lesson, out = tmp_path / "lessons" / "week 1.wav", tmp_path / "report"
    write_lesson(lesson, ("chord", "hiss"), codes={"chord": "music", "hiss": "no voice"})
    corrected = lesson.with_suffix(".txt").read_text()
    cli("analyze", lesson, "--out", out)
    (predicted,) = json.loads(cli("predict", "builtin:voices", lesson, "--format", "json")[0])
    assert json.loads((out / "segments.json").read_text()) == [predicted | {"file": "week 1.wav"}]
    rows = list(csv.DictReader((out / "segments.csv").open()))
    assert sum(float(row["end"]) - float(row["start"]) for row in rows) == pytest.approx(16)
    expected = [(float(row["start"]), float(row["end"]), row["label"]) for row in rows]
    for name in ("segments.csv", "week 1.txt", "week 1.TextGrid", "week 1.eaf"):
        assert [span[:3] for span in read_annotations(str(out / name))] == expected
    cli("analyze", lesson, "--out", out)

    (out / "week 1.txt").write_text(corrected)
    assert "was edited" in cli("analyze", lesson, "--out", out, status=1)[1]
    assert (out / "week 1.txt").read_text() == corrected
    quick = ("train.steps=80", "train.batch_size=2", "optimizer.learning_rate=0.002")
    cli(*train_arguments(tmp_path / "work", lesson.parent, *quick, config="classroom_finetune"))
    cli("analyze", lesson, "--out", tmp_path / "again", "--model", tmp_path / "work")
    (found,) = json.loads((tmp_path / "again" / "segments.json").read_text())
    music = sum(s["end"] - s["start"] for s in found["segments"] if s["label"] == "music")
    assert music == pytest.approx(8, abs=1)

    # It keeps the labels that the corrections lack, and is as deaf to level as its parent.
    tuned, rng = mast_jax.load(tmp_path / "work"), np.random.default_rng(0)
    crowd = sum(noises.babble(rng, 160_000, 16000) for _ in range(8)) / 30
    crowd += noises.steady(rng, 160_000, 16000) / 100
    loud, quiet = (tuned.predict(crowd * gain, 16000)["scores"] for gain in (1, 0.03))
    assert loud["multiple voices"] > 0.8 and "single voice" in loud
    assert quiet == pytest.approx(loud, abs=0.01)


@pytest.mark.parametrize(
    ("classes", "keep", "kept"),
    [
        (("music", "No Voice"), True, ["multiple voices", "single voice"]),
        (("music", "no voice"), False, []),
        (("lecture", "group work"), True, []),
    ],
)
def test_which_labels_fine_tuning_keeps(classes, keep, kept):
    config, _ = make_spec("classroom_finetune", data__keep_labels=keep)
    catalog = Catalog.of([Clip("a.wav", classes)], "test")
    parent = read_model(locate_source("builtin:voices"))
    assert rehearsal.begin(config, parent, catalog)["kept"] == kept


@pytest.mark.parametrize(
    ("paths", "given", "names"),
    [
        (
            ["home/me/term/1/a.wav", "mnt/usb/b.wav"],
            ["home/me/term"],
            ["term/1/a.wav", "usb/b.wav"],
        ),
        (["me/x/audio/a.wav", "usb/y/audio/a.wav"], [], ["x/audio/a.wav", "y/audio/a.wav"]),
        (["me/term/1/x/a.wav", "me/term/2/y/b.wav"], ["me/term"], ["1/x/a.wav", "2/y/b.wav"]),
        (["me/term/a.wav", "me/term/late/b.wav"], [], ["a.wav", "late/b.wav"]),
    ],
)
def test_reports_are_named_by_no_more_of_a_path_than_they_need(tmp_path, paths, given, names):
    for folder in given:
        (tmp_path / folder).mkdir(parents=True)
    found = places(*([str(tmp_path / name) for name in x] for x in (paths, given)), tmp_path / "o")
    assert found == [(name, name.removesuffix(".wav")) for name in names]


@pytest.mark.slow
def test_the_commands_choose_a_track_and_pass_over_nothing_in_silence(tmp_path, cli):
    (term := tmp_path / "term").mkdir()
    (term / "a.MTS").write_bytes(encoded("ts", np.zeros(32_000), scene([1], 4)))
    (term / "b.xyz").write_text("?")
    for option, seconds in ((), 4), (("--track", 1), 2):
        out = tmp_path / str(seconds)
        errors = cli("analyze", term, "--out", out, *option)[1]
        assert "passed over 'b.xyz'" in errors and ("track 2 of 2" in errors) == (not option)
        printed = cli("predict", "builtin:voices", term, "--format", "json", *option)[0]
        for (found,) in map(json.loads, (printed, (out / "a" / "segments.json").read_text())):
            assert found["segments"][-1]["end"] == pytest.approx(seconds, abs=0.1)


def test_a_clip_model_gives_a_timeline_in_its_own_labels(tmp_path, cli):
    write_folder(tmp_path / "model", make_model(("teaching", "interaction", "silence")))
    soundfile.write(tmp_path / "a.wav", np.random.default_rng(0).normal(0, 0.1, 50_001), 16000)
    command = [
        "analyze",
        tmp_path / "a.wav",
        "--out",
        tmp_path / "out",
        "--model",
        tmp_path / "model",
    ]
    cli(*command)
    (found,) = json.loads((tmp_path / "out" / "segments.json").read_text())
    assert found["segments"][-1]["end"] == pytest.approx(3.125, abs=1e-3)
    assert "Interaction, period by period" in (tmp_path / "out" / "index.html").read_text()
    assert "no label 'x'" in cli(*command, "--interaction", "x", status=2)[1]


def test_a_share_that_reads_as_the_threshold_is_not_under_it():
    reading = Reading.of(("l", "g"), (), 5, 10)
    for seconds, shown, low in (29.9, "10.0%", False), (29.8, "9.9%", True):
        (period,) = measure(timeline(("g", seconds), ("l", 300 - seconds)), reading).periods
        assert (pages.percent(period.share), period.low) == (shown, low)


@pytest.mark.parametrize(("decibels", "height"), [(-65, 0.1), (-20, 1), (-5, 1)])
def test_faint_hiss_is_drawn_faint(decibels, height):
    middle = pages._outline(np.full(100, decibels, float)).split()[50]
    assert 1 - float(middle.partition(",")[2]) == pytest.approx(height)

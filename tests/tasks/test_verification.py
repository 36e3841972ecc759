import numpy as np
import pytest
from helpers import results, train_arguments, write_lesson

from mast_input.errors import InputError
from mast_jax import config
from mast_jax.checkpoints.folder import check_weights
from mast_jax.conversion.foreign import Checkpoint
from mast_jax.models.target_speaker.architecture import TargetSpeaker
from mast_jax.tasks import build_task
from mast_jax.tasks.verification.task import equal_error_rate
from mast_jax.training.plan import make_spec


def test_the_equal_error_rate_by_hand():
    same = np.array([0, 0, 0, 1, 0, 1, 1, 1], bool)
    assert equal_error_rate(same, np.arange(8)) == 0.25
    assert equal_error_rate(same, same * 1.0) == 0


def parts(**encoders):
    given = config.preset("lesson", {f"encoders.{k}": str(v) for k, v in encoders.items()})
    return TargetSpeaker.import_parts(given, Checkpoint.open)


@pytest.mark.slow
def test_an_encoder_learns_its_speakers_and_fits_into_the_lesson_model(tmp_path, cli):
    for seed in range(5):
        write_lesson(tmp_path / "data" / f"{seed}.wav", seed=seed, seconds=2)
    small = "model.stem=0", "model.width=16", "model.layers=2", "model.embedding=8"
    quick = "train.steps=150", "train.batch_size=4", "optimizer.name=adamw", "data.split_by=lesson"
    work = tmp_path / "work"
    cli(*train_arguments(work, tmp_path / "data", *small, *quick, config="speakers"))
    assert results(work)["EER"] < 0.1

    settings, weights = parts(speaker=work / "model")
    task = build_task(make_spec(config.preset("lesson", settings), ("a", "b")))
    check_weights(task, weights["encoders.voices"] | weights["encoders.speaker"], "", ".frontend.")
    with pytest.raises(InputError, match="must have the labels"):
        parts(voices=work / "model")


def test_the_lesson_preset_needs_a_speaker_encoder():
    with pytest.raises(InputError, match=r"encoders\.speaker: give the folder"):
        parts()
    settings, _ = parts(speaker="builtin:voices")
    with pytest.raises(InputError, match=r"model\.embedding"):
        build_task(make_spec(config.preset("lesson", settings)))

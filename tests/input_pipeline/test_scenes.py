import itertools

import numpy as np
import pytest
import soundfile

from mast_input.errors import InputError
from mast_input.simulation import devices, hesitation, interruptions, noises, spectra, turns, voices
from mast_input.simulation.speech import RATE, Speaker, converse


@pytest.fixture(scope="module")
def cast(tmp_path_factory):
    path = tmp_path_factory.mktemp("speech") / "a.wav"
    soundfile.write(path, noises.babble(np.random.default_rng(0), 4 * RATE, RATE) / 20, RATE)
    return [Speaker(f"p{i}", ".", (str(path),)) for i in range(9)]


def decibels(sound):
    return 20 * np.log10(sound.std())


def test_roles_cover_a_scene(cast):
    sound, labels = voices.roles(np.random.default_rng(0), cast, 60, ())
    assert len(sound) == 60 * RATE and np.isfinite(sound).all()
    assert {label for *_, label in labels} == {"teacher", "student", "group", "no voice"}
    assert [0, *(end for _, end, _ in labels)] == [*(start for start, *_ in labels), 60]


def test_a_speaker_keeps_one_pace_through_a_scene(cast):
    _, labels = turns.speakers(np.random.default_rng(0), cast[:2], 15, ())
    names = [name for *_, name in labels]
    assert len(names) > 3 and sorted(name.split()[0] for name in set(names)) == ["p0", "p1"]


def test_a_pause_under_a_second_is_talk_and_a_brief_overlap_is_one_voice():
    talkers = np.repeat([1, 0, 2, 1, 0, 3], [100, 90, 50, 100, 150, 100])
    assert (voices.count_voices(talkers) == np.repeat([1, 0, 2], [340, 150, 100])).all()


def test_moving_the_formants_leaves_the_pitch():
    time, harmonics = np.arange(RATE) / RATE, np.arange(1, 40) * 200
    sound = np.sin(2 * np.pi * np.outer(time, harmonics)) @ (1 / (1 + (harmonics / 300 - 5) ** 2))
    assert spectra.move_formants(sound, 1) == pytest.approx(sound, abs=1e-4)
    peak = np.abs(np.fft.rfft(spectra.move_formants(sound, 1.3))).argmax()
    assert peak in (1800, 2000)


@pytest.mark.parametrize("factor", [0.65, 3])
def test_stretching_leaves_the_pitch_and_the_level(factor):
    sound = hesitation.stretched(np.sin(2 * np.pi * 130 * np.arange(RATE) / RATE), factor)
    assert len(sound) == RATE * factor and sound.std() == pytest.approx(0.5**0.5, rel=0.03)
    assert np.abs(np.fft.rfft(sound)).argmax() / factor == pytest.approx(130, abs=2)


def test_a_voice_in_conversation_changes_its_pitch_and_a_silent_one_is_refused(tmp_path):
    time, path = np.arange(8 * RATE) / RATE, tmp_path / "a.wav"
    soundfile.write(path, np.sin(2 * np.pi * 200 * time) * (time > 1) / 9, RATE)
    phrases = converse(Speaker("a", ".", (str(path),)), np.random.default_rng(0), 1)
    heard = list(itertools.islice(phrases, 60))
    pitches = np.log([np.abs(np.fft.rfft(x)).argmax() * RATE / len(x) / 200 for x in heard])
    assert abs(pitches.mean()) < 0.1 and 0.07 < pitches.std() < 0.16
    assert max(map(len, heard)) < 4 * RATE
    soundfile.write(path := tmp_path / "b.wav", 0 * time, RATE)
    with pytest.raises(InputError, match="no speech"):
        next(converse(Speaker("b", ".", (str(path),)), np.random.default_rng(0)))


def test_a_phone_lifts_quiet_stretches_and_suppresses_steady_noise():
    rng = np.random.default_rng(0)
    sound = rng.normal(0, 0.001, 12 * RATE).astype(np.float32)
    sound[: 2 * RATE] *= 100
    lifted, cleaned = devices.automatic_gain(rng, sound, RATE), devices.suppress_noise(rng, sound)
    assert decibels(lifted[-RATE:]) > -55 and decibels(cleaned[-RATE:]) < -62
    assert [decibels(x[:RATE]) for x in (lifted, cleaned)] == pytest.approx([-20, -20], abs=1)


def test_an_echo_comes_late_and_quieter():
    response = devices.amplified(np.random.default_rng(0), np.ones((1, 1), np.float32), RATE)[:, 0]
    assert response[0] == 1 and not response[1 : RATE // 25].any()
    assert 0.005 < (response[1:] ** 2).sum() < 0.5


@pytest.mark.parametrize("name", ["music", "applause", "coughs", "laughter"])
def test_an_interruption_fills_any_length(name):
    for count in (1, 3 * RATE):
        sound = getattr(interruptions, name)(np.random.default_rng(0), count, ())
        assert sound.shape == (count,) and np.isfinite(sound).all()
    assert sound.std() > 0

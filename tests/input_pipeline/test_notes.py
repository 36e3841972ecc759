"""Notes as annotations, and simulated singing."""

import mido
import numpy as np
import pytest
import soundfile
from scipy import signal

from mast_input.annotations import read_annotations
from mast_input.annotations.midi import to_midi_file
from mast_input.annotations.pitches import spell
from mast_input.annotations.timeline import Coding
from mast_input.errors import InputError
from mast_input.simulation import singing, syllables
from mast_input.simulation.speech import find_speakers
from mast_input.sources import open_source

PITCHED = Coding(overlapping=True, pitched=True)


def notes_in(folder, coding=PITCHED):
    soundfile.write(folder / "a.wav", np.zeros(40_000), 8000)
    (events,) = open_source(str(folder), coding, None).events
    return events[:, [0, 1, 3]]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "0.1300\t0.2500\t51.06\n1.0000\t2.0000\t60.00\n"),
        ("a.txt", "0.13 0.25 51.06\r\n1 2 C4\r\n"),
        ("a.csv", "0,13;0,25;51,06\n1;2;60\n"),
        ("a.csv", "start,end,label,score,pitch\n0.13,0.25,D#3,0.9,51.06\n1,2,C4,0.8,60\n"),
        ("a.tsv", "Onset\tDuration\tMIDI note\tVelocity\n0.13\t0.12\t51.06\t80\n1\t1\t60\t90\n"),
    ],
)
def test_pitches_are_read_from_text(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    (tmp_path / "a.mid").write_bytes(to_midi_file([(3, 4, 70)]))  # The text comes first.
    np.testing.assert_allclose(notes_in(tmp_path), [(0.13, 0.25, 51.06), (1, 2, 60)])


@pytest.mark.parametrize(
    ("label", "said"), [("440.0", "in Hz"), ("rest", "no pitch"), ("0", "MIDI")]
)
def test_a_label_that_is_no_pitch_is_named_unless_it_is_dropped(tmp_path, label, said):
    (tmp_path / "a.txt").write_text(f"0\t1\t60\n1\t2\t{label}\n")
    with pytest.raises(InputError, match=rf"a\.txt, line 2: .*{said}"):
        notes_in(tmp_path)
    dropping = Coding(label_map={label: ""}, overlapping=True, pitched=True)
    assert notes_in(tmp_path, dropping).tolist() == [[0, 1, 60]]


def test_midi_beside_a_recording_follows_tempo_and_bends_and_leaves_out_drums(tmp_path):
    message = mido.Message
    tempo = mido.MidiTrack([mido.MetaMessage("set_tempo", tempo=1_000_000, time=960)])
    controls = (101, 0), (100, 0), (6, 12)  # The wheel's range is an octave.
    tune = [message("control_change", control=c, value=v) for c, v in controls]
    tune += [
        message("note_on", note=60, time=480),
        message("note_on", note=36, channel=9),
        message("note_on", note=60, velocity=0, time=960),
        message("pitchwheel", pitch=-1024),
        message("note_on", note=64),
        mido.MetaMessage("end_of_track", time=480),
    ]
    mido.MidiFile(tracks=[tempo, mido.MidiTrack(tune)]).save(tmp_path / "a.MID")
    np.testing.assert_allclose(notes_in(tmp_path), [(0.5, 2, 60), (2, 3, 62.5)])
    (tmp_path / "a.MID").write_bytes(b"MThd")
    with pytest.raises(InputError, match=r"a\.MID: cannot be read as MIDI"):
        notes_in(tmp_path)


def test_written_midi_keeps_each_note_of_a_chord_in_its_own_tuning(tmp_path):
    notes = [(0.1, 1.0, 60.3), (0.1, 0.5, 63.55), (0.5, 1.2, 66.9), (1.0, 1.5, 59.8)]
    (tmp_path / "a.wav.mid").write_bytes(to_midi_file(notes))
    np.testing.assert_allclose(notes_in(tmp_path), sorted(notes), atol=1e-3)
    played = [x.note for x in mido.MidiFile(tmp_path / "a.wav.mid") if x.type == "note_on"]
    assert played == [64, 60, 67, 60]
    assert [spell(x) for x in (63.55, 21, 59.8)] == [
        ("E4", "mi", -45),
        ("A0", "la", 0),
        ("C4", "do", -20),
    ]


@pytest.fixture
def speech(tmp_path):
    """Three speakers, each of whom says one vowel again and again."""
    time = np.arange(48_000) / 16_000
    for i in range(3):
        buzz = signal.sawtooth(2 * np.pi * (120 + 40 * i) * time) * (time % 0.3 < 0.2)
        vowel = signal.lfilter(*signal.iirpeak(800, 2, 16_000), buzz)
        (tmp_path / "speech" / str(i)).mkdir(parents=True)
        soundfile.write(tmp_path / "speech" / str(i) / "a.wav", vowel, 16_000)
    return tmp_path / "speech"


def test_simulated_notes_sound_when_and_as_high_as_their_labels_say(speech, monkeypatch):
    speaker, used, errors, contrasts = find_speakers(str(speech))[0], [], [], []
    articulate = syllables.articulate
    monkeypatch.setattr(syllables, "articulate", lambda *x: used.append(1) or articulate(*x))
    for seed in range(6):
        sound, notes = singing.sing(np.random.default_rng(seed), speaker, 6, seed > 3)
        inside = np.zeros(len(sound), bool)
        for start, end, pitch in notes:
            inside[own := slice(int(start * 16_000), int(end * 16_000))] = True
            power = np.abs(np.fft.rfft(sound[own] * np.hanning(len(sound[own])), 64_000))
            tried = pitch + np.linspace(-3, 3, 121)
            bins = (4 * 440 * 2 ** ((tried[:, None] - 69) / 12) * np.arange(1, 5)).astype(int)
            errors.append(tried[power[bins].sum(1).argmax()] - pitch)
        contrasts.append(sound[inside].std() / sound[~inside].std())
    assert 0 < len(used) < 6  # Both kinds of voice sang.
    assert len(errors) > 30 and np.median(np.abs(errors)) < 0.15 and min(contrasts) > 2


@pytest.mark.slow
def test_simulate_singing_writes_data_that_reads_as_notes(speech, tmp_path, cli):
    cli("simulate", "singing", speech, tmp_path / "out", "--count", 4, "--seconds", 3)
    source = open_source(str(tmp_path / "out"), PITCHED, None)
    assert set(source.catalog.splits) == {b"train", b"validation", b"test"}
    labels = [x for path in (tmp_path / "out").rglob("*.txt") for x in read_annotations(str(path))]
    assert 0 < len(labels) == sum(map(len, source.events))
    assert "three speakers" in cli("simulate", "singing", speech / "0", tmp_path / "x", status=2)[1]

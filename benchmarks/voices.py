"""Scores the bundled model on real meetings beside Silero VAD, and on changed copies of a lesson.

    python benchmarks/voices.py MEETINGS --lesson LESSON --noise FILE...

MEETINGS holds recordings with an RTTM file beside each. It needs
`pip install silero-vad onnxruntime`.
"""

import argparse
import itertools
import tempfile
from pathlib import Path

import av
import numpy as np
from held_out import called, meetings, ticks

import mast_jax
from mast_input import audio
from mast_input.annotations.schemes import GROUP, MULTIPLE, NO_VOICE
from mast_input.audio import encoding
from mast_input.simulation.scene import TICKS
from mast_input.simulation.speech import RATE, runs
from mast_jax.inference.model import Model


def by_second(marked: np.ndarray, closing: int = 0) -> np.ndarray:
    """A second counts when half of it is marked."""
    closed = ticks(runs(marked, closing) / TICKS, len(marked) // TICKS)
    return closed.reshape(-1, TICKS).mean(1) >= 0.5


def on_meetings(model: Model, folder: Path) -> None:
    import silero_vad
    import torch

    silero, sounds, talkers = silero_vad.load_silero_vad(onnx=True), [], []
    right: dict[str, list[bool]] = {"ours": [], "Silero VAD": []}
    alone = []
    for sound, each in meetings(folder):
        seconds, count = len(sound) // RATE, each.sum(0)
        stamps = silero_vad.get_speech_timestamps(torch.from_numpy(sound), silero)
        theirs = ticks([(s["start"] / RATE, s["end"] / RATE) for s in stamps], seconds)
        for name, found in ("ours", ~called(model, sound, {NO_VOICE})), ("Silero VAD", theirs):
            right[name] += list(by_second(found, TICKS) == by_second(count > 0, TICKS))
        alone += list(by_second(called(model, sound, {MULTIPLE, GROUP}))[by_second(count == 1)])
        sounds.append(sound)
        talkers.append(count)
    for name, hits in right.items():
        print(f"Voice against no voice, {name}: {np.mean(hits):.1%} of {len(hits)} seconds")
    print(f"One talker, called multiple voices: {np.mean(alone):.1%} of {len(alone)} seconds")

    levels = [s.reshape(len(n), -1)[n > 0].std() for s, n in zip(sounds, talkers, strict=True)]
    for title, gains in (
        ("as recorded", np.ones(len(levels))),
        ("equally loud", min(levels) / np.array(levels)),
    ):
        hits = []
        for size in (3, 4):
            for chosen in itertools.combinations(range(len(sounds)), size):
                crowd = by_second(sum(talkers[i] for i in chosen) >= 3)
                if crowd.any():
                    mix = np.sum([sounds[i] * np.float32(gains[i]) for i in chosen], 0)
                    hits += list(by_second(called(model, mix, {MULTIPLE, GROUP}))[crowd])
        print(f"Three or more talkers, mixed {title}: {np.mean(hits):.1%} of {len(hits)} seconds")


def shares(model: Model, path: Path) -> np.ndarray:
    segments = model.predict(path)["segments"]
    spent = [sum(s["end"] - s["start"] for s in segments if s["label"] == x) for x in model.labels]
    return 100 * np.array(spent) / sum(spent)


def _into_video(source: Path, target: Path) -> None:
    with av.open(str(source)) as sound, av.open(str(target), "w") as video:
        picture = video.add_stream("mpeg4", 1, width=64, height=48)
        track = video.add_stream_from_template(sound.streams.audio[0])
        for frame in (av.VideoFrame.from_ndarray(np.zeros((48, 64, 3), np.uint8)), None):
            video.mux(picture.encode(frame))
        for packet in sound.demux():
            if packet.size:
                packet.stream = track
                video.mux(packet)


def copies(model: Model, name: str, sound: np.ndarray) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        encoding.write_audio(folder / "plain.flac", sound, RATE)
        encoding.write_audio(folder / "20 dB quieter.flac", sound / 10, RATE)
        encoding.write_audio(folder / "64 kbit.mp3", sound, RATE, encoding.MP3, 64_000, 44_100)
        encoding.write_audio(folder / "8 kHz.flac", sound, RATE, file_rate=8000)
        encoding.write_audio(folder / ".track.m4a", sound, RATE, encoding.AAC, 96_000, 48_000)
        _into_video(folder / ".track.m4a", folder / "video.mp4")
        plain = shares(model, folder / "plain.flac")
        moves = {
            p.name: np.abs(shares(model, p) - plain).max() for p in sorted(folder.glob("[0-9v]*"))
        }
    print(f"{name}, largest move in points:", ", ".join(f"{k} {v:.1f}" for k, v in moves.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("meetings", type=Path)
    parser.add_argument("--lesson", type=Path, nargs="+", default=[])
    parser.add_argument("--noise", type=Path, nargs="+", default=[], help="files without a voice")
    parser.add_argument("--model", default="builtin:voices")
    options = parser.parse_args()
    model = mast_jax.load(options.model)
    on_meetings(model, options.meetings)
    paths = [p for p in sorted(options.meetings.iterdir()) if audio.is_audio(p.name)]
    copies(model, "The meetings, joined", np.concatenate([audio.decode(p, RATE) for p in paths]))
    for path in options.lesson:
        copies(model, path.name, audio.decode(path, RATE))
    print(f"Digital silence: {called(model, np.zeros(60 * RATE), {NO_VOICE}).mean():.1%} no voice")
    if quiet := [shares(model, path)[model.labels.index(NO_VOICE)] for path in options.noise]:
        print(f"{len(quiet)} noises: {np.mean(quiet):.1f}% no voice; the worst {min(quiet):.1f}%")


if __name__ == "__main__":
    main()

"""Each front end beside the same features from librosa or openSMILE, from samples in memory."""

from collections.abc import Iterator

import numpy as np
from samples import Samples
from timing import Job, Work, gpu_name, jax_call

# Each with its preset, the changes to it, and its sample rate.
KINDS = {
    "Log-mels with deltas": ("audioset", {}, 32_000),
    "Classroom mels": ("classroom_bigru", {"frontend.features": ("mel",)}, 16_000),
    "Prosody": ("classroom_bigru", {"frontend.features": ("prosody",)}, 16_000),
    "MFCCs": ("music_yolo_tiny", {}, 44_100),
    "Semitones": ("solfege", {}, 16_000),
}


def ours(kind: str, seconds: int, samples: Samples) -> Job:
    from mast_jax import config
    from mast_jax.inference.frames import FrameRunner
    from mast_jax.tasks import build_task
    from mast_jax.training.plan import make_spec

    preset, changes, rate = KINDS[kind]
    options = config.Request.parse(preset).override(changes).resolve()
    task, sound = build_task(make_spec(options, (), False)), samples.sound(seconds, rate)
    if preset == "audioset":
        clips = sound.reshape(-1, task.window)
        job = jax_call(lambda x: task.architecture.frontend.init_with_output({}, x)[0], clips)
        return job._replace(flops=0.0)
    runner = FrameRunner(task, ())
    return Job(lambda: list(runner.features({}, [sound])))


def classroom_mels(sound: np.ndarray, hop: int) -> np.ndarray:
    """Half a minute at a time, which is faster than all at once and keeps memory flat."""
    import librosa

    padded, size = np.pad(sound, 4000, "reflect"), 30 * 16_000
    options = {"sr": 16_000, "n_fft": 8000, "hop_length": hop, "n_mels": 40, "center": False}
    blocks = (padded[i : i + size + 7999] for i in range(0, len(sound), size))
    mels = [librosa.feature.melspectrogram(y=x, **options) for x in blocks]
    return librosa.power_to_db(np.hstack(mels), top_db=None).T


def mfccs(sound: np.ndarray) -> np.ndarray:
    import librosa

    options = {"n_fft": 2048, "win_length": 1764, "hop_length": 882, "window": "hamming"}
    emphasised = librosa.effects.preemphasis(sound)
    rows = [librosa.feature.mfcc(y=emphasised, sr=44_100, n_mels=40, htk=True, **options)]
    for _ in range(2):
        rows.append(np.gradient(rows[-1], axis=1))
    return np.vstack(rows)


def peer(kind: str, seconds: int, samples: Samples) -> Job:
    import librosa
    import smile

    sound = samples.sound(seconds, KINDS[kind][2])

    def log_mels() -> object:
        options = {"n_fft": 1024, "hop_length": 320, "n_mels": 64, "fmin": 50, "fmax": 14_000}
        power = librosa.feature.melspectrogram(y=sound.reshape(-1, 320_000), sr=32_000, **options)
        planes = [librosa.power_to_db(power, top_db=None)]
        for _ in range(2):
            planes.append(librosa.feature.delta(planes[-1], width=5, mode="nearest"))
        return np.stack(planes)

    bank = np.ones((216, 1025), np.float32)  # Any filters of this size cost the same.

    def semitones() -> object:
        options = {"n_fft": 2048, "win_length": 1536, "hop_length": 256, "window": "hamming"}
        return librosa.power_to_db(bank @ np.abs(librosa.stft(sound, **options)) ** 2, top_db=None)

    steps = (
        log_mels,
        lambda: classroom_mels(sound, 1600),
        lambda: smile.prosody(sound, 1600),
        lambda: mfccs(sound),
        semitones,
    )
    return Job(dict(zip(KINDS, steps, strict=True))[kind])


def works(samples: Samples) -> Iterator[Work]:
    for kind in () if gpu_name() else KINDS:
        for seconds in (10, 600):
            peers = {"openSMILE" if kind == "Prosody" else "librosa": peer}
            yield Work(
                f"Front end: {kind}, {seconds} s",
                ours,
                peers,
                (kind, seconds, samples),
                (kind, seconds) == ("Log-mels with deltas", 600),
            )

"""Notes in MIDI files. Pitch bends carry what lies between the semitones."""

import collections
import io
from collections.abc import Iterable, Iterator

import mido

from mast_input.annotations.spans import Span
from mast_input.audio.midi import read_messages
from mast_input.errors import InputError

_DRUMS = 9
_BEND_STEPS, _BEND_RANGE = 8192, 2.0  # General MIDI's wheel bends by two semitones.
_TICKS = 1000  # In a second, at the default tempo of two beats.
_DATA_ENTRY, _NRPN, _RPN = 6, (99, 98), (101, 100)


class _Channel:
    """Integrates its bend over time, so that each note can take the mean of its own."""

    def __init__(self) -> None:
        self.wheel, self.range, self.area, self.time = 0.0, _BEND_RANGE, 0.0, 0.0
        self.parameter: dict[int, int] = {}
        self.held = collections.defaultdict[int, list[tuple[float, float]]](list)

    def advance(self, time: float) -> None:
        self.area, self.time = self.area + self.wheel * self.range * (time - self.time), time

    def control(self, number: int, value: int) -> None:
        if number in _RPN:
            self.parameter[number] = value
        elif number in _NRPN:
            self.parameter = {}
        elif number == _DATA_ENTRY and self.parameter == dict.fromkeys(_RPN, 0):
            self.range = value

    def release(self, key: int, path: str) -> Iterator[Span]:
        start, area = self.held[key].pop(0)
        if self.time > start:
            pitch = key + (self.area - area) / (self.time - start)
            times = round(start, 6), round(self.time, 6)
            yield Span(*times, f"{pitch:.3f}", f"{path}, at {start:.2f} s")


def read_midi(path: str) -> Iterator[Span]:
    """Every note but the drums', labelled with its pitch. One never released lasts to the end."""
    try:
        with open(path, "rb") as file:
            messages = read_messages(file)
    except (InputError, OSError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', error)}") from None
    time, channels = 0.0, collections.defaultdict[int, _Channel](_Channel)
    for message in messages:
        time += message.time
        if getattr(message, "channel", _DRUMS) == _DRUMS:
            continue
        (channel := channels[message.channel]).advance(time)
        if message.type == "pitchwheel":
            channel.wheel = message.pitch / _BEND_STEPS
        elif message.type == "control_change":
            channel.control(message.control, message.value)
        elif message.type == "note_on" and message.velocity:
            channel.held[message.note].append((time, channel.area))
        elif message.type in ("note_on", "note_off") and channel.held[message.note]:
            yield from channel.release(message.note, path)
    for channel in channels.values():
        channel.advance(time)
        for key, held in channel.held.items():
            while held:
                yield from channel.release(key, path)


def to_midi_file(notes: Iterable[tuple[float, float, float]]) -> bytes:
    """From each note's start, end and pitch. A bend moves all of a channel, so notes that sound
    together get a channel each.
    """
    free = {channel: 0 for channel in range(16) if channel != _DRUMS}
    timed = []
    for start, end, pitch in sorted(notes):
        on, key = round(start * _TICKS), round(pitch)
        channel = min(free, key=lambda x: max(free[x], on))
        free[channel] = max(round(end * _TICKS), on + 1)
        bend = round((pitch - key) / _BEND_RANGE * _BEND_STEPS)
        timed += [
            (on, mido.Message("pitchwheel", channel=channel, pitch=bend)),
            (on, mido.Message("note_on", channel=channel, note=key, velocity=80)),
            (free[channel], mido.Message("note_off", channel=channel, note=key)),
        ]
    track, now = mido.MidiTrack([mido.MetaMessage("set_tempo", tempo=500_000)]), 0
    for tick, message in sorted(timed, key=lambda pair: pair[0]):
        message.time, now = tick - now, tick
        track.append(message)
    mido.MidiFile(type=0, ticks_per_beat=_TICKS // 2, tracks=[track]).save(
        file=(out := io.BytesIO())
    )
    return out.getvalue()

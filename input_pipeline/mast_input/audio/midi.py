"""Playing a MIDI file through a SoundFont, with FluidSynth."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from mast_input.errors import InputError, first_line

RATE, MAX_MINUTES, MAX_BYTES = 44_100, 60, 10_000_000
SUFFIXES = (".mid", ".midi")
_USUAL = ("/usr/share/sounds/sf2/default-GM.sf2", "/usr/share/soundfonts/default.sf2")
_RING = 1.0  # Seconds that the last notes may sound on.


def _soundfont() -> str:
    named = os.environ.get("MAST_SOUNDFONT")
    for path in (named,) if named else _USUAL:
        if os.path.isfile(path):
            with open(path, "rb") as file:  # FluidSynth would pass over another kind of file.
                if file.read(12).endswith(b"sfbk"):
                    return os.path.abspath(path)
    raise InputError(
        "a MIDI file needs a SoundFont; set MAST_SOUNDFONT to a General MIDI .sf2 file"
    )


def read_messages(file: BinaryIO) -> list[Any]:
    """Those of all the tracks in order, each with its seconds since the one before."""
    import mido

    if file.seek(0, os.SEEK_END) > MAX_BYTES:
        raise InputError(f"is larger than the limit of {MAX_BYTES // 10**6} MB for MIDI")
    file.seek(0)
    try:
        return list(mido.MidiFile(file=file, clip=True))
    except Exception as error:  # Its parser raises whatever it meets.
        raise InputError(f"cannot be read as MIDI ({first_line(error)})") from None


def length(file: BinaryIO) -> float:
    """Checks the file, and gives its seconds."""
    messages = read_messages(file)
    if not any(message.type == "note_on" for message in messages):
        raise InputError("the MIDI file holds no notes")
    if (seconds := sum(message.time for message in messages)) > MAX_MINUTES * 60:
        raise InputError(f"is longer than the limit of {MAX_MINUTES} minutes for MIDI")
    return seconds + _RING


def render(file: BinaryIO, start: float, end: float, block: int) -> Iterator[np.ndarray]:
    """Blocks of (2, samples) at `RATE`."""
    first, last, font = round(start * RATE), round(min(end, length(file)) * RATE), _soundfont()
    if not (program := shutil.which("fluidsynth")):
        raise InputError("a MIDI file needs the fluidsynth program; install FluidSynth")
    with tempfile.NamedTemporaryFile(suffix=".mid") as copy:
        file.seek(0)
        copy.write(file.read())
        copy.flush()
        options = f"-niq -f {os.devnull} -g 0.5 -r {RATE} -T raw -O float -F -".split()
        command, quiet = [program, *options, font, copy.name], subprocess.DEVNULL
        with subprocess.Popen(command, stdin=quiet, stdout=subprocess.PIPE, stderr=quiet) as player:
            assert player.stdout
            for place in range(0, last, block):
                if not (content := player.stdout.read(8 * min(block, last - place))):
                    if player.wait():
                        raise InputError(f"FluidSynth cannot play it with {font}")
                    return
                sound = np.frombuffer(content, np.float32, len(content) // 8 * 2).reshape(-1, 2)
                if len(sound := sound[max(first - place, 0) :]):
                    yield sound.T
            player.kill()

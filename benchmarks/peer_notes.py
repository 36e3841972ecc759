"""Basic Pitch, for notes.py. It runs in an environment of its own, with its ONNX model.

Each line of standard input is a JSON list of files and of settings. The answer is a line with, for
each file and each setting, rows of start, end, key, and key plus mean bend.
"""

import json
import sys

import numpy as np
from basic_pitch import FilenameSuffix, build_icassp_2022_model_path, inference, note_creation

_FRAMES = 22050 / 256  # A second's.


def notes(outputs: dict[str, np.ndarray], onset: float, frame: float, ms: float) -> list[object]:
    shortest = round(ms / 1000 * _FRAMES)
    _, found = note_creation.model_output_to_notes(outputs, onset, frame, min_note_len=shortest)
    return [
        (float(start), float(end), int(key), key + float(np.mean(bends)) / 3)
        for start, end, key, _, bends in found
    ]


if __name__ == "__main__":
    model = inference.Model(build_icassp_2022_model_path(FilenameSuffix.onnx))
    for line in sys.stdin:
        paths, settings = json.loads(line)
        each = (inference.run_inference(path, model) for path in paths)
        print(json.dumps([[notes(x, *setting) for setting in settings] for x in each]), flush=True)

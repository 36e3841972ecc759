"""Basic Pitch, for notes.py. It runs in an environment of its own, with its ONNX model.

Each line of standard input is a JSON list of files and of settings. The answer is a line with, for
each file and each setting, rows of start, end, key, and key plus mean bend.
"""

import json
import os
import sys

import numpy as np
import onnxruntime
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
    model = inference.Model(path := str(build_icassp_2022_model_path(FilenameSuffix.onnx)))
    options = onnxruntime.SessionOptions()  # Its default would crowd a process that is pinned.
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    model.model = onnxruntime.InferenceSession(path, options)
    for line in sys.stdin:
        paths, settings = json.loads(line)
        each = (inference.run_inference(name, model) for name in paths)
        print(json.dumps([[notes(x, *setting) for setting in settings] for x in each]), flush=True)

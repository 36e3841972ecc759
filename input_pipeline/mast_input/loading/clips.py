"""Training examples of one length, from labelled clips of any length."""

import dataclasses
from collections.abc import Callable

import numpy as np

from mast_input.audio.windows import energy, pad_to
from mast_input.loading.dataset import Dataset
from mast_input.loading.soft_labels import SoftLabels

_CANDIDATES = 4
_Energies = Callable[[np.ndarray, int], np.ndarray]


@dataclasses.dataclass(frozen=True)
class ClipExamples:
    """Pads short clips and crops long ones.

    A label describes the whole clip, and a crop of its silence would teach something false. So
    crops are drawn in proportion to their energy. With a teacher they are the windows that it
    scored, so that its probabilities describe what the student hears.
    """

    dataset: Dataset
    window: int
    teacher: SoftLabels | None = None

    def _choose(
        self, row: int, seed: list[int], length: int, unit: int, energies: _Energies
    ) -> tuple[int, int]:
        """A crop's start, in units of `unit` samples as `length` is, and its number."""
        window = -(-self.window // unit)
        if length <= window:
            return 0, 0
        rng = np.random.default_rng(seed)
        if self.teacher:
            starts = (self.teacher.starts(row) + unit // 2) // unit
        else:
            starts = rng.integers(0, length - window + 1, _CANDIDATES * -(-length // window))
        weights = energies(starts, window) + 1e-12
        choice = int(rng.choice(len(starts), p=weights / weights.sum()))
        return int(starts[choice]), choice

    def _waveform(self, row: int, seed: list[int]) -> tuple[dict[str, np.ndarray], int]:
        samples, gain = self.dataset.read(row)

        def energies(starts: np.ndarray, window: int) -> np.ndarray:
            return np.array([energy(samples[start : start + window]) for start in starts])

        start, choice = self._choose(row, seed, len(samples), 1, energies)
        crop = pad_to(samples[start : start + self.window], self.window)
        return {"samples": crop, "gain": np.array(gain, np.float32)}, choice

    def _mels(self, row: int, seed: list[int]) -> tuple[dict[str, np.ndarray], int]:
        mels = self.dataset.read_mels(row)
        start, choice = self._choose(row, seed, mels.frames, mels.hop, mels.energy)
        return mels.crop(start, -(-self.window // mels.hop)), choice

    def _crop(self, row: int, seed: list[int]) -> tuple[dict[str, np.ndarray], int]:
        return (self._mels if self.dataset.reader.mel_settings else self._waveform)(row, seed)

    def __call__(self, row: int, seed: list[int]) -> dict[str, np.ndarray]:
        example, choice = self._crop(row, seed)
        example["labels"] = np.zeros(len(self.dataset.catalog.classes), np.float32)
        example["labels"][self.dataset.catalog.labels(row)] = 1
        if self.teacher:
            example["teacher"] = self.teacher.probabilities(row, choice)
        return example


class UnlabelledExamples(ClipExamples):
    def __call__(self, row: int, seed: list[int]) -> dict[str, np.ndarray]:
        return self._crop(row, seed)[0]

"""Batches for the paper's 2D U-Net: random axial slices in their eight flips and quarter turns."""

from dataclasses import replace

import numpy as np

from GliomaSegLib.geometry import Array
from GliomaSegLib.head import Head
from GliomaSegLib.networks.slices import axial_window, slice_inputs
from GliomaSegLib.simulate import Random
from GliomaSegLib.training.cases import LEVELS, PackedCase


class SliceLessons:
    """Half the slices pass through a tumour; with fewer, a short run learns only to say no."""

    def __init__(self, cases: list[PackedCase]) -> None:
        self.cases = cases

    def batch(self, random: Random, size: int, _progress: float) -> tuple[Array, Array, Array]:
        inputs, targets = zip(*(self._lesson(random) for _ in range(size)), strict=True)
        return np.stack(inputs), np.stack(targets), np.ones(1, np.float32)

    def review(self, _random: Random, _logits: Array) -> None:
        """Nobody corrects an automatic method."""

    def _lesson(self, random: Random) -> tuple[Array, Array]:
        case = self.cases[random.integers(len(self.cases))]
        head, truth = case.unpack()
        whole = axial_window(head)
        k = random.integers(whole.shape[0])
        if case.lesions and random.random() < 0.5:
            k = round((random.choice(case.lesions[0])[0] / case.spacing_mm[0] - whole.start[0]) / whole.step[0])
        window = replace(whole, start=whole.start + whole.step * [k - 1, 0, 0], shape=(3, *whole.shape[1:]))
        heads: list[Head] = [head, *(replace(head, voxels=LEVELS[codes]) for codes in case.codes[1:])]
        image = slice_inputs(np.stack([window.image(each) for each in heads]), np.array([1]))[0]
        pair = np.rot90(np.concatenate([image, window.shares(truth)[1:2]]), int(random.integers(4)), (1, 2))
        pair = pair[:, :, :: random.choice([-1, 1])]
        return pair[:-1], pair[-1:]

"""A made-up head with a tumour, for the demo, the panel's sample and the self-test."""

from dataclasses import dataclass

import numpy as np

from GliomaSegLib.geometry import Array, Grid
from GliomaSegLib.mask import Mask
from GliomaSegLib.morphology import blur
from GliomaSegLib.prompts import Prompts
from GliomaSegLib.scan import Scan
from GliomaSegLib.simulate import prompts_for

SHAPE, SPACING_MM = (72, 136, 112), np.array([2.0, 1.5, 1.5])
TUMOUR_RAS = np.array([28.0, 12.0, 14.0])
# Air, scalp, bone, fluid, cortex, white matter, oedema, the tumour's rim and its centre.
LEVELS = {
    "flair": (0, 130, 12, 25, 116, 95, 172, 165, 150),
    "t1c": (0, 190, 12, 30, 80, 105, 88, 205, 62),
}


@dataclass(frozen=True)
class Phantom:
    scan: Scan
    truth: Mask
    prompts: Prompts


def phantom(sequence: str = "flair", seed: int = 0) -> Phantom:
    """The tumour is in the right hemisphere. The prompts are a seed, a box and a labelled slice."""
    random = np.random.default_rng(seed)
    affine = np.eye(4)
    affine[:3, :3] = np.array([[0, 0, -1], [0, -1, 0], [1, 0, 0]]) * SPACING_MM
    affine[:3, 3] = -affine[:3, :3] @ (np.array(SHAPE) - 1) / 2
    grid = Grid(SHAPE, affine)
    right, anterior, superior = (grid.along(axis) for axis in np.eye(3))

    def radius(centre: Array | tuple[float, ...], sizes: tuple[float, ...], across: Array = right) -> Array:
        return np.sqrt(
            sum(((at - c) / size) ** 2 for at, c, size in zip((across, anterior, superior), centre, sizes, strict=True))
        )

    def noise(sigma_mm: float) -> Array:
        values = blur(random.standard_normal(SHAPE, np.float32), sigma_mm, SPACING_MM)
        return values / values.std()

    head, folds = radius((0, 0, 0), (74, 92, 66)), np.abs(noise(5))
    tumour = radius(TUMOUR_RAS, (20, 25, 19)) * (1 + 0.07 * noise(7))
    sulci = np.where(head > 0.6, folds, 9)
    tissue = np.select(
        [
            tumour < 0.42,
            tumour < 0.7,
            tumour < 1,
            head > 1,
            head > 0.94,
            head > 0.89,
            (head > 0.87) | (sulci < 0.07) | (radius((7, -5, 8), (4.5, 27, 9), np.abs(right)) < 1),
            (head > 0.82) | (sulci < 0.55),
        ],
        [8, 7, 6, 0, 1, 2, 3, 4],
        5,
    )
    image = blur(np.array(LEVELS[sequence], np.float32)[tissue], 0.7, SPACING_MM) * (1 + 0.02 * noise(3))
    voxels = np.abs(4 * image + 10 * random.standard_normal(SHAPE, np.float32)).astype(np.int16)
    truth = Mask(tumour < (1 if sequence == "flair" else 0.7), grid).trimmed()
    return Phantom(Scan(voxels, grid, sequence), truth, prompts_for(truth, ("seeds", "boxes", "labelled"), random))

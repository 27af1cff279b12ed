"""A scan made independent of how it was stored: upright, with air at 0 and typical brain at 1."""

from dataclasses import dataclass

import numpy as np

from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.geometry import Array, Grid, Region, bounds, extent

SURVEY_MM = 3.5
BRAIN_RADIUS_MM = 65
SMALLEST_HEAD_MM2 = 4000  # a newborn's largest cross-section is about twice this
LESION_LEVEL = 1.8
BRIGHTEST = 6.0
# Padding and air, as fractions of the range of the other intensities; and air as a fraction of the other voxels.
MIN_PADDING_GAP = 0.1
MAX_AIR_LEVEL = 0.1
MIN_AIR_FRACTION = 0.15


@dataclass(frozen=True, eq=False)
class Head:
    """Voxels indexed (superior, posterior, left), and the levels that scale them.

    `padding` is the background value of a scan that was z-scored inside the brain, where it lies among the tissue's.
    `centre` and `span` are indices: the head's centroid, and the first and last voxel that it reaches.
    """

    voxels: Array
    grid: Grid
    air: float
    tissue: float
    padding: float | None
    centre: Array
    span: Array

    @classmethod
    def find(cls, voxels: Array, grid: Grid) -> "Head":
        strides = np.clip(np.round(SURVEY_MM / grid.spacing_mm + 1e-3), 1, np.maximum(1, np.array(grid.shape) // 24))
        survey = voxels[tuple(slice(None, None, int(n)) for n in strides)].astype(np.float64)
        if survey.min() == survey.max():
            survey, strides = voxels.astype(np.float32), np.ones(3)
            if survey.min() == survey.max():
                raise GliomaSegError("Every voxel of the scan has the same value; choose the MR volume.")
        step_mm = strides * grid.spacing_mm
        survey = _raise_low_padding(survey)
        air, padding = _background(survey)
        if padding is not None:
            survey[survey == padding] = air
        bright = float(np.quantile(survey[survey > survey.mean()], 0.5))
        head = survey > air + 0.3501 * (bright - air)
        where = np.argwhere(head)
        centre = where.mean(0)
        widest_mm2 = max(head.sum(plane).max() * step_mm[list(plane)].prod() for plane in ((1, 2), (0, 2), (0, 1)))
        if widest_mm2 < SMALLEST_HEAD_MM2 and head.mean() < 0.3:
            # A close crop or a phantom: the background is tissue, and what stands out is the lesion.
            tissue = float(np.median(survey))
            air = tissue - (float(np.median(survey[head])) - tissue) / (LESION_LEVEL - 1)
            last = np.array(grid.shape) - 1
            return cls(voxels, grid, air, tissue, None, last / 2, np.array([0 * last, last]))
        distance_mm = np.linalg.norm((where - centre) * step_mm, axis=1)
        tissue = float(np.median(survey[head][distance_mm <= max(BRAIN_RADIUS_MM, np.quantile(distance_mm, 0.2))]))
        return cls(voxels, grid, air, tissue, padding, centre * strides, bounds(extent(head)) * strides)

    def scaled(self, region: Region = ()) -> Array:
        """A new float32 array of the region's scaled intensities."""
        raw = self.voxels[region]
        values = np.subtract(raw, self.air, dtype=np.result_type(raw, np.float32), order="C").astype(
            np.float32, copy=False
        )
        values *= np.float32(1 / (self.tissue - self.air))
        if self.padding is not None:
            values[raw == self.padding] = 0
        return values.clip(0, BRIGHTEST, out=values)


def _raise_low_padding(survey: Array) -> Array:
    """Return `survey` with a padding value far below the air, such as -1 around a scan scaled to 0..1, set to the air.

    The zeros around a skull-stripped brain are the air itself. Padding differs in that, above it, there is a second
    background: most voxels next to it are dark, and far from it compared with their own spread.
    """
    is_padding = survey == survey.min()
    rest = survey[~is_padding]
    low, high = np.quantile(rest, [0.002, 0.95], method="lower")
    if high == low or low - survey.min() < MIN_PADDING_GAP * (high - low):
        return survey
    is_adjacent = np.logical_or.reduce([np.roll(is_padding, step, axis) for axis in range(3) for step in (1, -1)])
    is_dark = survey < low + MAX_AIR_LEVEL * (high - low)
    border = is_dark[is_adjacent & ~is_padding]
    if border.mean() < 0.5 or is_dark[~is_padding].mean() < MIN_AIR_FRACTION:
        return survey
    return np.where(is_padding, np.quantile(rest, 0.05, method="lower"), survey)


def _background(survey: Array) -> tuple[float, float | None]:
    """The level of air, and the padding value if that differs."""
    corners = survey[np.ix_(*([0, -1],) * 3)]
    padding = float(np.median(corners))
    rest = survey[survey != padding]
    if rest.size < 0.8 * survey.size and (rest < padding).mean() > 0.1:
        low, middle, high = np.quantile(rest, [0.002, 0.5, 0.9])
        if padding - low > 0.3 * (high - low) and middle > low:
            return float(low), padding
    return float(np.quantile(survey, 0.05, method="lower")), None

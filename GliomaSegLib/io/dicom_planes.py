"""Infers the slice spacing of a SEG or RTSTRUCT, which store only the planes that hold part of a segment."""

from collections.abc import Sequence

import numpy as np

from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.geometry import Array, Grid

SAME_PLANE_MM = 0.05
PLANE_TOLERANCE = 0.2  # fraction of the slice spacing
MAX_SLICE_SPACING_MM = 10.5  # Planes further apart are not adjacent slices.
MIN_PARALLEL_COSINE = 0.9999


def compute_plane_gaps(heights_mm: Array) -> Array:
    """Return the distances between successive distinct planes, given positions along their normal."""
    gaps = np.diff(np.sort(heights_mm))
    return gaps[gaps > SAME_PLANE_MM]


def find_adjacent_gap(heights_mm: Array) -> float:
    """Return the distance between the closest planes, or 0 if no two can be adjacent slices."""
    gaps = compute_plane_gaps(heights_mm)
    if not gaps.size or gaps.min() > MAX_SLICE_SPACING_MM:
        return 0.0
    return float(gaps[gaps < (1 + 2 * PLANE_TOLERANCE) * gaps.min()].mean())


def find_parallel_axis(grid: Grid, normal_ras: Array) -> tuple[int, float] | None:
    """Return the axis of `grid` whose slices have the unit normal `normal_ras`, and their perpendicular spacing."""
    gradients = np.linalg.inv(grid.affine[:3, :3])
    spacings_mm = 1 / np.linalg.norm(gradients, axis=1)
    cosines = np.abs(gradients @ normal_ras) * spacings_mm
    axis = int(cosines.argmax())
    return (axis, float(spacings_mm[axis])) if cosines[axis] > MIN_PARALLEL_COSINE else None


def infer_slice_spacing(heights_mm: Array, declared_mm: float, fallbacks_mm: Sequence[float], name: str) -> float:
    """Return the spacing of evenly spaced slices that include all the planes at `heights_mm`.

    The first of these that fits is used: `declared_mm`; the gap of three successive planes, if it is the smallest;
    each of `fallbacks_mm`; the smallest gap. A candidate of 0 is unknown.

    Raises:
        GliomaSegError: If none fits. The message starts with `name`.
    """
    gaps, adjacent_gap = compute_plane_gaps(heights_mm), find_adjacent_gap(heights_mm)
    is_adjacent = gaps < (1 + 2 * PLANE_TOLERANCE) * adjacent_gap
    repeated_gap = adjacent_gap if (is_adjacent[1:] & is_adjacent[:-1]).any() else 0.0
    offsets_mm = np.concatenate([[0], np.cumsum(gaps)])
    for spacing_mm in filter(None, (declared_mm, repeated_gap, *fallbacks_mm, adjacent_gap)):
        steps = np.round(gaps / spacing_mm)
        if not gaps.size:
            return spacing_mm
        if steps.all() and np.abs(gaps / spacing_mm - steps).max() <= PLANE_TOLERANCE:
            # The total extent cancels the rounding of the stored spacing and positions.
            refined_mm = float(np.ptp(heights_mm) / steps.sum())
            if np.abs(offsets_mm[1:] / refined_mm - np.cumsum(steps)).max() <= PLANE_TOLERANCE:
                return refined_mm
    if adjacent_gap or any(fallbacks_mm):
        raise GliomaSegError(f"{name} has unevenly spaced slices; convert it to a segmentation in Slicer.")
    raise GliomaSegError(
        f"{name} has no two adjacent slices and does not state their thickness; give its scan (--image)."
    )

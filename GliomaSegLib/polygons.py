"""Rasterises polygons in NumPy alone, so that reading and writing DICOM need not import SciPy."""

import numpy as np

from GliomaSegLib.geometry import Array


def inside_polygons(shape: tuple[int, ...], polygons: list[Array]) -> Array:
    """The pixels whose centres are inside an odd number of polygons, given as (row, column) corners."""
    flips = np.zeros((shape[0], shape[1] + 1), np.uint8)
    for start in polygons:
        stop, lines = np.roll(start, -1, 0), np.arange(shape[0])[:, None]
        row, edge = np.nonzero((start[:, 0] <= lines) != (stop[:, 0] <= lines))
        (y, x), (dy, dx) = start[edge].T, (stop - start)[edge].T
        np.bitwise_xor.at(flips, (row, np.ceil(x + (row - y) * dx / dy).clip(0, shape[1]).astype(int)), 1)
    return np.bitwise_xor.accumulate(flips, 1)[:, :-1].view(bool)

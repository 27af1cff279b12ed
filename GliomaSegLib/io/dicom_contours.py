"""Converts between one slice of a mask and its contours. A polygon is an N×2 array of (row, column) vertices."""

from collections.abc import Sequence

import numpy as np

from GliomaSegLib.geometry import Array
from GliomaSegLib.libraries import require
from GliomaSegLib.polygons import inside_polygons

MIN_HOLE_OVERLAP = 0.95  # fraction of a contour's pixels; below 1 because vertices are rounded
CHANNEL_OFFSET = 0.25  # in columns, so that a keyhole channel meets neither a vertex nor a pixel centre


def compute_signed_area(polygon: Array) -> float:
    """Return the area, positive if the vertices turn from the row axis towards the column axis."""
    rows, columns = (polygon - polygon[0]).T
    return float(rows[:-1] @ columns[1:] - rows[1:] @ columns[:-1]) / 2


def rasterize_polygons(shape: tuple[int, ...], polygons: Sequence[Array], use_xor: bool) -> tuple[Array, int]:
    """Return the pixels whose centres are inside `polygons`, and the number of duplicate polygons that were dropped.

    A polygon within another is a hole. Polygons that only intersect are united, unless `use_xor` is set.
    """
    plane, duplicate_count = np.zeros(shape, bool), 0
    area_by_raster: dict[tuple[bytes, bytes], float] = {}
    areas = [abs(compute_signed_area(polygon)) for polygon in polygons]
    for index in np.argsort(areas)[::-1]:
        start = np.ceil(polygons[index].min(0)).clip(0).astype(int)
        stop = np.floor(polygons[index].max(0) + 1).clip(0).astype(int)
        window = plane[start[0] : stop[0], start[1] : stop[1]]
        inside = inside_polygons(window.shape, [polygons[index] - start])
        if not inside.any():
            continue
        # Comparing rasters finds a duplicate whatever its first vertex and direction.
        raster = ((np.argwhere(inside.any(1)) + start[0]).tobytes(), (np.nonzero(inside)[1] + start[1]).tobytes())
        if np.isclose(area_by_raster.get(raster, 0), areas[index], rtol=1e-3):
            duplicate_count += 1
            continue
        area_by_raster[raster] = areas[index]
        window[inside] = ~window[inside] if use_xor else window[inside].mean() < MIN_HOLE_OVERLAP
    return plane, duplicate_count


def trace_polygons(plane: Array) -> list[Array]:
    """Return one polygon for each 4-connected region, through the midpoints of its pixels' outer edges.

    Each hole is joined to the polygon around it by a channel of zero width (the keyhole technique of DICOM PS3.3
    C.8.8.6.3), so the polygons do not overlap, and readers agree whether they combine them by union or by XOR.
    """
    contours = require("skimage.measure").find_contours(np.pad(plane, 1), 0.5, positive_orientation="high")
    rings = [_remove_collinear_vertices(contour[:-1] - 1) for contour in contours]
    polygons = [ring for ring in rings if compute_signed_area(ring) > 0]
    holes = [ring for ring in rings if compute_signed_area(ring) < 0]
    # In this order, the edge above a hole belongs to the enclosing polygon or to a hole already joined to it.
    for hole in sorted(holes, key=lambda ring: ring[:, 0].min()):
        _join_hole(polygons, hole)
    return polygons


def _join_hole(polygons: list[Array], hole: Array) -> None:
    """Splice `hole` into the polygon whose edge is directly above its top."""
    column = hole[hole[:, 0].argmin(), 1] + CHANNEL_OFFSET
    hole_row, hole_edge = min(_find_crossings(hole, column))
    outer_row, outer_edge, index = max(
        (row, edge, index)
        for index, polygon in enumerate(polygons)
        for row, edge in _find_crossings(polygon, column)
        if row < hole_row
    )
    before, after = np.split(polygons[index], [outer_edge + 1])
    channel = np.array([[outer_row, column], [hole_row, column]])
    polygons[index] = np.concatenate([before, channel, np.roll(hole, -hole_edge - 1, 0), channel[::-1], after])


def _find_crossings(polygon: Array, column: float) -> list[tuple[float, int]]:
    """Return the row and the index of each edge that crosses `column`."""
    following = np.roll(polygon, -1, 0)
    edges = np.flatnonzero((polygon[:, 1] < column) != (following[:, 1] < column))
    start, delta = polygon[edges], following[edges] - polygon[edges]
    rows = start[:, 0] + (column - start[:, 1]) * delta[:, 0] / delta[:, 1]
    return list(zip(rows.tolist(), edges.tolist(), strict=True))


def _remove_collinear_vertices(ring: Array) -> Array:
    return ring[(2 * ring != np.roll(ring, 1, 0) + np.roll(ring, -1, 0)).any(1)]

"""A lesion's axial diameters: on each slice the longest line, and the longest line at a right angle to it."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from GliomaSegLib.analysis.rano import Criteria
from GliomaSegLib.geometry import Array, Grid, reorient
from GliomaSegLib.mask import Mask

IN_PLANE = np.pad(np.ones((1, 3, 3), bool), [(1, 1), (0, 0), (0, 0)])
FREE_TILT_DEGREES = 10
THICK_SLICE_TILT_DEGREES = 35
THICK_SLICE_RATIO = 1.5
CHORD_STEP_MM = 0.1
RASTER_STEP_MM = 0.25
MAX_BOUNDARY_POINTS = 128
# The sides of a 2 × 2 cell that the contour joins, for each pattern of its pixels. Diagonal pixels are connected.
CELL_SIDES = {"t": (0, 0.5), "r": (0.5, 1), "b": (1, 0.5), "l": (0.5, 0)}
CELL_CASES = ("tt", "lt", "tr", "lr", "rb", "trbl", "tb", "bl", "bl", "tb", "ltrb", "rb", "lr", "tr", "lt", "tt")
CELL_EDGES = np.array([[CELL_SIDES[side] for side in (2 * case)[:4]] for case in CELL_CASES]).reshape(16, 2, 2, 2)
CELL_HAS_EDGE = np.array([(True, len(case) == 4) for case in CELL_CASES])


@dataclass(frozen=True)
class Diameters:
    """Each line is its two ends in RAS. `measurable` is whether any slice qualifies, not only this one.

    `tissue_fraction` is the smaller of the fractions of the two lines that lie inside the lesion.
    """

    longest: Array
    perpendicular: Array
    longest_mm: float
    perpendicular_mm: float
    measurable: bool
    tissue_fraction: float


class _SlicePart:
    """One connected part of an axial slice. Points are RAS offsets from the first pixel, whose index is `origin`.

    A line runs from edge to edge. It may cross a hole or a notch, but no pixel of `obstacle`.
    """

    def __init__(self, pixels: Array, obstacle: Array | None, to_mm: Array, origin: list[int], offset: float) -> None:
        self.pixels, self.to_mm, self.origin = pixels, to_mm, origin
        self.obstacle = obstacle if obstacle is not None and obstacle.any() else None
        self.tie_break = (int(np.count_nonzero(pixels)), -abs(offset))

    @cached_property
    def max_length_mm(self) -> float:
        """An upper bound of `longest_mm`: the longer diagonal of the bounding box."""
        height, width = self.to_mm[0] * self.pixels.shape[0], self.to_mm[1] * self.pixels.shape[1]
        return math.sqrt(height @ height + width @ width + 2 * abs(height @ width)) + 1e-3

    @cached_property
    def _outermost_points(self) -> Array:
        """The outer sides of the first and last pixel of each row and column."""
        row_count, column_count = self.pixels.shape
        rows, columns = np.arange(row_count), np.arange(column_count)
        top, bottom = self.pixels.argmax(0) - 0.5, row_count - 0.5 - self.pixels[::-1].argmax(0)
        left, right = self.pixels.argmax(1) - 0.5, column_count - 0.5 - self.pixels[:, ::-1].argmax(1)
        indices = np.concatenate([rows, rows, top, bottom, left, right, columns, columns]).reshape(2, -1)
        return indices.T @ self.to_mm

    @cached_property
    def longest(self) -> Array:
        points = self._outermost_points
        offsets = points - points.sum(0) / len(points)
        squares = (offsets * offsets).sum(1)
        # An end's radius plus the largest radius reaches the length of any line, which rules out most points.
        farthest = squares.argmax()
        lower_bound = np.sqrt((squares + squares[farthest] - 2 * offsets @ offsets[farthest]).max())
        is_candidate = np.sqrt(squares) >= lower_bound - np.sqrt(squares[farthest]) - 1e-3
        points, offsets, squares = points[is_candidate], offsets[is_candidate], squares[is_candidate]
        squared_lengths = (squares[:, None] + squares - 2 * offsets @ offsets.T).round(3)
        ends = points[list(np.unravel_index(squared_lengths.argmax(), squared_lengths.shape))]
        return self._find_unobstructed_longest() if self._is_obstructed(ends) else ends

    @cached_property
    def perpendicular(self) -> Array:
        ends = self._find_longest_chord()
        return self._find_unobstructed_chord() if self._is_obstructed(ends) else ends

    @cached_property
    def longest_mm(self) -> float:
        return _get_length_mm(self.longest)

    @cached_property
    def perpendicular_mm(self) -> float:
        return _get_length_mm(self.perpendicular)

    @cached_property
    def _frame(self) -> Array:
        """Unit rows along the longest line and across it."""
        along = (self.longest[1] - self.longest[0]) / math.dist(*self.longest.tolist())
        first, second = self.to_mm
        across = second * (first @ along) - first * (second @ along)
        return np.array([along, across / math.sqrt(across @ across)])

    @cached_property
    def width_mm(self) -> float:
        """An upper bound of `perpendicular_mm`."""
        return float(np.ptp(self._outermost_points @ self._frame[1])) + 1e-3

    def sample_lines(self, image: Array, starts: Array, stops: Array) -> Array:
        """Return the pixels of `image` at equal steps along each line, as rows."""
        count = int(self.max_length_mm / RASTER_STEP_MM / 2) + 2
        fractions = ((np.arange(count) + 0.5) / count)[:, None]
        return self._sample(image, starts[:, None] + fractions * (stops - starts)[:, None])

    def _sample(self, image: Array, points: Array) -> Array:
        indices = np.floor(np.round(points @ self.to_mm.T @ np.linalg.inv(self.to_mm @ self.to_mm.T), 4) + 1.5).astype(
            int
        )
        return _pad(image)[indices[..., 0].clip(0, image.shape[0] + 1), indices[..., 1].clip(0, image.shape[1] + 1)]

    def _is_obstructed(self, ends: Array) -> bool:
        return self.obstacle is not None and bool(self.sample_lines(self.obstacle, ends[:1], ends[1:]).any())

    def _find_contour_edges(self) -> Array:
        """Return the two ends of each edge of the marching-squares contour, in no order.

        `skimage.measure.find_contours` gives the same edges, but joining them would take most of a measurement's time.
        """
        padded = _pad(self.pixels).view(np.uint8)
        cases = padded[:-1, :-1] + 2 * padded[:-1, 1:] + 4 * padded[1:, 1:] + 8 * padded[1:, :-1]
        rows, columns = np.nonzero((cases > 0) & (cases < 15))
        cases = cases[rows, columns]
        edges = (np.array([rows, columns]).T[:, None, None] - 1 + CELL_EDGES[cases])[CELL_HAS_EDGE[cases]]
        return (edges.reshape(-1, 2) @ self.to_mm).reshape(-1, 2, 3)

    def _find_longest_chord(self) -> Array:
        starts, stops = (self._find_contour_edges().reshape(-1, 3) @ self._frame.T).reshape(-1, 2, 2).swapaxes(0, 1)
        first, last = self.longest @ self._frame[0]
        positions = np.linspace(first, last, 2 * int((last - first + 1e-3) / CHORD_STEP_MM / 2) + 3)[1:-1]
        # An edge is under one pixel long, so it is paired only with the few positions that it spans.
        first_indices = np.searchsorted(positions, np.minimum(starts[:, 0], stops[:, 0]) - 1e-6)
        counts = np.searchsorted(positions, np.maximum(starts[:, 0], stops[:, 0]) + 1e-6) - first_indices
        counts[np.abs(stops[:, 0] - starts[:, 0]) < 1e-6] = 0
        edges = np.repeat(np.arange(len(starts)), counts)
        indices = first_indices[edges] + np.arange(len(edges)) - (counts.cumsum() - counts)[edges]
        start, step = starts[edges], (stops - starts)[edges]
        crossings = start[:, 1] + (positions[indices] - start[:, 0]) / step[:, 0] * step[:, 1]
        low, high = np.full(len(positions), np.inf), np.full(len(positions), -np.inf)
        np.minimum.at(low, indices, crossings)
        np.maximum.at(high, indices, crossings)
        best = (high - low - 1e-5 * np.abs(positions - (first + last) / 2)).argmax()
        return np.array([[positions[best], low[best]], [positions[best], high[best]]]) @ self._frame

    def _find_unobstructed_longest(self) -> Array:
        assert self.obstacle is not None
        points = np.unique(self._find_contour_edges().reshape(-1, 3).round(4), axis=0)
        points = points[:: -(-len(points) // MAX_BOUNDARY_POINTS)]
        starts, stops = (points[indices] for indices in np.triu_indices(len(points), 1))
        is_clear = ~self.sample_lines(self.obstacle, starts, stops).any(1)
        best = (np.linalg.norm(stops - starts, axis=1).round(3) * (is_clear + 1e-6)).argmax()
        return np.array([starts[best], stops[best]])

    def _find_unobstructed_chord(self) -> Array:
        assert self.obstacle is not None
        across = self._outermost_points @ self._frame[1]
        first, last = self.longest @ self._frame[0]
        positions = np.linspace(first, last, int(self.longest_mm / RASTER_STEP_MM) + 3)[1:-1]
        offsets = np.arange(across.min() + RASTER_STEP_MM / 2, across.max(), RASTER_STEP_MM)
        points = np.stack(np.meshgrid(positions, offsets, indexing="ij"), -1) @ self._frame
        inside = self._sample(self.pixels, points)
        runs, _ = ndimage.label(~self._sample(self.obstacle, points), [[0, 0, 0], [1, 1, 1], [0, 0, 0]])
        chords = [region for region in ndimage.find_objects(runs * inside) if region]
        if not chords:
            return self.longest[[0, 0]]
        rows, columns = max(chords, key=lambda region: region[1].stop - region[1].start)
        return points[rows.start, [columns.start, columns.stop - 1]] + np.outer(
            [-0.5, 0.5], RASTER_STEP_MM * self._frame[1]
        )


def measure_diameters(lesion: Mask, criteria: Criteria, cavity: Mask | None = None) -> Diameters:
    """Return the diameters on the slice where `criteria.size` is largest. No line crosses `cavity`."""
    voxels, grid = _get_axial_view(lesion)
    obstacle = cavity.on(grid) if cavity else None
    labels, _ = ndimage.label(voxels, IN_PLANE)
    to_mm = np.ascontiguousarray(grid.affine[:3, 1:3].T)
    parts = [
        _SlicePart(
            labels[region][0] == label,
            None if obstacle is None else obstacle[region][0],
            to_mm,
            [axis.start for axis in region],
            region[0].start - (len(voxels) - 1) / 2,
        )
        for label, region in enumerate(ndimage.find_objects(labels), 1)
    ]
    parts.sort(key=lambda part: part.tie_break, reverse=True)
    best = _select_part(parts, criteria.bidimensional)
    slices = _count_slices(lesion, voxels), round(float(lesion.grid.spacing_mm.max()), 3)
    # The upper bounds come first, as they are much cheaper than the diameters.
    measurable = any(
        criteria.is_measurable(part.max_length_mm, part.max_length_mm, *slices)
        and criteria.is_measurable(part.longest_mm, part.width_mm, *slices)
        and criteria.is_measurable(part.longest_mm, part.perpendicular_mm, *slices)
        for part in (best, *parts)
    )
    lines = np.array([best.longest, best.perpendicular])
    tissue_fraction = float(best.sample_lines(best.pixels, lines[:, 0], lines[:, 1]).mean(1).min())
    longest, perpendicular = lines + grid.to_ras(best.origin)
    return Diameters(longest, perpendicular, best.longest_mm, best.perpendicular_mm, measurable, tissue_fraction)


def _select_part(parts: list[_SlicePart], by_product: bool) -> _SlicePart:
    def get_rank(part: _SlicePart) -> tuple[float, ...]:
        return round(part.longest_mm * (part.perpendicular_mm if by_product else 1), 3), *part.tie_break

    def get_upper_bound(part: _SlicePart) -> float:
        return part.longest_mm * (part.width_mm if by_product else 1)

    # `parts` come largest first, so the first one gives a size that most others cannot reach.
    minimum = get_rank(parts[0])[0] - 2e-3
    candidates = [part for part in parts if part.max_length_mm ** (2 if by_product else 1) >= minimum]
    best = parts[0]
    for part in sorted(candidates, key=get_upper_bound, reverse=True):
        if get_upper_bound(part) < get_rank(best)[0] - 2e-3:
            break
        best = max(best, part, key=get_rank)
    return best


def _pad(image: Array) -> Array:
    """Return `image` with a border of one False pixel; `np.pad` takes ten times as long on arrays this small."""
    padded = np.zeros((image.shape[0] + 2, image.shape[1] + 2), bool)
    padded[1:-1, 1:-1] = image
    return padded


def _get_length_mm(ends: Array) -> float:
    return round(math.dist(*ends.tolist()), 4)


def _count_slices(lesion: Mask, axial_voxels: Array) -> int:
    """Return the count of axial slices, or of acquired slices if those are thick, in another plane and fewer."""
    spacing_mm, count = lesion.grid.spacing_mm, int(axial_voxels.any((1, 2)).sum())
    if spacing_mm.max() <= THICK_SLICE_RATIO * np.median(spacing_mm):
        return count
    return min(count, int(np.moveaxis(lesion.voxels, int(spacing_mm.argmax()), 0).any((1, 2)).sum()))


def _get_axial_view(lesion: Mask) -> tuple[Array, Grid]:
    """Return the scan's own slices where a radiologist would read them as axial; otherwise true axial ones."""
    voxels, grid = reorient(lesion.voxels, lesion.grid)
    normal, spacing = np.cross(*grid.axes[1:]), grid.spacing_mm
    tilt = np.degrees(np.arccos(min(1, abs(normal[2]) / np.linalg.norm(normal))))
    if tilt <= (THICK_SLICE_TILT_DEGREES if spacing[0] > THICK_SLICE_RATIO * spacing[1:].max() else FREE_TILT_DEGREES):
        return voxels, grid
    corners, step = grid.corners_ras(), spacing.min()
    anchor = grid.to_ras(np.argwhere(voxels)[0])  # on a voxel, so that even a single one is sampled
    affine = np.diag([step, step, step, 1])
    affine[:3, 3] = anchor - step * np.ceil((anchor - corners.min(0)) / step)
    axial_grid = Grid(tuple(np.ceil(np.ptp(corners, axis=0) / step).astype(int) + 2), affine)
    return reorient(Mask(voxels, grid).on(axial_grid), axial_grid)

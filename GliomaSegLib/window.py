"""A crop of a head at a resolution of the method's choosing, so that cost does not grow with the scan."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from GliomaSegLib.geometry import Array, Grid, bounds, extent
from GliomaSegLib.head import Head
from GliomaSegLib.mask import Mask

OUTSIDE = np.float32(-4)


@dataclass(frozen=True, eq=False)
class Window:
    """A grid along the head's axes; `start` and `step` are in the head's indices."""

    head: Head
    start: Array
    step: Array
    shape: tuple[int, ...]

    @classmethod
    def fixed(cls, head: Head, centre: ArrayLike, size_mm: ArrayLike, voxels: ArrayLike) -> "Window":
        """A given number of voxels round an index. It may reach beyond the scan."""
        shape = np.broadcast_to(np.asarray(voxels), 3)
        step = np.asarray(size_mm) / shape / head.grid.spacing_mm
        return cls(head, np.asarray(centre) - step * (shape - 1) / 2, step, tuple(shape.tolist()))

    @classmethod
    def over(
        cls, head: Head, points_ras: Array, margin_mm: ArrayLike, most_voxels: int, finest_mm: ArrayLike = 0.9
    ) -> "Window":
        """The part of the scan round some points: its own voxels if they are few and no finer than asked, else larger ones."""
        spacing = head.grid.spacing_mm
        first, last = bounds(head.grid.region(head.grid.to_index(points_ras), np.maximum(margin_mm, spacing)))
        count, step_mm = last - first + 1, np.maximum(spacing, finest_mm)
        while (count * spacing / step_mm).prod() > most_voxels:
            step_mm = np.maximum(step_mm, step_mm.min() * 1.03)
        shape = np.maximum(1, np.round(count * spacing / step_mm + 1e-3)).astype(int)
        step = count / shape
        return cls(head, first - 0.5 + step / 2, step, tuple(shape.tolist()))

    @cached_property
    def grid(self) -> Grid:
        matrix = np.diag([*self.step, 1.0])
        matrix[:3, 3] = self.start
        return Grid(self.shape, self.head.grid.affine @ matrix)

    @property
    def step_mm(self) -> Array:
        return self.grid.spacing_mm

    def halved(self) -> "Window":
        return Window(self.head, self.start + self.step / 2, self.step * 2, tuple(n // 2 for n in self.shape))

    def mirrored(self) -> "Window":
        """The same place in the other hemisphere, voxel for voxel."""
        start = np.array([*self.start[:2], 2 * self.head.centre[2] - self.start[2]])
        return Window(self.head, start, self.step * [1, 1, -1], self.shape)

    def image(self, head: Head | None = None) -> Array:
        """The scaled intensities of the head, or of another sequence on its grid; zero beyond the scan."""
        ticks = [start + step * np.arange(n) for start, step, n in zip(self.start, self.step, self.shape, strict=True)]
        region, matrices = [], []
        for at, step, n in zip(ticks, np.abs(self.step), self.head.grid.shape, strict=True):
            width, stride = max(1.0, 0.75 * step), max(1, int(step / 1.7))
            first = int(np.clip(at.min() - width, 0, n - 1))
            region.append(slice(first, int(np.clip(at.max() + width + 1, first + 1, n)), stride))
            matrices.append(_tent(at, np.arange(n)[region[-1]], max(width, stride), n))
        return separable(matrices, (head or self.head).scaled(tuple(region)))

    def shares(self, mask: Mask) -> Array:
        """How much of each voxel a mask covers, from 0 to 1."""
        region = self.head.grid.region(
            self.head.grid.to_index(mask.grid.corners_ras()), 2 * np.maximum(self.step_mm, self.head.grid.spacing_mm)
        )
        grid = self.head.grid.crop(region)
        if 0 in grid.shape:
            return np.zeros(self.shape, np.float32)
        binary = Head(mask.on(grid).view(np.uint8), grid, 0, 1, None, self.head.centre, self.head.span)
        return Window(binary, self.start - bounds(region)[0], self.step, self.shape).image()

    def lift(self, score: Array) -> Mask:
        """Where a score is positive, at the scan's own resolution, without the specks that the change of grid leaves."""
        positive = extent(score > 0)
        if not score[positive].size:
            return Mask.empty(self.head.grid)
        reach = np.clip(bounds(positive) + np.array([[-1], [1]]), -0.5, np.array(self.shape) - 0.5)
        region = self.head.grid.region(self.start + reach * self.step)
        matrices = [
            _tent((np.arange(part.start, part.stop) - start) / step, np.arange(n), 1, n)
            for part, start, step, n in zip(region, self.start, self.step, self.shape, strict=True)
        ]
        return Mask(
            separable(matrices, score.astype(np.float32, copy=False)) > 0, self.head.grid.crop(region)
        ).without_specks()


def _tent(at: Array, known: Array, width: float, length: int) -> Array:
    """Weights that interpolate, or average if `width` is over 1, along one axis of `length` voxels."""
    weights = np.maximum(0, 1 - np.abs(np.round(at, 4)[:, None] - known) / width)
    weights *= (np.abs(at - (length - 1) / 2) <= length / 2 + 1e-3)[:, None]
    return (weights / np.maximum(weights.sum(1, keepdims=True), 1e-9)).astype(np.float32)


def separable(matrices: list[Array], values: Array) -> Array:
    """Apply one matrix along each axis."""
    k, j, i = matrices
    values = (k @ values.reshape(len(values), -1)).reshape(len(k), *values.shape[1:])
    return j @ values @ i.T

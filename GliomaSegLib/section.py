"""A shape drawn on one slice, of any orientation: an outline, a rectangle or a labelled slice."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from GliomaSegLib.geometry import Array, Grid
from GliomaSegLib.mask import Mask
from GliomaSegLib.polygons import inside_polygons
from GliomaSegLib.prompts import Box, Outline

PIXELS_ACROSS = 160
FINEST_PIXEL_MM = 0.25
MARGIN_MM = 30.0


@dataclass(frozen=True, eq=False)
class Section:
    """A picture of the shape, on a grid one voxel thick whose first axis is the slice's normal."""

    pixels: Array
    grid: Grid

    @classmethod
    def of_outline(cls, outline: Outline, scan_grid: Grid) -> "Section":
        grid = _plane(outline.points_ras, outline.frame().axes[2], scan_grid)
        return cls(inside_polygons(grid.shape[1:], [grid.to_index(outline.points_ras)[:, 1:]]), grid)

    @classmethod
    def of_box(cls, box: Box, axis: int, scan_grid: Grid) -> "Section":
        """The rectangle through the box's centre, across one of its axes."""
        a, b = np.delete(box.axes * box.size_mm[:, None] / 2, axis, 0)
        return cls.of_outline(Outline(box.centre_ras + np.array([a + b, a - b, -a - b, b - a])), scan_grid)

    @classmethod
    def of_mask(cls, mask: Mask, scan_grid: Grid) -> "Section":
        """The mask's own slice; its largest, if it is several thick."""
        mask = Mask.union([mask], scan_grid)
        points, spacing = mask.grid.to_ras(np.argwhere(mask.voxels)), scan_grid.spacing_mm
        if 1 in mask.grid.shape:
            others = np.delete(mask.grid.axes, mask.grid.shape.index(1), 0)
            normal = np.cross(*others) / np.linalg.norm(np.cross(*others))
        else:
            normal = np.linalg.eigh(np.cov(points.T))[1][:, 0]
            normal *= np.sign(normal[np.abs(normal).argmax()])
        thickness_mm = float(np.abs(scan_grid.axes @ normal) @ spacing)
        layers = np.round((points - points.mean(0)) @ normal / thickness_mm).astype(int)
        points = points[layers - layers.min() == np.bincount(layers - layers.min()).argmax()]
        grid = _plane(points, normal, scan_grid)
        # An oblique slice is a staircase of voxels, so it is sampled a little above and below as well.
        shifts = [np.pad((shift * thickness_mm * normal)[:, None], [(0, 1), (3, 0)]) for shift in (-0.3, 0, 0.3)]
        return cls(np.any([mask.on(Grid(grid.shape, grid.affine + shift))[0] for shift in shifts], 0), grid)

    @property
    def normal(self) -> Array:
        return self.grid.axes[0]

    @cached_property
    def _inside_mm(self) -> Array:
        inward, outward = (ndimage.distance_transform_edt(side) for side in (self.pixels, ~self.pixels))
        return (np.where(self.pixels, inward - 0.5, 0.5 - outward) * self.grid.spacing_mm[1]).astype(np.float32)

    @property
    def half_width_mm(self) -> float:
        """The radius of the largest circle that fits inside."""
        return max(0.5, float(self._inside_mm.max()))

    @property
    def radius_mm(self) -> float:
        """The radius of a circle of the same area."""
        return max(0.5, float(np.sqrt(self.pixels.sum() / np.pi) * self.grid.spacing_mm[1]))

    def reach_ras(self, height_mm: float) -> Array:
        """The corners of the shape's bounds, that far above and below its slice."""
        flat = Mask(self.pixels[None], self.grid).trimmed().grid.corners_ras()
        return np.concatenate([flat + height_mm * self.normal, flat - height_mm * self.normal])

    def locate(self, grid: Grid) -> tuple[Array, Array]:
        """For every voxel: its height above the slice, and how far inside the shape its foot lies, in millimetres."""
        height, *foot = (grid.along(row[:3], row[3]) for row in np.linalg.inv(self.grid.affine)[:3])
        rows, columns = (
            (at + 0.501).clip(0, n - 1).astype(np.int32) for at, n in zip(foot, self.pixels.shape, strict=True)
        )
        return height * np.float32(self.grid.spacing_mm[0]), self._inside_mm[rows, columns]


def _plane(points_ras: Array, normal: Array, scan_grid: Grid) -> Grid:
    across = scan_grid.axes[np.round(np.abs(scan_grid.axes @ normal), 3).argmin()]
    across = across - (across @ normal) * normal
    across /= np.linalg.norm(across)
    normal = normal * np.sign(normal[np.abs(normal).round(3).argmax()])
    axes = np.array([normal, across, np.cross(normal, across)])
    local = points_ras @ axes.T
    pixel_mm = max(FINEST_PIXEL_MM, round(float(np.ptp(local, axis=0).max()) / PIXELS_ACROSS, 2))
    counts = np.ceil((np.ptp(local, axis=0)[1:] + 2 * MARGIN_MM) / pixel_mm + 0.0137).astype(int)
    start = [local[:, 0].mean(), *(local.min(0)[1:] - MARGIN_MM + 0.0137)]  # off the voxels' edges, where ties lie
    affine = np.eye(4)
    affine[:3] = np.column_stack([*(axes * pixel_mm), start @ axes])
    return Grid((1, *counts), affine)

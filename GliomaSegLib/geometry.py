"""Where voxels lie in the patient. Patient coordinates are RAS millimetres, as Slicer shows them."""

from dataclasses import dataclass
from functools import cached_property
from itertools import permutations, product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from GliomaSegLib.errors import GliomaSegError

type Array = NDArray[Any]
type Region = tuple[slice, ...]

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0])  # its own inverse
UPRIGHT_AXES = np.array([[0, 0, 1], [0, -1, 0], [-1, 0, 0]])  # superior, posterior, left
CORNERS = np.array(list(product((-1.0, 1.0), repeat=3)))


@dataclass(frozen=True, eq=False)
class Grid:
    """An array's shape, and the 4×4 matrix from its indices, in the array's own axis order, to RAS."""

    shape: tuple[int, ...]
    affine: Array

    def __post_init__(self) -> None:
        affine = np.array(self.affine, float)
        if affine.shape != (4, 4) or not np.isfinite(affine).all() or abs(np.linalg.det(affine[:3, :3])) < 1e-12:
            raise GliomaSegError("The voxel size or orientation is missing or zero; export the scan again.")
        object.__setattr__(self, "affine", affine)
        object.__setattr__(self, "shape", tuple(int(n) for n in self.shape))

    @cached_property
    def spacing_mm(self) -> Array:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @cached_property
    def axes(self) -> Array:
        """Each array axis as a unit row in RAS."""
        return (self.affine[:3, :3] / self.spacing_mm).T

    @property
    def axial_axis(self) -> int:
        """The axis that runs most nearly from feet to head."""
        return int(np.abs(self.axes[:, 2]).argmax())

    @property
    def voxel_mm3(self) -> float:
        return abs(float(np.linalg.det(self.affine[:3, :3])))

    def to_ras(self, index: ArrayLike) -> Array:
        return np.asarray(index) @ self.affine[:3, :3].T + self.affine[:3, 3]

    def to_index(self, ras: ArrayLike) -> Array:
        """Continuous indices, rid of rounding noise so that ties fall the same way in every storage order."""
        return np.round((np.asarray(ras) - self.affine[:3, 3]) @ np.linalg.inv(self.affine[:3, :3]).T, 4)

    def nearest(self, ras: ArrayLike) -> Array:
        return np.floor(self.to_index(ras) + 0.5).astype(int)

    def contains(self, ras: ArrayLike) -> bool:
        index = np.floor(self.to_index(ras) + 0.5)
        return bool(((index >= 0) & (index < self.shape)).all())

    def corners_ras(self) -> Array:
        """The outer corners of the outermost voxels."""
        return self.to_ras((CORNERS + 1) / 2 * self.shape - 0.5)

    def region(self, indices: ArrayLike, margin_mm: ArrayLike = 0.0) -> Region:
        """The voxels whose centres lie within the bounds of some indices, plus a margin; it may be empty."""
        points, margin = np.reshape(np.asarray(indices), (-1, 3)), np.asarray(margin_mm) / self.spacing_mm
        low = np.clip(np.ceil(points.min(0) - margin - 1e-3), 0, self.shape)
        high = np.clip(np.floor(points.max(0) + margin + 1e-3) + 1, low, self.shape)
        return tuple(slice(int(a), int(b)) for a, b in zip(low, high, strict=True))

    def crop(self, region: Region) -> "Grid":
        """The grid of `array[region]`; slices may have steps, also negative ones."""
        ranges = [range(n)[part] for n, part in zip(self.shape, region, strict=True)]
        step = np.diag([*(r.step for r in ranges), 1.0])
        step[:3, 3] = [r.start for r in ranges]
        return Grid(tuple(map(len, ranges)), self.affine @ step)

    def along(self, direction: ArrayLike, offset: float = 0.0) -> Array:
        """`ras @ direction + offset` at every voxel."""
        *slopes, start = np.asarray(direction) @ self.affine[:3]
        k, j, i = (np.arange(n, dtype=np.float32) * np.float32(s) for n, s in zip(self.shape, slopes, strict=True))
        return (k[:, None, None] + j[:, None] + np.float32(start + offset)) + i

    def shares_lattice(self, other: "Grid") -> bool:
        """Return whether the voxels of both grids would coincide if the grids were extended."""
        matrix = (np.linalg.inv(other.affine) @ self.affine)[:3]
        return np.allclose(matrix, matrix.round(), 0, 0.01) and np.abs(matrix[:, :3].round()).sum() == 3

    def same_as(self, other: "Grid") -> bool:
        """Whether the voxels coincide, to a hundredth of their size."""
        return self.shape == other.shape and bool(
            np.abs(self.corners_ras() - other.corners_ras()).max() < 0.01 * self.spacing_mm.min()
        )


def is_orthogonal(axes: Array) -> bool:
    """Return whether the unit rows `axes` are perpendicular, to the tolerance of ITK's NIfTI reader."""
    return bool(np.abs(axes.T @ axes - np.eye(3)).max() <= 1e-4)


def reorient(voxels: Array, grid: Grid, axes: Array = UPRIGHT_AXES) -> tuple[Array, Grid]:
    """A view of the voxels, transposed and flipped so that its axes come closest to `axes`."""
    cosines = np.round(axes @ grid.axes.T, 5)
    order = max(permutations(range(3)), key=lambda order: np.abs(cosines[range(3), order]).sum())
    flips = tuple(slice(None, None, -1 if cosine < 0 else 1) for cosine in cosines[range(3), order])
    turned = Grid(tuple(grid.shape[axis] for axis in order), grid.affine[:, [*order, 3]])
    return voxels.transpose(order)[flips], turned.crop(flips)


def resample(voxels: Array, source: Grid, target: Grid, order: int, fill: float = 0.0) -> Array:
    """The voxels on another grid, aligned in patient space. `order` is 0 for labels and 1 for intensities."""
    from scipy import ndimage

    matrix = np.round(np.linalg.inv(source.affine) @ target.affine, 7)
    return ndimage.affine_transform(
        voxels, matrix, output_shape=target.shape, order=order, mode="grid-constant", cval=fill
    )


def extent(voxels: Array) -> Region:
    """The smallest region that holds every non-zero voxel; an empty one if there is none."""
    region: Region = ()
    for axis in range(voxels.ndim):
        filled = np.flatnonzero(voxels[region].any(tuple(other for other in range(voxels.ndim) if other != axis)))
        region += (slice(int(filled[0]), int(filled[-1]) + 1) if filled.size else slice(0, 0),)
    return region


def bounds(region: Region) -> Array:
    """A region's first and last index, as two rows."""
    return np.array([[part.start for part in region], [part.stop - 1 for part in region]])

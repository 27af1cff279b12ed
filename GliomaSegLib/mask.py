"""A set of voxels that knows where it lies."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.geometry import Array, Grid, extent, reorient, resample
from GliomaSegLib.limits import MAX_VOXELS, check_lesions


@dataclass(frozen=True, eq=False)
class Mask:
    """Boolean voxels on a grid, which is often only a crop of a scan's."""

    voxels: Array
    grid: Grid

    def __post_init__(self) -> None:
        object.__setattr__(self, "voxels", np.asarray(self.voxels, bool))
        if self.voxels.shape != self.grid.shape:
            raise GliomaSegError(
                f"The mask has shape {self.voxels.shape} but its grid {self.grid.shape}; give its own grid."
            )

    @classmethod
    def empty(cls, grid: Grid) -> "Mask":
        return cls(np.zeros((0, 0, 0), bool), grid.crop((slice(0, 0),) * 3))

    @classmethod
    def union(cls, masks: Sequence["Mask"], grid: Grid) -> "Mask":
        """All the masks together, on the smallest crop of `grid` that holds them."""
        masks = [mask for mask in masks if mask.voxels.size]
        if not masks:
            return cls.empty(grid)
        crop = grid.crop(grid.region(grid.to_index(np.concatenate([mask.grid.corners_ras() for mask in masks]))))
        voxels = masks[0].on(crop)
        for mask in masks[1:]:
            voxels |= mask.on(crop)
        region = extent(voxels)
        return cls(np.ascontiguousarray(voxels[region]), crop.crop(region))

    def __bool__(self) -> bool:
        return bool(self.voxels.any())

    @property
    def volume_ml(self) -> float:
        return int(np.count_nonzero(self.voxels)) * self.grid.voxel_mm3 / 1000

    def trimmed(self) -> "Mask":
        region = extent(self.voxels)
        return Mask(self.voxels[region].copy(), self.grid.crop(region))

    def within(self, grid: Grid, name: str = "The segmentation") -> "Mask":
        """The mask on a crop of a scan's grid. One that misses the scan altogether is refused by that name."""
        placed = Mask.union([self], grid)
        if self and not placed:
            raise GliomaSegError(f"{name} lies outside the scan; check that they belong together.")
        return placed

    def without(self, other: "Mask") -> "Mask":
        return Mask(self.voxels & ~other.on(self.grid), self.grid).trimmed()

    def without_specks(self) -> "Mask":
        """Without parts under 50 mm³ that are also under a hundredth of the whole. A follow-up would call each a new lesion."""
        from scipy import ndimage

        labels, count = ndimage.label(self.voxels, np.ones((3, 3, 3)))
        if count < 2:
            return self
        sizes = np.bincount(labels[self.voxels])
        return Mask(
            (sizes >= min(50 / self.grid.voxel_mm3, float(sizes.sum()) / 100, float(sizes.max())))[labels], self.grid
        )

    def holds(self, ras: ArrayLike) -> bool:
        return self.grid.contains(ras) and bool(self.voxels[tuple(self.grid.nearest(ras))])

    def on(self, grid: Grid) -> Array:
        """The mask as a boolean array on any grid: copied where the voxels coincide, else by nearest neighbour."""
        placed = np.zeros(grid.shape, bool)
        region = grid.region(grid.to_index(self.grid.corners_ras()))
        if not (self.voxels.size and placed[region].size):
            return placed
        crop = grid.crop(region)
        voxels, own = reorient(self.voxels, self.grid, grid.axes)
        shared = own.region(own.to_index(crop.corners_ras()))
        if own.crop(shared).same_as(crop):
            placed[region] = voxels[shared]
        else:
            placed[region] = resample(voxels.view(np.uint8), own, crop, order=0)
        return placed

    def depth_mm(self) -> Array:
        """Each voxel's distance from the nearest one outside the mask."""
        from scipy import ndimage

        return ndimage.distance_transform_edt(np.pad(self.voxels, 1), self.grid.spacing_mm)[1:-1, 1:-1, 1:-1]

    def deepest(self) -> tuple[float, Array]:
        """The greatest depth, and where it is in RAS."""
        depth = self.depth_mm()
        return float(depth.max()), self.grid.to_ras(np.unravel_index(depth.argmax(), depth.shape))

    def lesions(self) -> list["Mask"]:
        """The 26-connected parts, largest first."""
        from scipy import ndimage

        whole = self.trimmed()
        if not whole:
            return []
        labels, count = ndimage.label(whole.voxels, np.ones((3, 3, 3)))
        check_lesions(count)
        parts = [Mask(labels[box] == n, whole.grid.crop(box)) for n, box in enumerate(ndimage.find_objects(labels), 1)]
        return sorted(parts, key=lambda part: -np.count_nonzero(part.voxels))


def common_grid(masks: Sequence[Mask]) -> Grid:
    """The finest of the masks' grids, cut or extended to hold them all."""
    if not any(mask.voxels.size for mask in masks):
        return masks[0].grid
    masks = [mask for mask in masks if mask.voxels.size]
    lattice = min(masks, key=lambda mask: round(float(np.log(mask.grid.voxel_mm3)), 3)).grid
    corners = lattice.to_index(np.concatenate([mask.grid.corners_ras() for mask in masks]))
    first, last = np.ceil(corners.min(0)), np.floor(corners.max(0))
    if (last - first + 1).prod() > MAX_VOXELS:
        raise GliomaSegError("The masks lie very far apart; check that they belong to the same scan.")
    shift = np.eye(4)
    shift[:3, 3] = first
    return Grid(tuple((last - first + 1).astype(int)), lattice.affine @ shift)

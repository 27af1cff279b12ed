"""Distances between two masks' surfaces, weighted by area as in BraTS."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.spatial import KDTree

from GliomaSegLib.geometry import Array, Grid
from GliomaSegLib.libraries import require


@dataclass(frozen=True)
class Distances:
    """For each surface in turn, every element's distance to the other surface, and its area."""

    distances_mm: tuple[Array, Array]
    areas_mm2: tuple[Array, Array]

    @classmethod
    def between(cls, a: Array, b: Array, grid: Grid) -> "Distances":
        """Both masks are on `grid`, and neither is empty."""
        codes = [_corner_codes(mask) for mask in (a, b)]
        on_surface = [(code != 0) & (code != 255) for code in codes]
        places = [np.flatnonzero(each) for each in on_surface]
        points = [np.column_stack(np.unravel_index(each, codes[0].shape)) @ grid.affine[:3, :3].T for each in places]
        distances = [np.zeros(len(each)) for each in places]
        for own, other in (0, 1), (1, 0):
            apart = ~on_surface[other].ravel()[places[own]]
            tree = KDTree(points[other], 32, balanced_tree=False, compact_nodes=False)
            distances[own][apart] = tree.query(points[own][apart], workers=-1)[0]
        cofactors = np.linalg.inv(grid.affine[:3, :3]) * grid.voxel_mm3
        area_of = np.linalg.norm(_facets() @ cofactors, axis=-1).sum(1)
        first, second = (area_of[code.ravel()[each]] for code, each in zip(codes, places, strict=True))
        return cls((distances[0], distances[1]), (first, second))

    def percentile_mm(self, percent: float) -> float:
        """The larger of the two directed percentiles."""
        pairs = zip(self.distances_mm, self.areas_mm2, strict=True)
        return max(float(np.percentile(each, percent, weights=areas, method="inverted_cdf")) for each, areas in pairs)

    def mean_mm(self) -> float:
        return float(np.average(np.concatenate(self.distances_mm), weights=np.concatenate(self.areas_mm2)))

    def share_within(self, tolerance_mm: float) -> float:
        near = np.concatenate(self.distances_mm) <= tolerance_mm + 1e-4
        return float(np.average(near, weights=np.concatenate(self.areas_mm2)))


def _corner_codes(mask: Array) -> Array:
    """At each point where eight voxels meet, a bit for each of them."""
    code: Array = np.pad(mask, 1).view(np.uint8)
    code = code[:, :, :-1] | code[:, :, 1:] << 1
    code = code[:, :-1] | code[:, 1:] << 2
    return code[:-1] | code[1:] << 4


@cache
def _facets() -> Array:
    """For each code, the area vectors of its marching-cubes triangles."""
    marching_cubes = require("skimage.measure").marching_cubes
    facets = np.zeros((256, 5, 3))
    for code in range(1, 255):
        cube = (code >> np.arange(8) & 1).reshape(2, 2, 2).astype(np.float32)
        vertices, faces, *_ = marching_cubes(cube if cube.sum() <= 4 else 1 - cube, 0.5, method="lorensen")
        a, b, c = vertices[faces.T]
        facets[code, : len(faces)] = np.cross(b - a, c - a) / 2
    return facets

"""What the zoom network sees: one window of a scan with its prompts, the same in training and in use."""

from dataclasses import dataclass, field

import numpy as np

from GliomaSegLib.geometry import Array, Grid
from GliomaSegLib.prompts import Box

CLICK_REACH_CELLS = 2.5
SCOUT_MM = 144.0
SMALLEST_WINDOW_MM = 40.0


@dataclass(frozen=True)
class View:
    """Arrays on a window's voxels, except `mirror` and `box`, which are on its cells of 2×2×2. Clicks are voxel indices."""

    images: Array
    mirror: Array
    contrast: bool
    step_mm: float
    seeds: list[Array] = field(default_factory=list)
    excluded: list[Array] = field(default_factory=list)
    box: Array | None = None
    mask: Array | None = None

    def channels(self) -> Array:
        """Eight channels for each sequence, then eight for the context and the prompts."""
        shape = self.mirror.shape
        prompted = bool(self.seeds or self.excluded or self.box is not None or self.mask is not None)
        context = [
            squash(self.mirror),
            2 * spots(self.seeds, shape),
            2 * spots(self.excluded, shape),
            0 if self.box is None else 2 * self.box - 1,
            0 if self.mask is None else 2 * to_cells(self.mask).mean(0, dtype=np.float32) - 1,
            self.contrast - 0.5,
            np.log(self.step_mm / 1.8),
            prompted - 0.5,
        ]
        channels = np.empty((8 * len(self.images) + 8, *shape), np.float32)
        channels[:-8] = np.concatenate([to_cells(squash(image)) for image in self.images])
        for channel, values in zip(channels[-8:], context, strict=True):
            channel[:] = values
        return channels


def squash(scaled: Array) -> Array:
    """Spread the intensities near the brain's, and compress fat and vessels."""
    excess = 2.5 * (scaled - 1)
    return np.copysign(np.log1p(np.abs(excess)), excess) * 1.3


def box_shares(box: Box, cells: Grid) -> Array:
    return np.clip(box.depth_mm(cells) / np.float32(cells.spacing_mm.mean()) + 0.5, 0, 1)


def spots(clicks: list[Array], shape: tuple[int, ...]) -> Array:
    """On the cells: 1 at a click, fading with the distance from the nearest."""
    nearest = np.full(shape, np.inf, np.float32)
    for click in clicks:
        np.minimum(nearest, squared_distance((click - 0.5) / 2, shape), out=nearest)
    return np.exp(-np.sqrt(nearest) / CLICK_REACH_CELLS)


def squared_distance(point: Array, shape: tuple[int, ...], spacing: Array | tuple[float, ...] = (1, 1, 1)) -> Array:
    k, j, i = (
        np.square((np.arange(n) - at) * step, dtype=np.float32)
        for n, at, step in zip(shape, point, spacing, strict=True)
    )
    return k[:, None, None] + j[:, None] + i


def to_cells(voxels: Array) -> Array:
    k, j, i = (n // 2 for n in voxels.shape)
    return voxels.reshape(k, 2, j, 2, i, 2).transpose(1, 3, 5, 0, 2, 4).reshape(8, k, j, i)


def to_voxels(cells: Array) -> Array:
    _, k, j, i = cells.shape
    return cells.reshape(2, 2, 2, k, j, i).transpose(3, 0, 4, 1, 5, 2).reshape(2 * k, 2 * j, 2 * i)


def window_size_mm(content_mm: Array, room: float = 1.15) -> Array:
    """A window that holds something of this size with its surroundings, and is not far from a cube."""
    size = content_mm * room + 14
    return np.maximum(size, max(SMALLEST_WINDOW_MM, 0.75 * size.max()))

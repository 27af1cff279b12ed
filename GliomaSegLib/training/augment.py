"""Windows cut from a case as another head, scanner or protocol might have shown it."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation
from torch.nn import functional

from GliomaSegLib.geometry import Array, Grid
from GliomaSegLib.head import BRIGHTEST
from GliomaSegLib.networks.encoding import View, squared_distance
from GliomaSegLib.training.cases import LEVELS, PackedCase

type Random = np.random.Generator


def log_uniform(random: Random, low: float, high: float) -> float:
    return float(np.exp(random.uniform(np.log(low), np.log(high))))


def smooth_noise(random: Random, knots: int, size: int) -> Array:
    """A cube of `size` voxels that varies smoothly between `knots` random values along each axis."""
    ramp = _ramp(knots, size)
    field = random.standard_normal((knots,) * 3, np.float32)
    return (ramp @ (ramp @ field @ ramp.T).reshape(knots, -1)).reshape(size, size, size)


@cache
def _ramp(knots: int, size: int) -> Array:
    return ndimage.zoom(np.eye(knots, dtype=np.float32), (size / knots, 1), order=2, mode="nearest")


def random_pose(random: Random, any_way_up: bool) -> Array:
    """A matrix from the window's millimetres to the case's: a turn, flips and a stretch."""
    turn = Rotation.from_rotvec(random.normal(0, 0.2, 3) * (random.random() < 0.8)).as_matrix()
    flips = random.choice([-1, 1], 3)
    stretch = log_uniform(random, 0.83, 1.2) * np.exp(random.normal(0, 0.06, 3))
    if any_way_up:
        return (turn * flips * stretch)[:, random.permutation(3)]
    return turn * [1, *flips[1:]] * stretch


class Source:
    """A case's volumes, ready to be sampled at any points."""

    def __init__(self, case: PackedCase) -> None:
        self.case = case
        self.spacing = np.array(case.spacing_mm, np.float32)

    @cached_property
    def fine(self) -> torch.Tensor:
        return torch.from_numpy(np.concatenate([LEVELS[self.case.codes], self.case.truth[None] / np.float32(255)]))

    @cached_property
    def coarse(self) -> tuple[torch.Tensor, Array]:
        """Averaged to about 2 mm, for wide windows, which would alias otherwise."""
        factor = np.where(self.spacing < 1.5, 2, 1)
        return functional.avg_pool3d(self.fine, factor.tolist(), ceil_mode=True), factor.astype(np.float32)

    def sample(self, points_mm: Array, coarse: bool) -> Array:
        """Each sequence, then the truth, at points whose coordinates are along the first axis."""
        volumes, factor = self.coarse if coarse else (self.fine, np.ones(3, np.float32))
        return _interpolate(volumes, points_mm, self.spacing * factor, self.spacing * (factor - 1) / 2, "zeros")

    def outside_mm(self, points_mm: Array) -> Array:
        volume = torch.from_numpy(self.case.outside_mm)[None]
        return _interpolate(volume, points_mm, 3 * self.spacing, -30 * self.spacing, "border")[0]


def _interpolate(volumes: torch.Tensor, points: Array, step: Array, origin: Array, padding: str) -> Array:
    size = volumes.shape[1:]
    unit = [
        (points[axis] - (origin[axis] - step[axis] / 2)) * (2 / (step[axis] * size[axis])) - 1 for axis in (2, 1, 0)
    ]
    grid = torch.from_numpy(np.stack(unit, -1))[None]
    return functional.grid_sample(volumes[None], grid, padding_mode=padding, align_corners=False)[0].numpy()


@dataclass(frozen=True)
class Cut:
    """A cube of `voxels` a side; its centre and size are along the posed axes."""

    pose: Array
    centre_mm: Array
    size_mm: Array
    voxels: int

    @property
    def step_mm(self) -> Array:
        return self.size_mm / self.voxels

    def index(self, posed_mm: Array) -> Array:
        return (posed_mm - self.centre_mm) / self.step_mm + (self.voxels - 1) / 2

    def cells(self) -> Grid:
        """The cells of 2×2×2 voxels, in the posed space."""
        affine = np.diag([*(2 * self.step_mm), 1])
        affine[:3, 3] = self.centre_mm - self.size_mm / 2 + self.step_mm
        return Grid((self.voxels // 2,) * 3, affine)

    def points(self, random: Random) -> Array:
        """Every voxel's place in the case, gently warped."""
        ticks = np.arange(self.voxels, dtype=np.float32) - (self.voxels - 1) / 2
        matrix, origin = (self.pose * self.step_mm).astype(np.float32), (self.pose @ self.centre_mm).astype(np.float32)
        points = np.stack(
            [
                (ticks[:, None, None] * k + ticks[:, None] * j + at) + ticks * i
                for (k, j, i), at in zip(matrix, origin, strict=True)
            ]
        )
        if random.random() < 0.5:
            for axis in points:
                axis += smooth_noise(random, 5, self.voxels) * np.float32(self.size_mm.mean() * 0.018)
        return points


@dataclass(frozen=True)
class Planted:
    """A made-up lesion at a posed point."""

    centre_mm: Array
    radii_mm: Array
    on_blank: bool

    def draw(self, random: Random, cut: Cut, images: Array, truth: Array, contrast: bool) -> None:
        if self.on_blank:
            images[:], truth[:] = 1, 0
        radius = np.sqrt(squared_distance(cut.index(self.centre_mm), truth.shape, cut.step_mm / self.radii_mm))
        radius *= 1 + random.uniform(0, 0.15) * smooth_noise(random, 10, cut.voxels)
        depth_mm = (1 - radius) * np.float32(self.radii_mm.mean())
        edge_mm = float(cut.step_mm.mean())
        level = random.uniform(1.35, 2.8 if contrast else 2.1) * (
            1 + random.uniform(0, 0.08) * smooth_noise(random, 16, cut.voxels)
        )
        if self.radii_mm.min() > 4 and random.random() < (0.5 if contrast else 0.15):
            level += (random.uniform(0.5, 1) - level) * np.clip((depth_mm - random.uniform(1.5, 4)) / 1.5, 0, 1)
        images += (level - images) * np.clip(0.5 + depth_mm / (edge_mm + random.uniform(0, 1.5)), 0, 1)
        np.maximum(truth, np.clip(0.5 + depth_mm / edge_mm, 0, 1), out=truth)


def cut_view(random: Random, source: Source, cut: Cut, planted: Planted | None = None) -> tuple[View, Array]:
    """The window without prompts, and each voxel's share of tumour."""
    case, step = source.case, float(cut.step_mm.prod() ** (1 / 3))
    contrast = case.sequences[0] == "t1c"
    points = cut.points(random)
    opposite = (points[:, ::2, ::2, ::2] + points[:, 1::2, 1::2, 1::2]) / 2
    centre = np.array(case.centre_mm, np.float32)
    # In use the midline is only estimated, and the head may be tilted against it.
    normal = np.array([*random.normal(0, 0.04, 2), 1], np.float32)
    opposite -= (
        2 * normal[:, None, None, None] * (np.tensordot(normal, opposite, 1) - normal @ centre + random.normal(0, 2))
    )
    sampled = source.sample(points, coarse=step > 2.3)
    images, truth, mirror = sampled[:-1], sampled[-1], source.sample(opposite, coarse=True)[:1]
    if case.outside_mm is not None and random.random() < 0.3:
        knots, levels = _skull_profile(random, contrast)
        for values, where in (images, points), (mirror, opposite):
            texture = np.maximum(0, 1 + 0.25 * smooth_noise(random, 10, values.shape[-1]))
            values += np.interp(source.outside_mm(where), knots, levels).astype(np.float32) * texture * (values < 0.3)
    if planted:
        planted.draw(random, cut, images, truth, contrast)
        if planted.on_blank:
            mirror[:] = 1
    gain, darker, brighter = (
        log_uniform(random, 0.88, 1.13),
        log_uniform(random, 0.7, 1.4),
        log_uniform(random, 0.5, 1.6),
    )
    slope = random.normal(0, 0.0035 if random.random() < 0.3 else 0.001, 3).astype(np.float32)
    for values, where in (images, points), (mirror, opposite):
        values[:] = np.minimum(values, 1) ** darker + np.maximum(values - 1, 0) * brighter
        values *= gain * np.exp(np.tensordot(slope, where, 1) - slope @ centre)
    _degrade(random, cut, images, truth, thin=bool(source.spacing.max() < 2.5))
    if random.random() < 0.08:
        mirror[:] = 0
    return View(images.clip(0, BRIGHTEST), mirror[0].clip(0, BRIGHTEST), contrast, step), truth


def _skull_profile(random: Random, contrast: bool) -> tuple[Array, list[float]]:
    """Intensity against distance from the brain: dura, bone, marrow, bone, scalp, air."""
    knots = np.cumsum([-1, *random.uniform([1, 1, 1, 1, 1, 2, 1], [2.5, 2, 3, 3, 3, 8, 3])])
    fat = random.uniform(1.2, 3) if contrast else random.uniform(0.6, 2)
    return knots, [
        0,
        random.uniform(0.2, 1.6 if contrast else 0.7),
        0.12,
        fat * random.uniform(0.1, 0.6),
        0.12,
        fat,
        fat,
        0.03,
    ]


def _degrade(random: Random, cut: Cut, images: Array, truth: Array, thin: bool) -> None:
    """Thick slices, blur or sharpening, noise, and a field of view that stops short."""
    if thin and random.random() < 0.2:
        axis = 0 if random.random() < 0.7 else int(random.integers(3))
        thickness = random.uniform(3, 7) / cut.step_mm[axis]
        if thickness > 1.2:
            apart = np.abs(
                np.arange(-random.uniform(0, thickness), cut.voxels + thickness, thickness)[:, None]
                - np.arange(cut.voxels)
            )
            average = np.clip(thickness / 2 + 0.5 - apart, 1e-9, 1)
            matrix = np.clip(1 - apart / thickness, 0, 1).T @ (average / average.sum(1, keepdims=True))
            images[:] = np.moveaxis(np.tensordot(matrix.astype(np.float32), images, (1, axis + 1)), 0, axis + 1)
    if random.random() < 0.2:
        images += random.uniform(-0.8, 0.8) * (ndimage.uniform_filter(images, (1, 3, 3, 3)) - images)
    if random.random() < 0.4:
        images += random.standard_normal(images.shape, np.float32) * np.float32(log_uniform(random, 0.01, 0.12))
        np.abs(images, out=images)
    if random.random() < 0.08:
        lost = int(random.uniform(0.05, 0.35) * cut.voxels)
        part = (slice(None),) * int(random.integers(3)) + (
            slice(lost) if random.random() < 0.5 else slice(-lost, None),
        )
        images[(slice(None), *part)], truth[part] = 0, 0

"""The prompts that a user might give for a known tumour, for training and evaluation."""

from collections.abc import Collection

import numpy as np

from GliomaSegLib.geometry import Array, Grid
from GliomaSegLib.mask import Mask
from GliomaSegLib.prompts import Box, Outline, Prompts
from GliomaSegLib.scan import Scan

type Random = np.random.Generator

SIMULATED_KINDS = ("seeds", "boxes", "outlines", "labelled")
# The least and the most to spare on each face, in millimetres.
BOX_STYLES = {"usual": (2, 8), "tight": (-1, 1), "loose": (20, 20), "off-centre": (0, 15)}


def main_lesions(truth: Mask) -> list[Mask]:
    """The lesions that a user would prompt: specks beside a much larger one are left out."""
    lesions = truth.lesions()
    return [lesion for lesion in lesions if lesion.volume_ml >= 0.05 * lesions[0].volume_ml]


def box_round(lesion: Mask, random: Random, style: str = "usual") -> Box:
    least, most = BOX_STYLES[style]
    grid, spare = lesion.grid, random.uniform(least, most, (2, 3))
    if style == "off-centre":
        spare = random.permuted(np.tile([[least], [most]], 3), axis=0)
    centre = grid.corners_ras().mean(0) + (spare[1] - spare[0]) / 2 @ grid.axes
    return Box(centre, np.maximum(grid.shape * grid.spacing_mm + spare.sum(0), 2), grid.axes)


def seed_in(lesion: Mask, random: Random, near_edge: bool = False) -> Array:
    """A voxel at least a third as deep as the deepest; or one 1 to 3 mm inside the edge."""
    depth = lesion.depth_mm()
    places = (depth > 1) & (depth <= 3) if near_edge else depth >= depth.max() / 3
    return lesion.grid.to_ras(random.choice(np.argwhere(places if places.any() else lesion.voxels)))


def largest_slice(mask: Mask) -> Mask:
    """The mask on the axial slice where it is largest."""
    axis = mask.grid.axial_axis
    k = int(np.moveaxis(mask.voxels, axis, 0).sum((1, 2)).argmax())
    region = tuple(slice(k, k + 1) if n == axis else slice(None) for n in range(3))
    return Mask(mask.voxels[region], mask.grid.crop(region)).trimmed()


def outline_round(lesion: Mask, random: Random) -> Outline:
    """A polygon 3 to 10 mm outside the lesion's largest slice."""
    flat = largest_slice(lesion)
    across, along = np.delete(flat.grid.axes, flat.grid.axial_axis, 0)
    angles = np.linspace(0, 2 * np.pi, 11)[:-1, None]
    directions, points = np.cos(angles) * across + np.sin(angles) * along, flat.grid.to_ras(np.argwhere(flat.voxels))
    return Outline(points[(points @ directions.T).argmax(0)] + directions * random.uniform(3, 10, (10, 1)))


def prompts_for(truth: Mask, kinds: Collection[str], random: Random, style: str = "usual") -> Prompts:
    """`style` is one of BOX_STYLES, or "edge" for seeds near the edge."""
    lesions = main_lesions(truth)
    return Prompts(
        seeds=np.array([seed_in(lesion, random, style == "edge") for lesion in lesions if "seeds" in kinds]),
        boxes=[
            box_round(lesion, random, style if style in BOX_STYLES else "usual")
            for lesion in lesions
            if "boxes" in kinds
        ],
        outlines=[outline_round(lesion, random) for lesion in lesions if "outlines" in kinds],
        labelled=largest_slice(truth) if "labelled" in kinds and truth else None,
    )


def correction(result: Mask, truth: Mask, grid: Grid) -> tuple[str, Array] | None:
    """The click at the deepest point of the error, and whether it goes in `seeds` or `exclude`."""
    result, truth = Mask.union([result], grid), Mask.union([truth], grid)
    errors = {"seeds": truth.without(result), "exclude": result.without(truth)}
    clicks = [(kind, *error.deepest()) for kind, error in errors.items() if error]
    return max(clicks, key=lambda click: click[1])[::2] if clicks else None


def healthy_twin(scan: Scan, truth: Mask) -> Scan | None:
    """A tumour-free scan, made by mirroring the healthy hemisphere; None if the tumour reaches both."""
    head = scan.head
    middle, tumour = round(head.centre[2]), truth.on(head.grid)
    for side in slice(middle, None), slice(middle - 1, None, -1):
        if not tumour[:, :, side].any():
            half = head.voxels[:, :, side]
            voxels = np.concatenate([half[:, :, ::-1], half], 2)
            return Scan(voxels, Grid(voxels.shape, head.grid.affine), scan.sequence)
    return None

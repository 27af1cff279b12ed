"""Builds the multi-sequence network's input for one window of a scan, and decodes its output."""

from collections.abc import Callable, Sequence

import numpy as np

from GliomaSegLib.geometry import Array
from GliomaSegLib.mask import Mask
from GliomaSegLib.networks.channels import (
    INPUT_CHANNEL_COUNT,
    POINT_DECAY_CELLS,
    REFERENCE_SPACING_MM,
    REFERENCE_THICKNESS_MM,
    REGION_PROMPT_VALUES,
    REGIONS,
    SEQUENCES,
    THICKNESS_RANGE_MM,
)
from GliomaSegLib.networks.encoding import squared_distance, squash, to_cells, to_voxels
from GliomaSegLib.prompts import Box
from GliomaSegLib.scan import Scan
from GliomaSegLib.terminology import get_default_structure
from GliomaSegLib.window import Window

PREVIOUS_MASK_VOLUME = len(SEQUENCES)
FIRST_PROMPT_CHANNEL = 8 * (PREVIOUS_MASK_VOLUME + 1)
FIRST_SCALAR_CHANNEL = FIRST_PROMPT_CHANNEL + 4


def predict_primary_region(
    run_network: Callable[[Array], Array],
    scan: Scan,
    window: Window,
    seeds: Sequence[Array] | Array,
    excluded: Sequence[Array] | Array,
    box: Box | None,
    mask: Mask | None,
    flips: Sequence[tuple[int, ...]],
) -> Array:
    """Return the logits of the region that `scan.sequence` shows, on `window`, averaged over `flips` of its axes.

    `seeds` and `excluded` are RAS points, and `mask` is the segmentation that they correct.
    """
    region, cells = get_default_structure(scan.sequence), window.halved()
    volumes = {SEQUENCES.index(name): squash(window.image(head)) for name, head in scan.heads.items()}
    if mask is not None:
        volumes[PREVIOUS_MASK_VOLUME] = 2 * window.shares(mask) - 1
    prompts = {index: encode_points(points, cells) for index, points in enumerate((seeds, excluded)) if len(points)}
    if box is not None:
        prompts[2] = np.clip(box.depth_mm(cells.grid) / np.float32(window.step_mm.mean()), -1, 1)
    thickness_mm = min(item.grid.spacing_mm.max() for item in (scan, *scan.others))
    scalars = [
        *((name in scan.heads) - 0.5 for name in SEQUENCES),
        REGION_PROMPT_VALUES[region] if prompts or mask is not None else 0,
        np.log(window.step_mm.prod() ** (1 / 3) / REFERENCE_SPACING_MM),
        np.log(np.clip(thickness_mm, *THICKNESS_RANGE_MM) / REFERENCE_THICKNESS_MM),
    ]
    # Slices come first in memory, which is the layout of the ONNX graph's input.
    inputs = np.zeros((cells.shape[0], INPUT_CHANNEL_COUNT, *cells.shape[1:]), np.float32).swapaxes(0, 1)
    inputs[FIRST_SCALAR_CHANNEL : FIRST_SCALAR_CHANNEL + len(scalars)] = np.reshape(scalars, (-1, 1, 1, 1))
    first_output, logits = 8 * REGIONS.index(region), []
    for axes in flips:
        for index, volume in volumes.items():
            inputs[8 * index : 8 * index + 8] = to_cells(np.flip(volume, axes))
        for index, prompt in prompts.items():
            inputs[FIRST_PROMPT_CHANNEL + index] = np.flip(prompt, axes)
        logits.append(np.flip(to_voxels(run_network(inputs[None])[0, first_output : first_output + 8]), axes))
    return np.mean(logits, 0)


def encode_points(points_ras: Sequence[Array] | Array, cells: Window) -> Array:
    """Return a heat map on `cells` that is 2 at each point and decays with the distance from the nearest."""
    nearest = np.full(cells.shape, np.inf, np.float32)
    for point in points_ras:
        np.minimum(nearest, squared_distance(cells.grid.to_index(point), cells.shape), out=nearest)
    return 2 * np.exp(-np.sqrt(nearest) / POINT_DECAY_CELLS)

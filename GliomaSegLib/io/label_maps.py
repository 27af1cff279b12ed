"""Converts between segments and arrays of label values."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.geometry import Array, Grid, Region, extent
from GliomaSegLib.limits import check_segments
from GliomaSegLib.mask import Mask
from GliomaSegLib.result import Result, Segment
from GliomaSegLib.terminology import PALETTE, STRUCTURES

MAX_LABEL_VALUE = 2**31 - 1
# Grey levels, unlike labels, seldom equal their neighbours. Few small values are labels, however thin they are.
MIN_LABEL_COHERENCE = 0.5
MAX_UNCHECKED_VALUE = 8


@dataclass(frozen=True)
class StoredSegment:
    """Where a segment is in a list of layers: its layer index, its label value, and a region that contains it."""

    layer: int
    value: int
    region: Region
    voxel_count: int


def split_label_map(voxels: Array, grid: Grid, name: str) -> list[Segment]:
    """Return a segment named `Label N` for each value N but 0. Raise GliomaSegError if the values are not labels."""
    error = GliomaSegError(
        f"{name} holds intensities or probabilities, not labels; give a segmentation, or threshold it first."
    )
    if voxels.ndim != 3:
        raise error
    if voxels.dtype.kind == "f":
        voxels = np.nan_to_num(voxels)
    region = extent(voxels)
    voxels = voxels[region]
    values = np.unique(voxels[voxels != 0])
    if not np.allclose(values, values.round(), 0, 0.01) or not ((values > -0.5) & (values <= MAX_LABEL_VALUE)).all():
        raise error
    labels = [int(value) for value in np.unique(values.round()) if value]
    voxels = voxels.round()
    if (
        len(labels) > 2
        and labels[-1] > MAX_UNCHECKED_VALUE
        and _measure_coherence(voxels, labels) < MIN_LABEL_COHERENCE
    ):
        raise error
    check_segments(len(labels), name)
    crop = grid.crop(region)
    return [
        Segment(f"Label {label}", Mask(voxels == label, crop).trimmed(), PALETTE[index % len(PALETTE)], label=label)
        for index, label in enumerate(labels)
    ]


def build_layers(result: Result) -> tuple[list[Array], list[StoredSegment]]:
    """Return label maps on `result.grid`, as few as the overlaps allow, and where each segment is in them."""
    check_segments(len(result.segments), "The segmentation")
    values = assign_label_values(result.segments)
    layers, stored = [np.zeros(result.grid.shape, np.min_scalar_type(max(values, default=0)))], []
    for value, segment in zip(values, result.segments, strict=True):
        region = result.grid.region(result.grid.to_index(segment.mask.grid.corners_ras()))
        voxels = segment.mask.on(result.grid.crop(region))
        index = next((index for index, layer in enumerate(layers) if not layer[region][voxels].any()), len(layers))
        if index == len(layers):
            layers.append(np.zeros_like(layers[0]))
        layers[index][region][voxels] = value
        stored.append(StoredSegment(index, value, region, int(np.count_nonzero(voxels))))
    return layers, stored


def assign_label_values(segments: Sequence[Segment]) -> list[int]:
    """Return distinct values: each segment's own, else its structure's BraTS value, else the lowest unused one."""
    values = [0] * len(segments)
    for candidates in [each.label for each in segments], [STRUCTURES[each.structure].label for each in segments]:
        for index, candidate in enumerate(candidates):
            if not values[index] and candidate and 0 < candidate <= MAX_LABEL_VALUE and candidate not in values:
                values[index] = int(candidate)
    unused = (value for value in count(1) if value not in values)
    return [value or next(unused) for value in values]


def _measure_coherence(voxels: Array, labels: Sequence[int]) -> float:
    """Return the median, over the labels, of the fraction of their labelled neighbours that have the same value."""
    equal_counts, pair_counts = np.zeros((2, len(labels)))
    for axis in range(3):
        planes = np.moveaxis(voxels, axis, 0)
        step = 1 + voxels.size // 2_000_000
        left, right = planes[:-1:step], planes[1::step]
        is_pair = (left != 0) & (right != 0)
        left, right = left[is_pair], right[is_pair]
        for side in left, right:
            indices = np.searchsorted(labels, side)
            pair_counts += np.bincount(indices, minlength=len(labels))
            equal_counts += np.bincount(indices[left == right], minlength=len(labels))
    return float(np.median(np.where(pair_counts > 0, equal_counts / pair_counts.clip(1), 1)))

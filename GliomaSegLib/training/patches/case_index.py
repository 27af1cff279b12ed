"""The points of a packed case that the patch sampler draws from: lesions, healthy brain, its surface and the scalp."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from GliomaSegLib.geometry import Array, bounds, extent
from GliomaSegLib.networks.channels import REGIONS, SEQUENCES
from GliomaSegLib.training.cases import LEVELS, PackedCase

SUBSAMPLE_SPACING_MM = 2.6
MAX_SLAB_THICKNESS_MM = 100.0
MIN_LESION_MM3 = 10.0
MIN_LESION_FRACTION = 0.03  # of the largest lesion's volume
LESION_POINT_COUNT = 400
TISSUE_POINT_COUNT = 600


@dataclass(frozen=True, eq=False)
class CaseIndex:
    """Points are rows of millimetres from the case's first voxel, along its axes.

    `present` and `known` are booleans for SEQUENCES and REGIONS. `brain_distance_mm` is the signed distance from the
    brain surface, positive outside, on every `stride`-th voxel.
    """

    present: Array
    known: Array
    spacing_mm: Array
    centre_mm: Array
    has_skull: bool
    is_slab: bool
    lesions: dict[str, list[Array]]
    tissue_points: Array
    surface_points: Array
    extracranial_points: Array
    stride: Array
    brain_distance_mm: Array


def index_case(case: PackedCase) -> CaseIndex:
    spacing_mm, centre_mm = np.array(case.spacing_mm), np.array(case.centre_mm)
    stride = np.maximum(1, np.round(SUBSAMPLE_SPACING_MM / spacing_mm)).astype(int)
    subsample, step_mm = tuple(slice(None, None, step) for step in stride), stride * spacing_mm
    # Brain tissue is most uniform on T1.
    sequence = next(name for name in ("t1", "t1c", "flair", "t2") if name in case.sequences)
    image = LEVELS[case.codes[case.sequences.index(sequence)][subsample]]
    tumour = case.labels[subsample] > 0
    has_skull = bool(((image > 0.01) & (image < 0.15)).mean() > 0.04)  # air and bone are noisy, not exactly zero
    distance_mm = compute_brain_distance(np.where(tumour, 1, image), step_mm, has_skull)
    healthy = ndimage.distance_transform_edt(~tumour, step_mm) > 6 if tumour.any() else ~tumour
    rng = np.random.default_rng(0)

    def sample_points(mask: Array) -> Array:
        points = np.argwhere(mask) * step_mm if mask.any() else centre_mm[None]
        return points[rng.integers(len(points), size=TISSUE_POINT_COUNT)].astype(np.float32)

    surface_points = sample_points((np.abs(distance_mm + 2) < 2.5) & healthy)
    extracranial = (distance_mm > 0) & (distance_mm < 45) & (image > 0.4) & healthy
    return CaseIndex(
        present=np.isin(SEQUENCES, case.sequences),
        known=np.isin(REGIONS, case.known_regions),
        spacing_mm=spacing_mm,
        centre_mm=centre_mm,
        has_skull=has_skull,
        is_slab=bool((spacing_mm * case.labels.shape).min() < MAX_SLAB_THICKNESS_MM),
        lesions={region: sample_lesions(case.get_region(region), spacing_mm) for region in ("whole", "core")},
        tissue_points=sample_points((distance_mm < -4) & (image > 0.6) & healthy),
        surface_points=surface_points,
        extracranial_points=sample_points(extracranial) if has_skull else surface_points,
        stride=stride,
        brain_distance_mm=distance_mm,
    )


def compute_brain_distance(image: Array, step_mm: Array, has_skull: bool) -> Array:
    """Return the signed distance from the brain surface. With a skull, the brain is the largest compact mass of tissue."""
    if has_skull:
        tissue = ndimage.distance_transform_edt((image > 0.55) & (image < 1.6), step_mm) > 4.5
        components, _ = ndimage.label(tissue)
        largest = components == np.bincount(components[tissue], minlength=2).argmax()
        dilated = np.pad(ndimage.distance_transform_edt(~largest, step_mm) <= 12, 6, mode="edge")
        inside = ndimage.distance_transform_edt(ndimage.binary_fill_holes(dilated), step_mm)[6:-6, 6:-6, 6:-6] > 8
    else:
        smoothed = ndimage.gaussian_filter((image > 0.08).astype(np.float32), 4 / step_mm, mode="constant")
        inside = ndimage.binary_fill_holes(smoothed > 0.42)
    distance_mm = ndimage.distance_transform_edt(~inside, step_mm) - ndimage.distance_transform_edt(inside, step_mm)
    return ndimage.gaussian_filter(distance_mm, 0.8).astype(np.float32)


def sample_lesions(mask: Array, spacing_mm: Array) -> list[Array]:
    """Return random points in each connected component of `mask`, except components that are much smaller than the largest."""
    if not mask.any():
        return []
    crop = extent(mask)
    components, _ = ndimage.label(mask[crop], np.ones((3, 3, 3)))
    sizes = np.bincount(components[mask[crop]])[1:]
    min_size = max(MIN_LESION_FRACTION * sizes.max(), MIN_LESION_MM3 / spacing_mm.prod())
    rng, lesions = np.random.default_rng(0), []
    for label in np.flatnonzero(sizes >= min_size) + 1:
        points = np.argwhere(components == label) + bounds(crop)[0]
        lesions.append((points[rng.integers(len(points), size=LESION_POINT_COUNT)] * spacing_mm).astype(np.float32))
    return lesions

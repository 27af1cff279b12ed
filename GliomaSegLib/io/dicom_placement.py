"""Places a result on the DICOM series that a SEG or RTSTRUCT will refer to."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations, product
from pathlib import Path

import numpy as np

from GliomaSegLib.errors import GliomaSegError, SourceMismatchError
from GliomaSegLib.geometry import Array, Grid, reorient
from GliomaSegLib.io.dicom_series import Series, find_series
from GliomaSegLib.io.images import existing, suffix_of
from GliomaSegLib.mask import Mask
from GliomaSegLib.placement import can_verify_by_uids, check_source, place_on_grid, place_on_scan
from GliomaSegLib.result import Result
from GliomaSegLib.scan import Scan, single_component


def find_source_series(dicom: str | Path | None, choice: str | None) -> Series:
    """Return the series that `export`'s parameters `dicom` and `series` denote."""
    if not dicom or suffix_of(Path(dicom)):
        raise GliomaSegError("DICOM SEG and RTSTRUCT refer to the scan's DICOM series; give its folder (--image).")
    return find_series(existing(dicom), choice)


def place_on_series(result: Result, series: Series) -> Result:
    """Return `placement.place_on_scan`'s result for `series`, decoding its pixels only if the headers do not suffice."""
    if can_verify_by_uids(result, series.grid, series.uids):
        return place_on_grid(result, series.grid)
    scan = _decode_scan(series)
    _check_same_scan(result, scan)
    return place_on_scan(result, scan)


def map_to_series(result: Result, scan: Scan, dicom: str | Path | None, choice: str | None = None) -> Result:
    """Return `result`, which is in the space of `scan`, in the patient space of the series that `scan` was loaded from.

    Hardening a linear transform in Slicer changes a volume's grid but not its voxels, so the masks map back by voxel
    index. `scan` may also have another axis order, or be a crop that was not moved.

    Raises:
        GliomaSegError: If the voxels of `scan` are not those of the series, as after resampling or a warp.
    """
    original = _decode_scan(find_source_series(dicom, choice))
    transform = next(
        (
            grid.affine @ np.linalg.inv(scan.grid.affine)
            for voxels, grid in _generate_candidates(original, scan.grid)
            if _have_equal_values(voxels, scan.voxels)
        ),
        None,
    )
    if transform is None:
        raise GliomaSegError(
            "The volume's voxels are not those of the DICOM series, as after resampling, filtering or a hardened warp; "
            "load the series again and export with that volume, or export as .seg.nrrd."
        )
    _check_same_scan(result, scan)
    segments = []
    for segment in result.segments:
        mask = Mask(segment.mask.voxels, Grid(segment.mask.grid.shape, transform @ segment.mask.grid.affine))
        # The identity of `scan` describes its present position and extent.
        source = original.identity if segment.source and segment.source.matches(scan.identity) else segment.source
        segments.append(replace(segment, mask=mask, source=source))
    return replace(result, segments=tuple(segments), grid=original.grid)


def _check_same_scan(result: Result, scan: Scan) -> None:
    """Refuse even a source that is aligned with `scan`: the match is statistical, and a DICOM file names the patient."""
    if check_source(result.segments, scan.identity):
        raise SourceMismatchError(
            "The segmentation was made on another scan, which resembles this series but may be another patient's; "
            "give the series that it was made on, or add --ignore-source if both are of one patient and visit."
        )


def _decode_scan(series: Series) -> Scan:
    return Scan(single_component(series.voxels(), f"Series {series}"), series.grid, uids=series.uids)


def _generate_candidates(original: Scan, grid: Grid) -> Iterator[tuple[Array, Grid]]:
    """Yield the views of `original` that may hold a volume with `grid`, each with its grid in the series' space."""
    voxels, aligned_grid = reorient(original.voxels, original.grid, grid.axes)
    region = aligned_grid.region(aligned_grid.to_index(grid.corners_ras()))
    if aligned_grid.crop(region).same_as(grid):
        yield voxels[region], aligned_grid.crop(region)
    for order, steps in product(permutations(range(3)), product((1, -1), repeat=3)):
        flips = tuple(slice(None, None, step) for step in steps)
        transposed_grid = Grid(tuple(aligned_grid.shape[axis] for axis in order), aligned_grid.affine[:, [*order, 3]])
        if transposed_grid.shape == grid.shape:
            yield voxels.transpose(order)[flips], transposed_grid.crop(flips)


def _have_equal_values(left: Array, right: Array) -> bool:
    """Compare slice by slice, which bounds memory and stops early. Rescaled values may differ in precision."""
    return all(
        np.allclose(left_slice, right_slice, atol=1e-3) for left_slice, right_slice in zip(left, right, strict=True)
    )

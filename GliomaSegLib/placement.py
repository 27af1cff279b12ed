"""Checks that a segmentation belongs to a scan before the two are used together."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from GliomaSegLib.errors import GliomaSegError, SourceMismatchError
from GliomaSegLib.geometry import Grid, reorient
from GliomaSegLib.identity import Relation, ScanIdentity
from GliomaSegLib.mask import Mask
from GliomaSegLib.result import Result, Segment
from GliomaSegLib.scan import Scan

DEFAULT_NAME = "The segmentation"
ALIGNED_SCAN_FLAG = (
    "A mask was made on another scan that shows the same anatomy in the same position, such as another sequence; "
    "check that both are of the same patient and visit."
)
MISSING_GEOMETRY_FLAG = (
    "A mask has the shape of its scan or reference but no position, so it was placed voxel by voxel; "
    "check that it is not mirrored, and save it with the scan's header."
)
MISMATCHED_GEOMETRY_FLAG = (
    "A mask has the shape of its scan or reference but another position or voxel size, and its own header was used; "
    "if it was drawn on that scan, its volume or position is wrong, so save it with the scan's header."
)
MOVED_SCAN_FLAG = "The scan's position has changed since a mask was made on it, so the mask was moved with it."


def check_source(segments: Sequence[Segment], identity: ScanIdentity, name: str = DEFAULT_NAME) -> tuple[str, ...]:
    """Raise SourceMismatchError if a segment was made on a scan unrelated to the one with `identity`.

    Returns:
        A flag if a segment was made on another scan that is merely aligned with it.
    """
    relations = {source.get_relation(identity) for source in {segment.source for segment in segments} if source}
    if Relation.DIFFERENT in relations or _differs_at_lesion(segments, identity):
        raise SourceMismatchError(
            f"{name} was made on another scan, which differs in its patient, visit or head position; "
            "give the scan that it was made on, or add --ignore-source if the two are aligned."
        )
    return (ALIGNED_SCAN_FLAG,) if Relation.ALIGNED in relations else ()


def place_on_scan(result: Result, scan: Scan, name: str = DEFAULT_NAME) -> Result:
    """Return `place_on_grid`'s result for `scan`, after `check_source`. A second call changes nothing."""
    sources = {segment.source for segment in result.segments if segment.source}
    if sources:
        result = result.with_flags(*check_source(result.segments, scan.identity, name))
        # Equal voxels with another signature: the scan's header has changed, as when a transform is hardened.
        identity = scan.identity
        is_moved = all(
            each.content == identity.content and each.signature not in ("", identity.signature) for each in sources
        )
        if is_moved and not _share_lattice(result.grid, scan.grid):
            result = _follow_moved_scan(result, scan, name)
    if scan.uids != ScanIdentity() and lacks_geometry(result.grid, scan.grid):
        raise GliomaSegError(
            f"{name} has no position, and its voxel order in a DICOM series is unknown; save it with the scan's header."
        )
    return place_on_grid(result, scan.grid, name)


def can_verify_by_uids(result: Result, grid: Grid, uids: ScanIdentity) -> bool:
    """Return whether `place_on_grid` is enough to place `result` on a scan with these headers, without its voxels.

    Matching UIDs do not show whether a transform was hardened since; an equal grid or the content does.
    """
    return not lacks_geometry(result.grid, grid) and all(
        source.get_relation(uids) is Relation.SAME and (not source.content or result.grid.same_as(grid))
        for source in {segment.source for segment in result.segments if segment.source}
    )


def place_on_grid(result: Result, grid: Grid, name: str = DEFAULT_NAME) -> Result:
    """Return `result` with a scan's `grid`. Its masks are not cut, but any part outside `grid` is flagged.

    Raises:
        GliomaSegError: If all of it lies outside `grid`.
    """
    result = adopt_geometry(result, grid)
    flags = flag_clipping(result.unclipped_mask, grid, name)
    return replace(result, grid=grid).with_flags(*flags)


def flag_clipping(mask: Mask, grid: Grid, name: str = DEFAULT_NAME) -> tuple[str, ...]:
    """Return a flag with the volume of `mask` that lies outside `grid`, if any does. Raise if all of it does."""
    corners = grid.to_index(mask.grid.corners_ras())
    if not mask or ((corners > -0.51) & (corners < np.subtract(grid.shape, 0.49))).all():
        return ()
    inside = np.ones(mask.grid.shape, bool)
    for row, size in zip(np.linalg.inv(grid.affine)[:3], grid.shape, strict=True):
        index = mask.grid.along(row[:3], row[3])
        inside &= (index > -0.501) & (index < size - 0.499)
    outside = Mask(mask.voxels & ~inside, mask.grid)
    if outside.volume_ml == mask.volume_ml:
        raise GliomaSegError(f"{name} lies outside the scan; check that they belong together.")
    if not outside:
        return ()
    return (
        f"{outside.volume_ml:.3g} ml of a mask's {mask.volume_ml:.3g} ml lies outside the scan, "
        "and is missing from whatever is written or computed on the scan's grid.",
    )


def lacks_geometry(mask_grid: Grid, grid: Grid) -> bool:
    """Return whether `mask_grid` has the shape of `grid` but, unlike it, a library's default position."""
    return (
        mask_grid.shape == grid.shape
        and _is_default_geometry(mask_grid)
        and not mask_grid.same_as(grid)
        and not (
            _is_default_geometry(grid) and np.allclose(grid.spacing_mm, 1) and not np.allclose(mask_grid.spacing_mm, 1)
        )
    )


def adopt_geometry(result: Result, grid: Grid) -> Result:
    """Return `result` placed voxel by voxel on `grid` and flagged, if it was saved without geometry.

    If it has the shape of `grid` but another geometry, and no source scan to explain that, it is only flagged.
    """
    if lacks_geometry(result.grid, grid):
        return _move_result(result, result.grid, grid).with_flags(MISSING_GEOMETRY_FLAG)
    has_equal_size = sorted(result.grid.shape) == sorted(grid.shape)
    has_source = any(segment.source for segment in result.segments)
    if has_equal_size and not has_source and not _is_within_half_voxel(result.grid, grid):
        return result.with_flags(MISMATCHED_GEOMETRY_FLAG)
    return result


def _is_within_half_voxel(left: Grid, right: Grid) -> bool:
    """Return whether `left`, in any axis order, has the shape of `right` and lies within half a voxel of it."""
    left = _reorient_grid(left, right)
    distance_mm = np.abs(left.corners_ras() - right.corners_ras()).max()
    return left.shape == right.shape and bool(distance_mm < 0.5 * right.spacing_mm.min())


def _differs_at_lesion(segments: Sequence[Segment], identity: ScanIdentity) -> bool:
    return any(segment.source and segment.source.differs_at(segment.mask, identity) for segment in segments)


def _is_default_geometry(grid: Grid) -> bool:
    """An array saved without a header has its origin at 0, and the identity direction in RAS (nibabel) or LPS (ITK)."""
    directions = grid.axes[::-1]
    is_identity = np.array_equal(directions, np.eye(3)) or np.array_equal(directions, np.diag([-1, -1, 1]))
    return is_identity and not grid.affine[:3, 3].any()


def _share_lattice(left: Grid, right: Grid) -> bool:
    """Return whether `left` is `right` in any axis order, or a crop of it."""
    has_equal_size = sorted(left.shape) == sorted(right.shape)
    return _reorient_grid(left, right).same_as(right) if has_equal_size else left.shares_lattice(right)


def _reorient_grid(grid: Grid, target: Grid) -> Grid:
    return reorient(np.broadcast_to(False, grid.shape), grid, target.axes)[1]


def _follow_moved_scan(result: Result, scan: Scan, name: str) -> Result:
    """Move `result` with its scan. Its grid is the scan's former grid if that reproduces the stored signature."""
    signature = next(segment.source.signature for segment in result.segments if segment.source)
    stored = ScanIdentity(signature=signature)
    if stored.get_relation(ScanIdentity(signature=scan.identity.signature)) is Relation.SAME and (
        sorted(result.grid.shape) != sorted(scan.grid.shape) or _is_within_half_voxel(result.grid, scan.grid)
    ):
        return result
    for former in (result.grid, _reorient_grid(result.grid, scan.grid)):
        if former.shape == scan.grid.shape and Scan(scan.voxels, former).identity.signature == signature:
            moved = _move_result(result, former, scan.grid)
            segments = tuple(replace(each, source=each.source and scan.identity) for each in moved.segments)
            return replace(moved, segments=segments).with_flags(MOVED_SCAN_FLAG)
    raise SourceMismatchError(
        f"{name} was made on this scan in another position; apply the scan's transform to it too, "
        "or add --ignore-source if the two are aligned."
    )


def _move_result(result: Result, source: Grid, target: Grid) -> Result:
    """Return `result` on `target`, with each voxel at the index that it has in `source`."""
    transform = target.affine @ np.linalg.inv(source.affine)
    segments = tuple(
        replace(each, mask=Mask(each.mask.voxels, Grid(each.mask.grid.shape, transform @ each.mask.grid.affine)))
        for each in result.segments
    )
    return replace(result, segments=segments, grid=target)

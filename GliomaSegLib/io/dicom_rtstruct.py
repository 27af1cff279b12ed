"""Reads a DICOM RT Structure Set, and rasterizes each ROI on slices at the spacing of its contours."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import count, pairwise

import numpy as np
from pydicom import Dataset

from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.geometry import LPS_TO_RAS, Array, Grid
from GliomaSegLib.identity import ScanIdentity
from GliomaSegLib.io.dicom_contours import rasterize_polygons
from GliomaSegLib.io.dicom_files import make_identity
from GliomaSegLib.io.dicom_metadata import apply_item_tags, read_code, read_record, read_tags
from GliomaSegLib.io.dicom_planes import (
    MAX_SLICE_SPACING_MM,
    MIN_PARALLEL_COSINE,
    PLANE_TOLERANCE,
    find_adjacent_gap,
    find_parallel_axis,
    infer_slice_spacing,
)
from GliomaSegLib.limits import MAX_VOXELS, check_segments, check_voxels
from GliomaSegLib.mask import Mask, common_grid
from GliomaSegLib.result import Result, Segment
from GliomaSegLib.segment_tags import decode_result
from GliomaSegLib.terminology import YELLOW, Colour

CONTOUR_PIXEL_MM = 0.5
MIN_CONTOUR_AREA_MM2 = 1e-4
CLOSED_TYPES = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")


@dataclass(frozen=True, eq=False)
class Roi:
    """An item of StructureSetROISequence, with the items of ROIContourSequence that refer to it."""

    number: int
    definition: Dataset
    contour_items: list[Dataset]

    @property
    def name(self) -> str:
        return str(self.definition.get("ROIName") or f"ROI {self.number}")

    @cached_property
    def contours(self) -> list[Dataset]:
        return [contour for item in self.contour_items for contour in item.get("ContourSequence") or []]

    @cached_property
    def polygons_ras(self) -> list[Array]:
        """The vertices of each contour that encloses an area."""
        polygons = [_get_vertices(item) for item in self.contours if item.ContourGeometricType in CLOSED_TYPES]
        return [vertices for vertices in polygons if len(vertices) > 2 and _encloses_area(vertices)]

    @cached_property
    def normal_ras(self) -> Array:
        centred = np.concatenate([vertices - vertices.mean(0) for vertices in self.polygons_ras])
        return np.linalg.eigh(centred.T @ centred)[1][:, 0]

    @cached_property
    def heights_mm(self) -> Array:
        return np.array([vertices.mean(0) for vertices in self.polygons_ras]) @ self.normal_ras

    @property
    def declared_spacing_mm(self) -> float:
        planes = self.contour_items[0].get("SourcePixelPlanesCharacteristicsSequence") or [Dataset()]
        return abs(float(planes[0].get("SpacingBetweenSlices") or 0))

    @property
    def colour(self) -> Colour:
        rgb = np.array(self.contour_items[0].get("ROIDisplayColor") if self.contour_items else None, float)
        red, green, blue = rgb.clip(0, 255) / 255 if rgb.size == 3 else YELLOW
        return float(red), float(green), float(blue)


def read_rtstruct(header: Dataset, scan_grid: Grid | None, scan_identity: ScanIdentity | None) -> Result:
    """Return a segment for each ROI. No contour is clipped, so the result's grid may exceed `scan_grid`.

    Args:
        header: The structure set.
        scan_grid: Supplies the pixels for contours parallel to its slices. Others get CONTOUR_PIXEL_MM pixels.
        scan_identity: Tells whether `scan_grid` is that of the referenced series, and so has the contours' thickness.
    """
    rois, record = _collect_rois(header), read_record(header)
    stored_grid = Grid(record["shape"], record["affine"]) if "affine" in record else None
    observations = {item.get("ReferencedROINumber"): item for item in header.get("RTROIObservationsSequence") or []}
    segments, flags = [], list[str]()
    empty_grid, voxel_count = scan_grid or stored_grid or Grid((1, 1, 1), np.eye(4)), 0
    unused_labels = count(max([0, *(roi.number for roi in rois)]) + 1)
    for roi in rois:
        source, mask = _get_source(header, roi), Mask.empty(empty_grid)
        if skipped_count := len(roi.contours) - len(roi.polygons_ras):
            flags.append(f"ROI '{roi.name}': {skipped_count} contour(s) are points or lines, and were skipped.")
            if not roi.polygons_ras:
                continue
        if roi.polygons_ras:
            scan_series = scan_identity.series if scan_identity else ""
            # GliomaSeg contours every slice of a mask, so gaps in its files are real, even if they store no grid.
            is_own_scan = header.get("Manufacturer") == "GliomaSeg" and scan_series in ("", source.series)
            exact_grid = stored_grid or (scan_grid if is_own_scan else None)
            if exact_grid and _lies_on_slices(roi, exact_grid):
                mask = _rasterize_roi(roi, exact_grid, flags)
            else:
                is_source = bool(scan_series) and source.series == scan_series
                lattice = _choose_lattice(roi, rois, scan_grid, is_source, flags)
                mask = _fill_skipped_slices(roi, _rasterize_roi(roi, lattice, flags), flags)
        if (voxel_count := voxel_count + mask.voxels.size) > MAX_VOXELS:
            raise GliomaSegError(f"The RTSTRUCT's ROIs span over {MAX_VOXELS:,} voxels in total; export fewer ROIs.")
        code = read_code(observations.get(roi.number, Dataset()), "RTROIIdentificationCodeSequence")
        label = roi.number if roi.number > 0 else next(unused_labels)  # plastimatch counts from 0.
        segment = Segment(roi.name, mask, roi.colour, code, label)
        segments.append(apply_item_tags(segment, roi.definition, source))
    grid = _choose_result_grid([segment.mask for segment in segments if segment.mask], empty_grid)
    return decode_result(segments, grid, [read_tags(roi.definition) for roi in rois]).with_flags(*flags)


def _collect_rois(header: Dataset) -> list[Roi]:
    definitions = {int(item.ROINumber): item for item in header.StructureSetROISequence}
    if len(definitions) < len(header.StructureSetROISequence):
        raise GliomaSegError("The RTSTRUCT gives two ROIs the same ROINumber; export it again.")
    contour_items = defaultdict(list)
    for item in header.ROIContourSequence:
        contour_items[int(item.ReferencedROINumber)].append(item)
    numbers = dict.fromkeys([*definitions, *contour_items])
    check_segments(len(numbers), "The RTSTRUCT")
    return [Roi(number, definitions.get(number, Dataset()), contour_items[number]) for number in numbers]


def _get_source(header: Dataset, roi: Roi) -> ScanIdentity:
    references = header.get("ReferencedFrameOfReferenceSequence") or [header]
    frame_uid = roi.definition.get("ReferencedFrameOfReferenceUID") or references[0].get("FrameOfReferenceUID")
    series_uids = [
        series.get("SeriesInstanceUID")
        for reference in references
        if len(references) == 1 or reference.get("FrameOfReferenceUID") == frame_uid
        for study in reference.get("RTReferencedStudySequence") or []
        for series in study.get("RTReferencedSeriesSequence") or []
    ]
    return make_identity(header, series_uids[0] if series_uids else None, frame_uid)


def _get_vertices(contour: Dataset) -> Array:
    """Raise ValueError if ContourData is malformed or shorter than NumberOfContourPoints."""
    # Parsing the raw text avoids an object for each number. It also reads data over 64 kB, which is stored as UN.
    value = contour.get_item("ContourData").value if "ContourData" in contour else None
    numbers = value.strip(b" \0").split(b"\\") if value and isinstance(value, bytes) else value or []
    vertices = np.array(numbers, float).reshape(-1, 3)
    if not np.isfinite(vertices).all() or len(vertices) < int(contour.get("NumberOfContourPoints") or 0) - 1:
        raise ValueError("ContourData is incomplete")
    return vertices @ LPS_TO_RAS


def _encloses_area(vertices: Array) -> bool:
    offsets = vertices - vertices[0]
    return bool(np.linalg.norm(np.cross(offsets[:-1], offsets[1:]), axis=1).sum() > 2 * MIN_CONTOUR_AREA_MM2)


def _lies_on_slices(roi: Roi, grid: Grid) -> bool:
    indices = (grid.to_index(vertices)[:, 0] for vertices in roi.polygons_ras)
    return all(np.abs(index - index[0].round()).max() <= PLANE_TOLERANCE for index in indices)


def _choose_lattice(roi: Roi, rois: list[Roi], scan_grid: Grid | None, is_source: bool, flags: list[str]) -> Grid:
    """Return a grid, of arbitrary extent, whose slices along axis 0 are the planes of `roi`'s contours."""
    normal = roi.normal_ras
    if max(np.ptp(vertices @ normal) for vertices in roi.polygons_ras) > 1:
        raise GliomaSegError(
            f"The contours of ROI '{roi.name}' do not lie on parallel planes; convert it to a segmentation in Slicer."
        )
    parallel_axis = find_parallel_axis(scan_grid, normal) if scan_grid else None
    scan_spacing_mm = parallel_axis[1] if parallel_axis else 0.0
    parallel_rois = [
        other for other in rois if other.polygons_ras and abs(other.normal_ras @ normal) > MIN_PARALLEL_COSINE
    ]
    file_gap_mm = min(filter(None, (find_adjacent_gap(other.heights_mm) for other in parallel_rois)), default=0.0)
    slab_mm = abs(float(roi.contours[0].get("ContourSlabThickness") or 0))
    fallbacks_mm = [scan_spacing_mm if is_source else 0.0, slab_mm, file_gap_mm, scan_spacing_mm]
    spacing_mm = infer_slice_spacing(roi.heights_mm, roi.declared_spacing_mm, fallbacks_mm, f"ROI '{roi.name}'")
    is_known = any((roi.declared_spacing_mm, slab_mm, file_gap_mm, is_source))
    if not is_known or (is_source and 0 < 1.5 * scan_spacing_mm < spacing_mm):
        flags.append(f"ROI '{roi.name}': each contour was taken as {spacing_mm:.3g} mm thick; check its volume.")
    if scan_grid and parallel_axis:
        axis = parallel_axis[0]
        affine = scan_grid.affine[:, [axis, *(other for other in range(3) if other != axis), 3]]
        scan_lattice = Grid((1, 1, 1), affine)
        if abs(spacing_mm / scan_spacing_mm - 1) < PLANE_TOLERANCE and _lies_on_slices(roi, scan_lattice):
            return scan_lattice
        # Keeping the scan's pixel centres makes a later resampling to it exact within each slice.
        affine[:3, 3] += affine[:3, 0] * scan_lattice.to_index(roi.polygons_ras[0])[:, 0].mean()
        affine[:3, 0] *= spacing_mm / scan_spacing_mm
        if _lies_on_slices(roi, lattice := Grid((1, 1, 1), affine)):
            return lattice
    row_axis = np.cross(normal, np.eye(3)[np.abs(normal).argmin()])
    row_axis /= np.linalg.norm(row_axis)
    in_plane_steps = CONTOUR_PIXEL_MM * np.array([row_axis, np.cross(normal, row_axis)])
    affine = np.eye(4)
    # The offset keeps pixel centres off the round coordinates on which contours' edges often lie.
    origin = normal * roi.heights_mm.min() + 0.49 * in_plane_steps.sum(0)
    affine[:3] = np.column_stack([normal * spacing_mm, *in_plane_steps, origin])
    return Grid((1, 1, 1), affine)


def _rasterize_roi(roi: Roi, lattice: Grid, flags: list[str]) -> Mask:
    polygons_by_slice = defaultdict(list)
    indices = lattice.to_index(np.concatenate(roi.polygons_ras))
    start, shift = indices.min(0).round(), np.eye(4)
    shift[:3, 3] = start
    shape = [int(size) for size in indices.max(0).round() - start + 1]
    check_voxels(shape, f"ROI '{roi.name}'")
    grid = Grid(tuple(shape), lattice.affine @ shift)
    for polygon in map(grid.to_index, roi.polygons_ras):
        polygons_by_slice[round(polygon[:, 0].mean())].append(polygon[:, 1:])
    use_xor = any(contour.ContourGeometricType == "CLOSEDPLANAR_XOR" for contour in roi.contours)
    voxels, duplicate_count = np.zeros(grid.shape, bool), 0
    for index, polygons in polygons_by_slice.items():
        voxels[index], slice_duplicate_count = rasterize_polygons(grid.shape[1:], polygons, use_xor)
        duplicate_count += slice_duplicate_count
    if duplicate_count:
        flags.append(f"ROI '{roi.name}': {duplicate_count} duplicate contour(s) were skipped.")
    if not voxels.any():
        flags.append(f"ROI '{roi.name}' is empty, because its contours enclose no pixel centre.")
    return Mask(voxels, grid).trimmed()


def _fill_skipped_slices(roi: Roi, mask: Mask, flags: list[str]) -> Mask:
    """Return `mask` with evenly skipped slices copied from the nearest contours. Flag these, and other short gaps."""
    voxels, counts = mask.voxels.copy(), Counter[bool]()
    contoured = np.flatnonzero(voxels.any((1, 2))).tolist()
    gaps = np.pad(np.diff(contoured), 1)
    for position, (lower, upper) in enumerate(pairwise(contoured), 1):
        is_short_gap = 1 < upper - lower <= MAX_SLICE_SPACING_MM / mask.grid.spacing_mm[0]
        if is_short_gap and (voxels[lower] & voxels[upper]).any():
            is_regular = bool(gaps[position] in (gaps[position - 1], gaps[position + 1]))
            counts[is_regular] += upper - lower - 1
            if is_regular:
                middle = (lower + upper) // 2 + 1
                voxels[lower:middle], voxels[middle:upper] = voxels[lower], voxels[upper]
    if counts[True]:
        flags.append(f"ROI '{roi.name}': {counts[True]} skipped slice(s) were filled from the nearest contours.")
    if counts[False]:
        flags.append(f"ROI '{roi.name}': {counts[False]} slice(s) between its contours have none, and were left empty.")
    return Mask(voxels, mask.grid)


def _choose_result_grid(masks: list[Mask], preferred_grid: Grid) -> Grid:
    """Return `preferred_grid` if it represents every mask exactly, else a grid that holds them all."""
    for mask in masks:
        indices = preferred_grid.to_index(mask.grid.corners_ras()) + 0.5
        is_aligned = np.allclose(indices, indices.round(), atol=0.01) and np.isclose(
            mask.grid.voxel_mm3, preferred_grid.voxel_mm3, rtol=0.01
        )
        if not is_aligned or (indices.round() < 0).any() or (indices.round() > preferred_grid.shape).any():
            return common_grid(masks)
    return preferred_grid

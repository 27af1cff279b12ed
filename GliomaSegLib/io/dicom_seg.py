"""Reads a DICOM Segmentation object: binary, fractional or label map."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pydicom
from pydicom import Dataset
from pydicom.pixels import get_decoder, pixel_array
from pydicom.pixels.utils import get_expected_length

from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.geometry import LPS_TO_RAS, Array, Grid, extent
from GliomaSegLib.identity import ScanIdentity
from GliomaSegLib.io.dicom_files import Frame, frame_count, have_same_plane_geometry, make_identity
from GliomaSegLib.io.dicom_metadata import apply_item_tags, read_code, read_tags
from GliomaSegLib.io.dicom_planes import PLANE_TOLERANCE, SAME_PLANE_MM, find_parallel_axis, infer_slice_spacing
from GliomaSegLib.libraries import require
from GliomaSegLib.limits import check_segments, check_voxels
from GliomaSegLib.mask import Mask
from GliomaSegLib.result import Result, Segment
from GliomaSegLib.segment_tags import decode_result
from GliomaSegLib.terminology import YELLOW, Code, Colour

BACKGROUND = Code("125040", "Background", "DCM")
MAX_GAPPED_THICKNESS = 0.51  # fraction of the slice spacing, up to which a second frame would fit between two

# A frame's part of one segment: the grid index of its first pixel, and its pixels cropped to their bounding box.
type Patch = tuple[Array, Array]


def read_seg(path: Path, header: Dataset, scan_grid: Grid | None) -> Result:
    """Return the segments on the grid of the frames. `scan_grid` is used only if the file has no slice spacing."""
    check_voxels([frame_count(header), header.Rows, header.Columns], path.name)
    descriptions = {int(item.SegmentNumber): item for item in header.SegmentSequence}
    check_segments(len(descriptions), path.name)
    if len(descriptions) < len(header.SegmentSequence):
        raise GliomaSegError(f"{path.name} gives two segments the same SegmentNumber; export it again.")
    pixels = _decode_pixels(path, header)
    frames = [Frame(header, index) for index in range(len(pixels))]
    grid, frame_origins = _compute_grid(frames, scan_grid, path.name)
    flags = _flag_slice_gaps(frames[0], grid, scan_grid)
    is_label_map = header.get("SegmentationType") == "LABELMAP"
    background_numbers = _get_background_numbers(header, descriptions) if is_label_map else set()
    if is_label_map:
        patches = _split_label_map(pixels, frame_origins, background_numbers, path.name)
    else:
        patches = _split_by_frame(frames, pixels, frame_origins)
    segments, source = [], _get_source(header)
    for number in sorted((descriptions.keys() | patches.keys()) - background_numbers):
        if number not in descriptions:
            flags.append(f"The DICOM SEG does not describe its segment {number}, which was read as 'Label {number}'.")
        item = descriptions.get(number, Dataset())
        name = str(item.get("SegmentLabel") or f"Label {number}")
        code = read_code(item, "SegmentedPropertyTypeCodeSequence")
        if code == BACKGROUND:
            continue
        segment = Segment(name, _assemble_mask(patches[number], grid), _get_colour(item), code, number)
        if patches[number] and not segment.mask:
            flags.append(f"Segment '{name}' is empty, because none of its fractional values reaches a half.")
        segments.append(apply_item_tags(segment, item, source))
    return decode_result(segments, grid, list(map(read_tags, descriptions.values()))).with_flags(*flags)


def _get_source(header: Dataset) -> ScanIdentity:
    series = (header.get("ReferencedSeriesSequence") or [Dataset()])[0]
    return make_identity(header, series.get("SeriesInstanceUID"), header.get("FrameOfReferenceUID"))


def _compute_grid(frames: list[Frame], scan_grid: Grid | None, name: str) -> tuple[Grid, Array]:
    """Return the smallest grid that holds all frames, and the index of each frame's first pixel in it."""
    try:
        is_one_stack, normal = have_same_plane_geometry(frames), frames[0].normal_lps
        positions = np.array([frame.position_lps for frame in frames])
    except (TypeError, ValueError) as error:
        raise GliomaSegError(f"{name} has frames with no position or pixel size; export it again.") from error
    if not is_one_stack:
        raise GliomaSegError(f"{name} mixes orientations or pixel sizes; export each segment to a file of its own.")
    heights = positions @ normal
    first, last = frames[heights.argmin()], frames[heights.argmax()]
    parallel_axis = find_parallel_axis(scan_grid, LPS_TO_RAS @ normal) if scan_grid else None
    thickness_mm, scan_spacing_mm = first.get_measure("SliceThickness"), parallel_axis[1] if parallel_axis else 0.0
    # The scan's slices may be further apart than they are thick. If they are much thinner, it is not the source.
    fallbacks_mm = [scan_spacing_mm] if scan_spacing_mm >= thickness_mm else [thickness_mm, scan_spacing_mm]
    # If the scan confirms the thickness, evenly spaced frames further apart have omitted empty ones between them.
    confirmed_mm = scan_spacing_mm if np.isclose(scan_spacing_mm, thickness_mm, rtol=0.01) else 0.0
    spacing_mm = infer_slice_spacing(
        heights, first.get_measure("SpacingBetweenSlices") or confirmed_mm, [*fallbacks_mm, thickness_mm], name
    )
    slice_steps = [normal * spacing_mm]
    if np.ptp(heights) > SAME_PLANE_MM:  # Under gantry tilt the frames do not advance along their normal.
        slice_steps.insert(0, (last.position_lps - first.position_lps) * spacing_mm / np.ptp(heights))
    for slice_step in slice_steps:
        lattice = first.make_grid(1, slice_step)
        indices = lattice.to_index(positions @ LPS_TO_RAS)
        if np.abs(indices - indices.round()).max() <= PLANE_TOLERANCE:
            origins, shift = indices.round().astype(int), np.eye(4)
            shift[:3, 3] = origins.min(0)
            shape = (np.ptp(origins, axis=0) + lattice.shape).tolist()
            check_voxels(shape, name)
            return Grid(shape, lattice.affine @ shift), origins - origins.min(0)
    raise GliomaSegError(f"The frames of {name} do not lie on one grid; export each segment to a file of its own.")


def _flag_slice_gaps(frame: Frame, grid: Grid, scan_grid: Grid | None) -> list[str]:
    """Return a flag if an inferred slice spacing leaves room for omitted frames, and the scan does not confirm it."""
    thickness_mm, spacing_mm = frame.get_measure("SliceThickness"), grid.spacing_mm[0]
    is_known = frame.get_measure("SpacingBetweenSlices") or (scan_grid and grid.shares_lattice(scan_grid))
    if is_known or not 0 < thickness_mm < MAX_GAPPED_THICKNESS * spacing_mm:
        return []
    return [
        f"The DICOM SEG's frames are {thickness_mm:.3g} mm thick but {spacing_mm:.3g} mm apart, and were read as "
        "adjacent slices; if empty slices lie between them, give its scan (--image)."
    ]


def _decode_pixels(path: Path, header: Dataset) -> Array:
    """Return an array of shape (frames, rows, columns)."""
    syntax = header.file_meta.TransferSyntaxUID
    try:
        has_decoder = get_decoder(syntax).is_available
    except NotImplementedError:
        has_decoder = False
    if not has_decoder:
        raise GliomaSegError(
            f"{path.name} uses the compression '{syntax.name}', which has no decoder; save it uncompressed."
        )
    dataset = pydicom.dcmread(path, force=True)
    # pydicom ignores surplus bytes, which mean uncounted frames, or padding that would shift every later frame.
    if not syntax.is_encapsulated and len(dataset.PixelData) > get_expected_length(dataset) + 1:
        raise ValueError("PixelData is longer than Rows, Columns and NumberOfFrames imply")
    return pixel_array(dataset, allow_excess_frames=False).reshape(frame_count(header), header.Rows, header.Columns)


def _get_background_numbers(header: Dataset, descriptions: dict[int, Dataset]) -> set[int]:
    """Return the values of a label map that are no segment."""
    coded = {
        number
        for number, item in descriptions.items()
        if read_code(item, "SegmentedPropertyTypeCodeSequence") == BACKGROUND
    }
    return {0, int(header.get("PixelPaddingValue") or 0), *coded}


def _split_label_map(
    pixels: Array, frame_origins: Array, background_numbers: set[int], name: str
) -> defaultdict[int, list[Patch]]:
    patches = defaultdict(list)
    for plane, origin in zip(pixels, frame_origins, strict=True):
        for number in set(np.flatnonzero(np.bincount(plane.ravel())).tolist()) - background_numbers:
            patches[number].append(_crop_patch(plane == number, origin))
            check_segments(len(patches), name)
    return patches


def _split_by_frame(frames: list[Frame], pixels: Array, frame_origins: Array) -> defaultdict[int, list[Patch]]:
    header, patches = frames[0].header, defaultdict(list)
    # Some writers declare a MaximumFractionalValue of 255 but store a binary mask as 0 and 1.
    maximum = int(header.get("MaximumFractionalValue") or pixels.max()) if pixels.max() > 1 else 1
    only_number = header.SegmentSequence[0].SegmentNumber if len(header.SegmentSequence) == 1 else None
    for frame, plane, origin in zip(frames, pixels, frame_origins, strict=True):
        if plane.any():
            number = int(frame.get("SegmentIdentificationSequence", "ReferencedSegmentNumber", only_number))
            patches[number].append(_crop_patch(plane >= (maximum + 1) // 2, origin))
    return patches


def _crop_patch(plane: Array, origin: Array) -> Patch:
    rows, columns = extent(plane)
    return origin + np.array([0, rows.start, columns.start]), plane[rows, columns].copy()


def _assemble_mask(patches: list[Patch], grid: Grid) -> Mask:
    patches = [(origin, pixels) for origin, pixels in patches if pixels.size]
    if not patches:
        return Mask.empty(grid)
    start = np.min([origin for origin, _ in patches], axis=0)
    stop = np.max([origin + np.array([1, *pixels.shape]) for origin, pixels in patches], axis=0)
    voxels = np.zeros(stop - start, bool)
    for origin, pixels in patches:
        index, row, column = origin - start
        voxels[index, row : row + pixels.shape[0], column : column + pixels.shape[1]] |= pixels
    return Mask(voxels, grid.crop(tuple(map(slice, start, stop))))


def _get_colour(item: Dataset) -> Colour:
    if not (lab := item.get("RecommendedDisplayCIELabValue")):
        return YELLOW
    red, green, blue = require("highdicom").color.CIELabColor.from_dicom_value(lab).to_rgb(clip=True)
    return red / 255, green / 255, blue / 255

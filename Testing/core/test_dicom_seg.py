"""Reading SEG files that dcmqi and highdicom wrote."""

from pathlib import Path

import highdicom
import numpy as np
import pydicom
import pytest
from dicom_samples import (
    assert_same_mask,
    edit_file,
    list_files,
    make_axial_grid,
    save_series,
    set_attributes,
    write_seg_with_dcmqi,
)
from pydicom.uid import JPEGLSLossless, RLELossless, generate_uid
from samples import ellipsoid, grid_of, save_scan

from GliomaSegLib import GliomaSegError, Mask, Scan, read_result
from GliomaSegLib.io.dicom_files import read_uids
from GliomaSegLib.terminology import ENHANCING, MASS, OEDEMA, Code, Structure

GRID = make_axial_grid()
BALL = ellipsoid(GRID)
pytestmark = pytest.mark.usefixtures("here")


def write_seg_with_highdicom(pixels, segmentation_type="BINARY", codes=(MASS,), **options):
    sources = list(map(pydicom.dcmread, list_files(save_series("study", GRID))))
    concepts = [highdicom.sr.CodedConcept(code.value, code.scheme, code.meaning) for code in codes]
    descriptions = [
        highdicom.seg.SegmentDescription(number, f"Region {number}", concept, concept, "MANUAL")
        for number, concept in enumerate(concepts, 1)
    ]
    instance = (generate_uid(), 9, generate_uid(), 1, "Test", "Test", "1", "1")
    highdicom.seg.Segmentation(sources, pixels, segmentation_type, descriptions, *instance, **options).save_as("a.dcm")


def set_pixel_measures(**attributes):
    edit_file("a.dcm", lambda seg: seg.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].update(attributes))


@pytest.mark.parametrize("grid", [GRID, grid_of((16, 41, 45), (3, 0.9, 1.1), (12, -20, 33))], ids=["axial", "oblique"])
@pytest.mark.parametrize(
    "options",
    [
        (),
        ("--skip", "0"),
        ("--segmentationType", "labelmap"),
        ("--segmentationType", "labelmap", "--compress", "deflate"),
    ],
    ids=" ".join,
)
def test_read_dcmqi_seg(grid, options):
    ball, core = ellipsoid(grid), ellipsoid(grid, radii=6)
    labels = save_scan(Scan(ball.voxels.astype(np.int16) + core.voxels, grid), "labels.nrrd")
    write_seg_with_dcmqi("a.dcm", labels, save_series("study", grid), {1: OEDEMA, 2: ENHANCING}, *options)

    result = read_result("a.dcm")

    oedema, enhancing = result.segments
    assert_same_mask(oedema.mask, ball.without(core))
    assert_same_mask(enhancing.mask, core)
    assert (oedema.structure, oedema.label) == (Structure.OEDEMA, 1)
    assert (enhancing.structure, enhancing.label) == (Structure.ENHANCING, 2)
    assert oedema.source == enhancing.source == read_uids(list_files("study")[0])
    assert result.flags == ()


@pytest.mark.parametrize(
    ("segmentation_type", "options"),
    [
        ("BINARY", {}),
        ("BINARY", {"omit_empty_frames": False}),
        ("FRACTIONAL", {"transfer_syntax_uid": RLELossless}),
        ("LABELMAP", {}),
        ("LABELMAP", {"transfer_syntax_uid": JPEGLSLossless}),
    ],
)
def test_read_highdicom_seg(segmentation_type, options):
    write_seg_with_highdicom(BALL.voxels.astype(np.uint8), segmentation_type, **options)
    (segment,) = read_result("a.dcm").segments
    assert_same_mask(segment.mask, BALL)


@pytest.mark.parametrize("maximum", [100, 255])
def test_fractional_seg_is_thresholded_at_half(maximum):
    fractions = np.stack([np.where(BALL.voxels, 0.51, 0.49), BALL.voxels * 0.3], -1)
    write_seg_with_highdicom(fractions, "FRACTIONAL", (MASS, MASS), max_fractional_value=maximum)
    result = read_result("a.dcm")
    assert_same_mask(result.segments[0].mask, BALL)
    assert result.flags == ("Segment 'Region 2' is empty, because none of its fractional values reaches a half.",)


def test_label_map_background_may_be_nonzero():
    write_seg_with_highdicom(2 - BALL.voxels.astype(np.uint8), "LABELMAP", (MASS, Code("125040", "Empty", "DCM")))
    (segment,) = read_result("a.dcm").segments
    assert_same_mask(segment.mask, BALL)


def test_undescribed_label_is_read_and_flagged():
    write_seg_with_highdicom(BALL.voxels * np.uint8(2), "LABELMAP", (MASS, MASS))
    edit_file("a.dcm", lambda seg: seg.SegmentSequence.pop())
    result = read_result("a.dcm")
    assert_same_mask(result.only([2]).mask, BALL)
    assert "does not describe its segment 2" in result.flags[0]


def test_retired_snomed_code_gives_structure():
    write_seg_with_highdicom(BALL.voxels, codes=[Code("M-36300", "Edema", "SRT")])
    assert read_result("a.dcm").segments[0].structure is Structure.OEDEMA


@pytest.mark.parametrize(
    ("slice_indices", "thickness_mm", "scan_grid"),
    [
        ([4, 5, 6, 11], 1, None),
        ([4, 5, 6], 6, None),
        ([4, 5], 2.4, None),
        ([4, 11], 3, None),
        ([4], 3, None),
        ([4], 2.4, GRID),
        ([4], 3, make_axial_grid(1, 48)),
    ],
)
def test_slice_spacing_is_inferred_when_missing(slice_indices, thickness_mm, scan_grid):
    voxels = np.zeros(GRID.shape, bool)
    voxels[slice_indices, 10:20, 10:20] = True
    write_seg_with_highdicom(voxels)
    set_pixel_measures(SpacingBetweenSlices=None, SliceThickness=thickness_mm)
    assert_same_mask(read_result("a.dcm", scan_grid).segments[0].mask, Mask(voxels, GRID))


def test_frames_on_every_second_slice_follow_scan_or_are_flagged():
    voxels = np.zeros(GRID.shape, bool)
    voxels[[4, 6, 8], 10:20, 10:20] = True
    write_seg_with_highdicom(voxels)
    set_pixel_measures(SpacingBetweenSlices=None, SliceThickness=3)
    result = read_result("a.dcm", GRID)
    assert (result.segments[0].mask.volume_ml, result.flags) == (pytest.approx(Mask(voxels, GRID).volume_ml), ())
    assert "3 mm thick but 6 mm apart" in read_result("a.dcm").flags[0]


def test_frames_with_different_origins_keep_their_positions():
    def shift_second_frame(seg):
        seg.PerFrameFunctionalGroupsSequence[1].PlanePositionSequence[0].ImagePositionPatient[0] += 7

    voxels = np.zeros(GRID.shape, bool)
    voxels[4:7, 10:20, 10:20] = True
    write_seg_with_highdicom(voxels)
    edit_file("a.dcm", shift_second_frame)
    voxels[5] = np.roll(voxels[5], 7, axis=1)
    assert_same_mask(read_result("a.dcm").segments[0].mask, Mask(voxels, GRID))


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"Rows": 60000, "Columns": 60000}, "over the limit"),
        ({"NumberOfFrames": 2}, "damaged"),
        ({"Rows": 51}, "damaged"),
    ],
)
def test_seg_with_wrong_size_is_rejected(attributes, message):
    write_seg_with_highdicom(BALL.voxels)
    set_attributes("a.dcm", **attributes)
    with pytest.raises(GliomaSegError, match=message):
        read_result("a.dcm")


def test_truncated_seg_is_rejected():
    write_seg_with_highdicom(BALL.voxels)
    content = Path("a.dcm").read_bytes()
    for length in range(200, len(content), 197):
        Path("a.dcm").write_bytes(content[:length])
        with pytest.raises(GliomaSegError, match=r"damaged|not a segmentation"):
            read_result("a.dcm")

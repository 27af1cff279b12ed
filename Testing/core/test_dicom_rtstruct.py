"""Reading RTSTRUCT files from other writers. A default square is 10 mm wide, so it adds 0.1 ml for each mm of thickness."""

import json
from pathlib import Path

import numpy as np
import pytest
from dicom_samples import (
    assert_same_mask,
    edit_file,
    list_files,
    make_axial_grid,
    make_contour,
    make_square,
    run_program,
    save_rtstruct,
    save_series,
    set_attributes,
)
from pydicom.data import get_testdata_file
from samples import ellipsoid, grid_of, item, save_scan

from GliomaSegLib import GliomaSegError, Scan, read_result, read_scan
from GliomaSegLib.io.dicom_files import read_uids
from GliomaSegLib.io.dicom_segments import read_dicom_segments
from GliomaSegLib.placement import place_on_scan
from GliomaSegLib.terminology import Structure

GRID = make_axial_grid()


@pytest.fixture(autouse=True)
def source_series(here):
    return save_series("study", GRID, FrameOfReferenceUID="1.2.3")


def read_contours(grid=GRID, **contours_by_name):
    identity = read_uids(list_files("study")[0]) if grid is GRID else None
    return read_dicom_segments(save_rtstruct("rs.dcm", "study", **contours_by_name), grid, identity)


def get_volumes(result):
    return [round(segment.mask.volume_ml, 3) for segment in result.segments]


def test_read_plastimatch_rtstruct():
    shell = ellipsoid(GRID).without(ellipsoid(GRID, radii=6))
    save_scan(Scan(shell.on(GRID).astype(np.uint8), GRID), "mask.nrrd")
    Path("names.txt").write_text("0|255 0 0|Edema\n")
    run_program(
        "plastimatch",
        *("convert", "--input-ss-img", "mask.nrrd", "--input-ss-list", "names.txt"),
        *("--referenced-ct", "study", "--output-dicom", "out"),
    )
    (path,) = Path("out").glob("rtss*.dcm")

    (segment,) = read_result(path, GRID).segments

    assert_same_mask(segment.mask, shell)
    assert (segment.structure, segment.label, segment.colour) == (Structure.OEDEMA, 1, (1, 0, 0))
    assert segment.source == read_uids(list_files("study")[0])
    assert read_result(path).segments[0].mask.volume_ml == pytest.approx(shell.volume_ml, rel=0.02)


def test_read_pydicom_sample_without_preamble():
    result = read_result(get_testdata_file("rtstruct.dcm", download=False))
    assert [segment.name for segment in result.segments] == ["patient"]
    assert get_volumes(result) == [400 * 300 * 30 / 1000]
    assert [flag.partition(":")[0] for flag in result.flags] == ["ROI 'Isocenter 1'", "ROI 'Isocenter 2'"]


@pytest.mark.parametrize(
    "grid",
    [
        GRID,
        None,
        make_axial_grid(1, 48),
        make_axial_grid(1.5, 32),
        make_axial_grid(2, 24),
        make_axial_grid(6, 8),
        grid_of((61, 50, 49), (1, 1, 1), (0, 90, 0)),
        grid_of((40, 50, 50), (1, 1, 1), (10, 20, 30)),
    ],
    ids=["source", "none", "1mm", "1.5mm", "2mm", "6mm", "sagittal", "oblique"],
)
@pytest.mark.parametrize("heights_mm", [(0, 3), (-6, -3, 0, 3, 6)])
def test_contours_keep_their_thickness_on_any_grid(grid, heights_mm):
    result = read_contours(grid, GTV=[make_square(height) for height in heights_mm])
    assert get_volumes(result) == [round(0.3 * len(heights_mm), 3)]
    assert len(result.mask.lesions()) == 1
    assert result.flags == ()


def test_measure_thick_contours_on_thin_series_in_same_frame(gliomaseg):
    save_series("thin", make_axial_grid(1, 48), FrameOfReferenceUID="1.2.3")
    save_rtstruct("rs.dcm", "study", GTV=[make_square(height) for height in (0, 3, 6)])
    measurements = json.loads(gliomaseg("measure", "rs.dcm", "--image", "thin", "--json"))
    assert (measurements["volume_ml"], len(measurements["lesions"])) == (pytest.approx(0.9), 1)


def test_single_contour_takes_thickness_from_other_roi():
    result = read_contours(make_axial_grid(1, 48), small=[make_square(12)], large=[make_square(0), make_square(3)])
    assert get_volumes(result) == [0.3, 0.6]


def test_single_contour_without_known_thickness_is_flagged_or_rejected():
    assert read_contours(GTV=[make_square(0)]).flags == ()
    assert "taken as 1 mm thick" in read_contours(make_axial_grid(1, 48), GTV=[make_square(0)]).flags[0]
    with pytest.raises(GliomaSegError, match="does not state their thickness"):
        read_contours(None, GTV=[make_square(0), make_square(24)])


def test_declared_slice_spacing_is_used():
    path = save_rtstruct("rs.dcm", "study", GTV=[make_square(0)])
    planes = {"SourcePixelPlanesCharacteristicsSequence": [item(SpacingBetweenSlices=4)]}
    edit_file(path, lambda dataset: dataset.ROIContourSequence[0].update(planes))
    assert get_volumes(read_result(path)) == [0.4]


@pytest.mark.parametrize(
    ("heights_mm", "expected_ml", "flag"),
    [
        ((-12, -9, 12, 15), 1.2, None),
        ((-15, 15), 0.6, None),
        ((-6, 0, 6), 1.8, "taken as 6 mm thick"),
        ((-9, -6, 0, 6, 9), 2.1, "2 skipped slice(s) were filled"),
        ((-6, -3, 3, 6), 1.2, "1 slice(s) between its contours have none"),
    ],
)
def test_gaps_between_contours(heights_mm, expected_ml, flag):
    result = read_contours(GTV=[make_square(height) for height in heights_mm])
    assert get_volumes(result) == [expected_ml]
    assert [flag in text for text in result.flags] == ([True] if flag else [])


@pytest.mark.parametrize(
    "reorder", [lambda ring: ring, lambda ring: np.roll(ring, 1, 0)[::-1]], ids=["same", "reversed"]
)
@pytest.mark.parametrize("half_side_mm", [5, 2], ids=["outer", "hole"])
def test_duplicate_contour_is_dropped(reorder, half_side_mm):
    duplicate = make_contour(reorder(np.reshape(make_square(0, half_side_mm).ContourData, (-1, 3))))
    result = read_contours(GTV=[make_square(0), make_square(0, 2), duplicate])
    assert get_volumes(result) == [(100 - 16) * 3 / 1000]
    assert result.flags == ("ROI 'GTV': 1 duplicate contour(s) were skipped.",)


def test_gaps_in_own_file_without_private_record_are_kept():
    path = save_rtstruct("rs.dcm", "study", GTV=[make_square(height) for height in (-6, 0, 6)])
    set_attributes(path, Manufacturer="GliomaSeg")
    result = read_result(path, GRID)
    assert (get_volumes(result), result.flags) == ([0.9], ())


def test_nested_intersecting_and_keyhole_contours():
    outer, hole = (np.reshape(make_square(0, half_side).ContourData, (-1, 3)) for half_side in (5, 3))
    result = read_contours(
        island=[make_square(0, 1), make_square(0, 5), make_square(0, 3)],
        keyhole=[make_contour([*outer, outer[0], hole[0], *hole[::-1]]), make_square(0, 1)],
        union=[make_square(0), make_square(0, centre_mm=(6.5, 0))],
        xor=[make_square(0, kind="CLOSEDPLANAR_XOR"), make_square(0, centre_mm=(6.5, 0), kind="CLOSEDPLANAR_XOR")],
    )
    assert get_volumes(result) == [area_mm2 * 3 / 1000 for area_mm2 in (100 - 36 + 4, 100 - 36 + 4, 160, 120)]


def test_skipped_contours_and_rois_are_flagged():
    result = read_contours(
        GTV=[make_square(0), make_square(3, kind="OPEN_PLANAR"), make_contour([[0, 0, 3], [4, 4, 3]])],
        marker=[make_contour([[0, 0, 0]], "POINT")],
        unused=[],
        tiny=[make_square(0, 0.1)],
    )
    assert [segment.name for segment in result.segments] == ["GTV", "unused", "tiny"]
    assert get_volumes(result) == [0.3, 0, 0]
    assert result.flags == (
        "ROI 'GTV': 2 contour(s) are points or lines, and were skipped.",
        "ROI 'marker': 1 contour(s) are points or lines, and were skipped.",
        "ROI 'tiny' is empty, because its contours enclose no pixel centre.",
    )


def test_contours_outside_scan_are_clipped_only_with_flag():
    result = read_contours(GTV=[make_square(height) for height in (24, 27, 30, 33)])
    assert result.mask.volume_ml == pytest.approx(1.2)
    assert "outside" in " ".join(place_on_scan(result, read_scan("study")).flags)


def test_rois_may_have_different_orientations():
    def make_sagittal_square(position_mm):
        return make_contour(np.reshape(make_square(position_mm).ContourData, (-1, 3))[:, ::-1])

    axial, sagittal = [make_square(0), make_square(3)], [make_sagittal_square(position) for position in (0, 2, 4)]
    assert get_volumes(read_contours(None, axial=axial, sagittal=sagittal)) == [0.6, 0.6]
    with pytest.raises(GliomaSegError, match="parallel planes"):
        read_contours(mixed=axial + sagittal)


@pytest.mark.parametrize(
    ("contours", "message"),
    [
        ([make_square(height) for height in (0, 2, 5, 7)], "unevenly spaced"),
        ([make_square(height, 50_000) for height in (0, 3)], "over the limit"),
        ([item(ContourGeometricType="CLOSED_PLANAR", NumberOfContourPoints=9, ContourData=[0] * 9)], "damaged"),
    ],
)
def test_invalid_contours_are_rejected(contours, message):
    with pytest.raises(GliomaSegError, match=message):
        read_contours(GTV=contours)


@pytest.mark.parametrize("is_undefined_length", [False, True])
def test_truncated_rtstruct_is_rejected(is_undefined_length):
    path = save_rtstruct("rs.dcm", "study", GTV=[make_square(height) for height in (0, 3, 6)], other=[make_square(0)])
    edit_file(path, lambda dataset: setattr(dataset["ROIContourSequence"], "is_undefined_length", is_undefined_length))
    content = path.read_bytes()
    for length in range(200, len(content), 2):
        path.write_bytes(content[:length])
        with pytest.raises(GliomaSegError, match=r"damaged|not a segmentation"):
            read_result(path, GRID)


def test_compare_rasterizes_contours_on_reference_in_either_order(gliomaseg):
    path = save_rtstruct(
        "rs.dcm", "study", GTV=[make_contour([(0, 0, z), (13.3, 1.1, z), (4.2, 11.7, z)]) for z in (0, 3)]
    )
    gliomaseg("export", "rs.dcm", "--image", "study", "--out", "a.nii")
    for paths in (path, "a.nii"), ("a.nii", path):
        assert json.loads(gliomaseg("compare", *paths, "--json"))["dice"] == 1

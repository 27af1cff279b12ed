import gzip
import json
import struct

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from samples import ball_scan, ellipsoid, grid_of, head, save_scan

import GliomaSegLib as lib
from GliomaSegLib import GliomaSegError, Mask, Result, Segment, read_mask, read_result, read_scan
from GliomaSegLib.analysis.compare import dice
from GliomaSegLib.geometry import reorient
from GliomaSegLib.io.atomic import writing
from GliomaSegLib.io.export import STL_TRIANGLE
from GliomaSegLib.io.images import to_image
from GliomaSegLib.terminology import ENHANCING, RED

OBLIQUE = grid_of((20, 50, 44), (2.5, 0.9, 1.1), (12, -20, 33), centre=(7, -3, 5))
SCAN = ball_scan(OBLIQUE)
RING = ellipsoid(OBLIQUE).without(ellipsoid(OBLIQUE, radii=5))
OTHER = ellipsoid(OBLIQUE, (0, 0, 4), 7)
pytestmark = pytest.mark.usefixtures("here")


def assert_same(scan, expected=SCAN):
    voxels, grid = reorient(scan.voxels, scan.grid, expected.grid.axes)
    assert grid.same_as(expected.grid)
    assert np.array_equal(voxels, expected.voxels)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd", "a.nhdr", "a.mha", "a.mhd", "Müller 1.nii.gz"])
def test_a_volume_file_is_read_in_place(name):
    assert_same(read_scan(save_scan(SCAN, name)))


def test_nifti_lies_where_nibabel_says(here):
    nibabel.save(nibabel.Nifti1Image(SCAN.voxels, OBLIQUE.affine), "a.nii.gz")
    assert_same(read_scan((here / "a.nii.gz").rename("A.NII.GZ")))


@pytest.mark.parametrize("shear", [1e-4, 0.2])
def test_a_sheared_sform_is_kept(shear):
    affine = np.diag([1.0, 1, 2, 1])
    affine[0, 1] = shear
    image = nibabel.Nifti1Image(SCAN.voxels, affine)
    image.set_qform(None, 0)
    nibabel.save(image, "a.nii")
    grid = read_scan("a.nii").grid
    assert grid.affine[:, [2, 1, 0, 3]] == pytest.approx(affine, abs=2e-4)
    assert grid.voxel_mm3 == pytest.approx(2)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd", "a.mha"])
@pytest.mark.parametrize("share", [0, 0.6, 0.99])
def test_a_cut_off_file_is_refused(name, share):
    path = save_scan(SCAN, name)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(GliomaSegError, match="damaged"):
        read_scan(path)


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nrrd", "a.mha"])
def test_a_flipped_bit_in_a_compressed_file_is_refused(here, name):
    scan, random = head().scan, np.random.default_rng(0)
    sitk.WriteImage(to_image(scan.voxels, scan.grid), name, useCompression=True)
    assert_same(read_scan(name), scan)
    data = (here / name).read_bytes()
    for place in random.integers(2000, len(data) - 10, 6):
        (here / name).write_bytes(data[:place] + bytes([data[place] ^ 4]) + data[place + 1 :])
        with pytest.raises(GliomaSegError, match="damaged"):
            read_scan(name)


def test_a_compressed_nifti_may_be_rescaled():
    image = nibabel.Nifti1Image(SCAN.voxels, OBLIQUE.affine)
    image.header.set_slope_inter(2, 5)
    nibabel.save(image, "a.nii.gz")
    assert_same(read_scan("a.nii.gz"), lib.Scan(SCAN.voxels * 2 + 5, OBLIQUE))


@pytest.mark.parametrize(("side", "message"), [(30000, "over the limit"), (700, "damaged")])
def test_a_small_file_that_claims_a_huge_volume_is_refused(here, side, message):
    data = bytearray(save_scan(SCAN, "a.nii").read_bytes())
    data[42:48] = struct.pack("<3h", side, side, side)
    (here / "huge.nii.gz").write_bytes(gzip.compress(data))
    with pytest.raises(GliomaSegError, match=message):
        read_scan("huge.nii.gz")


def test_a_fourth_dimension_must_have_one_volume():
    for count in 1, 4:
        nibabel.save(nibabel.Nifti1Image(np.stack([SCAN.voxels] * count, -1), OBLIQUE.affine), f"{count}.nii")
    assert_same(read_scan("1.nii"))
    with pytest.raises(GliomaSegError, match="4 volumes"):
        read_scan("4.nii")


def test_a_colour_volume_must_be_grey():
    voxels = np.stack([SCAN.voxels.astype(np.uint8)] * 3, -1)
    sitk.WriteImage(sitk.GetImageFromArray(voxels), "grey.nrrd")
    voxels[..., 2] //= 2
    sitk.WriteImage(sitk.GetImageFromArray(voxels), "colour.nrrd")
    assert np.array_equal(read_scan("grey.nrrd").voxels, SCAN.voxels)
    with pytest.raises(GliomaSegError, match="in colour"):
        read_scan("colour.nrrd")


def test_a_sidecar_that_says_ct_is_refused(here):
    (here / "a.json").write_text('{"Modality": "CT"}')
    with pytest.raises(GliomaSegError, match="CT scan"):
        read_scan(save_scan(SCAN, "a.nii.gz"))


def test_a_scan_is_not_taken_for_a_mask():
    with pytest.raises(GliomaSegError, match="not labels"):
        read_mask(save_scan(lib.Scan(SCAN.voxels / 7, OBLIQUE), "a.nrrd"))


def test_overlapping_segments_keep_names_colours_codes_and_provenance():
    segments = (
        Segment("Tumör, =1|2", RING, RED, ENHANCING),
        Segment("other", OTHER),
        Segment("none", Mask.empty(OBLIQUE)),
    )
    result = Result(segments, OBLIQUE, {"method": "guided"}, ("Look.",))
    lib.write_result(result, "a.seg.nrrd")
    back = read_result("a.seg.nrrd")
    assert (back.digest, back.provenance, back.flags) == (result.digest, result.provenance, result.flags)
    assert (back.segments[0].colour, back.segments[0].code) == (RED, ENHANCING)
    assert dice(read_mask("a.seg.nrrd", ["OTHER"]), OTHER) == dice(read_mask("a.seg.nrrd", [3]), RING) == 1
    with pytest.raises(GliomaSegError, match="no segment 'liver'"):
        read_mask("a.seg.nrrd", ["liver"])


def test_nifti_export_keeps_label_values_and_refuses_overlap():
    lib.export(Result((Segment("a", RING, label=4),), OBLIQUE), "a.nii.gz")
    assert dice(read_mask("a.nii.gz", [4]), RING) == 1
    with pytest.raises(GliomaSegError, match="overlap"):
        lib.export(Result((Segment("a", RING), Segment("b", OTHER)), OBLIQUE), "b.nii.gz")


def test_an_stl_encloses_the_mask_in_lps(here):
    lib.export(Result((Segment("a", RING),), OBLIQUE), "a.stl")
    corners = np.frombuffer((here / "a.stl").read_bytes()[84:], STL_TRIANGLE)["corners"].astype(float)
    assert np.linalg.det(corners).sum() / 6000 == pytest.approx(RING.volume_ml, rel=0.03)
    assert corners.mean((0, 1)) == pytest.approx([-9, 6, 4], abs=0.5)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "a.mrk.json",
            {"coordinateSystem": "LPS", "controlPoints": [{"position": [-1, -2, 3]}, {"positionStatus": "undefined"}]},
        ),
        (
            "a.mrk.json",
            {"coordinateSystem": "RAS", "coordinateUnits": "um", "controlPoints": [{"position": [1e3, 2e3, 3e3]}]},
        ),
        ("a.fcsv", "# Markups fiducial file version = 4.8\n# CoordinateSystem = 0\nF1,1,2,3,0,0,0,1,1,1,0,a,,\n"),
        ("a.fcsv", '\ufeff# CoordinateSystem = LPS\r\n\r\nF1,-1,-2,3,0,0,0,1,1,1,0,"a, b",,\r\n'),
        ("a.fcsv", "# CoordinateSystem = RAS;;;\nF1;1,0;2,0;3,0;0;0;0;1\n;;;\n"),
    ],
)
def test_points_are_read_into_ras(here, name, text):
    (here / name).write_text(
        text if isinstance(text, str) else json.dumps({"markups": [text | {"type": "Fiducial"}]}), "utf-8"
    )
    assert lib.read_points(name) == pytest.approx(np.array([[1, 2, 3]]))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.fcsv", "F1,1,2,3\n", "LPS or RAS"),
        ("a.mrk.json", '{"markups": [{"type": "ROI"}]}', "no points"),
        ("a.mrk.json", '{"markups": [', "not valid JSON"),
    ],
)
def test_unclear_markups_are_refused(here, name, text, message):
    (here / name).write_text(text)
    with pytest.raises(GliomaSegError, match=message):
        lib.read_points(name)


def test_a_failed_write_leaves_the_earlier_file_and_no_other(here):
    def fill_the_disk():
        with writing("a.txt", overwrite=True) as scratch:
            scratch.write_text("half")
            raise OSError(28, "No space left on device")

    (here / "a.txt").write_text("earlier")
    with pytest.raises(GliomaSegError, match="No space left"):
        fill_the_disk()
    assert [(file.name, file.read_text()) for file in here.iterdir()] == [("a.txt", "earlier")]

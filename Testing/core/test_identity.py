"""A mask is used only with its own scan, and any part of it that the scan cannot hold is flagged."""

from dataclasses import replace

import nibabel
import numpy as np
import pytest
from samples import ellipsoid, grid_of, head, save_dicom

from GliomaSegLib import GliomaSegError, Grid, Mask, Result, Scan, Segment, export, read_result, read_scan
from GliomaSegLib.cli.main import main
from GliomaSegLib.errors import SourceMismatchError
from GliomaSegLib.geometry import reorient, resample
from GliomaSegLib.identity import ScanIdentity, measure_similarity
from GliomaSegLib.io.images import write_scan
from GliomaSegLib.placement import (
    ALIGNED_SCAN_FLAG,
    MISMATCHED_GEOMETRY_FLAG,
    MISSING_GEOMETRY_FLAG,
    MOVED_SCAN_FLAG,
    place_on_scan,
)

SCAN, TRUTH = head().scan, head().truth
RESULT = Result((Segment("Whole tumour", TRUTH, source=SCAN.identity),), SCAN.grid)
CROP = (slice(10, 60), slice(20, 110), slice(5, 90))
pytestmark = pytest.mark.usefixtures("here")


@pytest.mark.parametrize(
    "convert",
    [
        lambda: Scan(*reorient(SCAN.voxels, SCAN.grid, np.eye(3))),
        lambda: Scan((SCAN.voxels - 200) / np.float32(77), SCAN.grid),
        lambda: Scan(SCAN.voxels * np.linspace(0.7, 1.3, SCAN.grid.shape[2]), SCAN.grid),
        lambda: Scan(SCAN.voxels[CROP], SCAN.grid.crop(CROP)),
    ],
    ids=["reoriented", "z-scored", "bias field", "cropped"],
)
def test_converted_scan_is_accepted_without_flag(convert):
    assert place_on_scan(RESULT, convert()).flags == ()


def test_aligned_sequence_on_another_grid_is_accepted():
    grid = grid_of((50, 100, 90), (3, 2, 2), (5, 0, 10))
    voxels = resample(head("t1c").scan.voxels, SCAN.grid, grid, order=1)
    assert place_on_scan(RESULT, Scan(voxels, grid, "t1c")).flags == (ALIGNED_SCAN_FLAG,)


@pytest.mark.parametrize("sequence", ["flair", "t1c"])
def test_other_patient_on_identical_grid_is_refused(sequence):
    other = head(sequence, 1).scan
    with pytest.raises(SourceMismatchError, match="another scan"):
        place_on_scan(RESULT, other)
    assert place_on_scan(RESULT.without_source(), other).flags == ()


def test_mirrored_scan_is_refused():
    with pytest.raises(SourceMismatchError):
        place_on_scan(RESULT, Scan(SCAN.voxels[:, :, ::-1], SCAN.grid))


def test_frame_of_reference_overrides_signature():
    first, second = ScanIdentity(frame_of_reference="a"), ScanIdentity(frame_of_reference="b")
    identity = replace(SCAN, uids=first).identity
    assert identity.matches(replace(head("flair", 1).scan, uids=first).identity)
    assert not identity.matches(replace(head("t1c").scan, uids=second).identity)
    assert first.matches(SCAN.identity) is None


@pytest.mark.parametrize("degrees", [0, 10, 100])
def test_mask_follows_scan_whose_header_moved(degrees):
    rotation = grid_of((1, 1, 1), 1, (0, 0, degrees), (6, 0, 0)).affine[:, [2, 1, 0, 3]]
    moved = Scan(SCAN.voxels, Grid(SCAN.grid.shape, rotation @ SCAN.grid.affine))
    placed = place_on_scan(RESULT, moved)
    assert np.array_equal(placed.array(), RESULT.array())
    assert place_on_scan(placed, moved).flags == (MOVED_SCAN_FLAG,)


def test_clipped_volume_is_flagged_once():
    region = (slice(0, 43), slice(None), slice(None))
    half = Scan(SCAN.voxels[region], SCAN.grid.crop(region))
    outside_ml = TRUTH.volume_ml - Mask.union([TRUTH], half.grid).volume_ml
    (flag,) = place_on_scan(place_on_scan(RESULT, half), half).flags
    assert flag.startswith(f"{outside_ml:.3g} ml")
    assert export(replace(RESULT, grid=half.grid), "a.nii.gz") == read_result("a.nii.gz").flags == (flag,)


@pytest.mark.parametrize("affine", [np.eye(4), np.diag([-1.5, -1.5, 2, 1])])
def test_mask_without_geometry_takes_that_of_its_scan(affine):
    nibabel.save(nibabel.Nifti1Image(RESULT.array().T.astype(np.uint8), affine), "a.nii.gz")
    placed = place_on_scan(read_result("a.nii.gz"), SCAN)
    assert np.array_equal(placed.array(), RESULT.array())
    assert placed.flags == (MISSING_GEOMETRY_FLAG,)
    with pytest.raises(GliomaSegError, match="voxel order"):
        place_on_scan(read_result("a.nii.gz"), replace(SCAN, uids=ScanIdentity(series="a")))


@pytest.mark.parametrize("name", ["a.seg.nrrd", "a.nii.gz"])
def test_export_command_refuses_other_scan_unless_overridden(name, here, capsys):
    export(RESULT, name)
    write_scan(head("flair", 1).scan, "other.nii")
    arguments = ["export", name, "--image", "other.nii", "--out", "b.nii.gz"]
    assert main(arguments) == 1
    assert "another scan" in capsys.readouterr().err
    assert not (here / "b.nii.gz").exists()
    assert main([*arguments, "--ignore-source"]) == 0


def make_noise_scan(grid, seed, lesion=None):
    """Return a ball of noise, with the mask `lesion` bright."""
    voxels = np.random.default_rng(seed).normal(400, 10, grid.shape) * ellipsoid(grid, (0, 0, 0), 70).on(grid)
    return Scan(voxels + 300 * lesion.on(grid) if lesion else voxels, grid)


@pytest.mark.parametrize(("centre", "radius"), [((-24, 10, 12), 17), ((24, 10, 12), 23)])
def test_scan_that_differs_only_in_its_lesion_is_refused(centre, radius):
    grid = grid_of((50, 75, 75), (3, 2, 2))
    lesion = ellipsoid(grid, (24, 10, 12), 17)
    result = Result((Segment("a", lesion, source=make_noise_scan(grid, 0, lesion).identity),), grid)
    with pytest.raises(SourceMismatchError):
        place_on_scan(result, make_noise_scan(grid, 0, ellipsoid(grid, centre, radius)))


def test_tight_crop_of_scan_is_accepted():
    grid, region = grid_of((50, 75, 75), (3, 2, 2)), np.s_[18:32, 28:47, 28:47]
    scan = make_noise_scan(grid, 0, ellipsoid(grid, (0, 0, 0), 14))
    result = Result((Segment("a", ellipsoid(grid, (0, 0, 0), 14), source=scan.identity),), grid)
    assert place_on_scan(result, Scan(scan.voxels[region], grid.crop(region))).flags == ()


def test_thick_slices_do_not_make_unrelated_scans_similar():
    grid = grid_of((21, 75, 75), (7.5, 2, 2))
    signatures = [make_noise_scan(grid, seed).identity.signature for seed in (0, 1)]
    assert abs(measure_similarity(*signatures)[0]) < 0.04


@pytest.mark.parametrize("attributes", [{}, {"FrameOfReferenceUID": "1.2.3"}, {"SeriesInstanceUID": "1.2.4"}])
def test_dicom_export_refuses_equal_voxels_of_other_patient(attributes, gliomaseg):
    scan = read_scan(save_dicom(SCAN, "study", FrameOfReferenceUID="1.2.3", SeriesInstanceUID="1.2.4"))
    export(Result((Segment("a", TRUTH, source=scan.identity),), scan.grid), "a.seg.nrrd")
    save_dicom(SCAN, "other", PatientID="other", **attributes)
    gliomaseg("export", "a.seg.nrrd", "--image", "other", "--out", "a.seg.dcm", fails="another scan")


def test_dicom_export_refuses_scan_that_is_only_aligned():
    save_dicom(head("t1c").scan, "other")
    assert place_on_scan(RESULT, read_scan("other")).flags == (ALIGNED_SCAN_FLAG,)
    with pytest.raises(SourceMismatchError, match="resembles"):
        export(RESULT, "a.seg.dcm", dicom="other")


def test_export_command_moves_mask_back_despite_matching_uids():
    scan = read_scan(save_dicom(SCAN, "study"))
    moved = replace(scan, grid=Grid(scan.grid.shape, scan.grid.affine + 7 * np.eye(4, k=3)))
    mask = Mask(TRUTH.on(scan.grid), moved.grid)
    export(Result((Segment("a", mask, source=moved.identity),), moved.grid), "a.seg.nrrd")
    assert main(["export", "a.seg.nrrd", "--image", "study", "--out", "a.seg.dcm"]) == 0
    assert np.array_equal(read_result("a.seg.dcm").mask.on(scan.grid), mask.voxels)


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (np.diag([0.9, 0.9, 0.8, 1]), (MISMATCHED_GEOMETRY_FLAG,)),
        (np.eye(4) + 10 * np.eye(4, k=3), (MISMATCHED_GEOMETRY_FLAG,)),
        (np.eye(4) + 0.1 * np.eye(4, k=3), ()),
    ],
)
def test_mask_with_scan_shape_but_other_geometry_is_flagged(transform, expected):
    mask = Mask(*reorient(RESULT.array(), Grid(SCAN.grid.shape, transform @ SCAN.grid.affine), np.eye(3)))
    assert place_on_scan(Result((Segment("a", mask),), mask.grid), SCAN).flags == expected

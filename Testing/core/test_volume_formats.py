"""NIfTI, NRRD and MetaImage: geometry, limits and what a round trip keeps."""

import errno
import gzip
import os
import shutil
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import slicerio
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from samples import ROOT, ball_scan, ellipsoid, grid_of, head, save_scan
from scipy import ndimage

from GliomaSegLib import GliomaSegError, Grid, Mask, Result, Scan, Segment, Structure, export, read_result, read_scan
from GliomaSegLib.io.atomic import check_free, writing
from GliomaSegLib.io.images import to_image, write_scan

GRID = grid_of((16, 30, 28), (2.5, 1.2, 1.5), (12, -20, 33), centre=(7, -3, 5))
SCAN = ball_scan(GRID)
BALL, CENTRE = ellipsoid(GRID), ellipsoid(GRID, radii=5)
VOXELS = np.arange(120, dtype=np.int16).reshape(4, 5, 6)
AFFINE = grid_of((4, 5, 6), (1, 2, 3), (0, 10, 15), centre=(10, 20, 30)).affine
pytestmark = pytest.mark.usefixtures("here")


def write_nifti(path, qform_code=1, sform_code=1, sform=AFFINE, **fields):
    """Write VOXELS, then set header `fields` that nibabel would repair."""
    image = nibabel.Nifti1Image(VOXELS, AFFINE)
    image.set_qform(AFFINE, qform_code)
    image.set_sform(sform, sform_code)
    data = image.to_bytes()
    header = nibabel.Nifti1Header(data[:348], check=False)
    header["pixdim"][1:4] = 1, 2, 3
    for key, value in fields.items():
        header[key] = value
    Path(path).write_bytes(header.binaryblock + data[348:])
    return path


def get_itk_affine(path):
    image = sitk.ReadImage(path)
    matrix = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
    return np.diag([-1, -1, 1]) @ np.column_stack([matrix, image.GetOrigin()])


def edit_header(path, old, new):
    data = Path(path).read_bytes()
    assert old in data
    Path(path).write_bytes(data.replace(old, new))


SHIFTED = AFFINE + np.outer([9, 0, 0, 0], [0, 0, 0, 1])
SHEARED = (np.eye(4) + np.diag([0.001, 0, 0], 1)) @ AFFINE


@pytest.mark.parametrize(
    ("options", "flag"),
    [
        ({}, None),
        ({"qform_code": 0, "sform_code": 2}, None),
        ({"sform_code": 0}, None),
        ({"sform": SHEARED}, None),
        ({"sform": SHIFTED}, "the sform was used"),
        ({"sform": SHIFTED, "sform_code": 2}, "the qform was used"),
        ({"sform": AFFINE @ np.diag([2, 1, 1, 1]), "qform_code": 0}, "pixdim was used"),
        ({"qform_code": 0, "sform_code": 0}, "no orientation"),
        ({"xyzt_units": 1}, "not millimetres"),
        ({"pixdim": [0, 1, 2, 0, 1, 1, 1, 1], "sform_code": 0}, "no voxel size"),
        ({"pixdim": [1, -1, 2, 3, 1, 1, 1, 1], "qform_code": 0}, "pixdim was used"),
    ],
)
def test_read_nifti_matches_itk_and_flags_inconsistent_header(options, flag):
    scan = read_scan(write_nifti("a.nii", **options))
    assert scan.grid.affine[:3, [2, 1, 0, 3]] == pytest.approx(get_itk_affine("a.nii"), rel=1e-5, abs=1e-3)
    assert [flag in text for text in scan.flags] == ([True] if flag else [])


def test_read_nifti_ignores_sibling_file():
    write_nifti("a.nii")
    nibabel.save(nibabel.Nifti1Image(VOXELS + 1, AFFINE), "a.nii.gz")
    assert np.array_equal(read_scan("a.nii.gz").voxels.T, VOXELS + 1)


@pytest.mark.parametrize("image_type", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize("byte_order", "<>")
def test_read_nifti_supports_versions_byte_orders_and_mixed_case(image_type, byte_order):
    header = image_type.header_class(endianness=byte_order)
    Path("Müller.nii.GZ").write_bytes(gzip.compress(image_type(VOXELS, AFFINE, header).to_bytes()))
    scan = read_scan("Müller.nii.GZ")
    assert np.array_equal(scan.voxels.T, VOXELS)
    assert scan.grid.affine[:, [2, 1, 0, 3]] == pytest.approx(AFFINE, abs=1e-4)


@pytest.mark.parametrize("name", ["a.nrrd", "a.nhdr", "a.mha"])
@pytest.mark.parametrize("is_compressed", [False, True])
def test_stale_nifti_fields_do_not_affect_other_formats(name, is_compressed):
    nibabel.save(nibabel.Nifti1Image(SCAN.voxels.T, np.eye(4)), "a.nii.gz")
    image = sitk.ReadImage("a.nii.gz")
    image.CopyInformation(to_image(SCAN.voxels, GRID))
    sitk.WriteImage(image, name, is_compressed)
    assert read_scan(name).grid.same_as(GRID)


def test_nifti_segmentation_route_sets_no_global_state_and_skips_itk():
    write_scan(SCAN, "a.nii.gz")
    program = """
import os, sys
import GliomaSegLib as gs
scan = gs.read_scan("a.nii.gz")
gs.write_result(gs.Result((), scan.grid), "a.seg.nrrd")
gs.read_result("a.seg.nrrd")
assert "SimpleITK" not in sys.modules
import GliomaSegLib.io.itk_volumes, SimpleITK, nibabel
assert SimpleITK.ProcessObject.GetGlobalWarningDisplay() and nibabel.nifti1.have_dicom
assert "ITK_NIFTI_SFORM_PERMISSIVE" not in os.environ
"""
    process = subprocess.run([sys.executable, "-c", program], env=os.environ | {"PYTHONPATH": str(ROOT)}, check=False)
    assert process.returncode == 0


@settings(derandomize=True, database=None, deadline=None, max_examples=30, suppress_health_check=list(HealthCheck))
@given(
    degrees=st.tuples(*[st.floats(-180, 180)] * 3),
    spacing=st.tuples(*[st.floats(0.3, 7)] * 3),
    centre=st.tuples(*[st.floats(-500, 500)] * 3),
    shear=st.sampled_from([0, 1e-5, 1e-3, 0.3]),
    sign=st.sampled_from([1, -1]),
)
def test_any_affine_round_trips(degrees, spacing, centre, shear, sign):
    distortion = np.diag([1, sign, 1, 1]) + np.diag([shear, 0, 0], 1)
    grid = Grid(VOXELS.shape, distortion @ grid_of(VOXELS.shape, spacing, degrees, centre).affine)
    mask = Mask(VOXELS % 7 < 2, grid)
    for name in "m.seg.nrrd", "m.nii", "m.nii.gz":
        export(Result((Segment("a", mask),), grid), name, overwrite=True)
        result = read_result(name)
        assert result.grid.same_as(grid)
        assert np.array_equal(result.array(), mask.voxels)
        assert not result.flags
    assert np.allclose(get_itk_affine("m.seg.nrrd"), grid.affine[:3, [2, 1, 0, 3]])
    write_scan(Scan(VOXELS, grid), "s.nii.gz", overwrite=True)
    for path in "s.nii.gz", *(save_scan(Scan(VOXELS, grid), name) for name in ("s.nrrd", "s.nhdr", "s.mha", "s.mhd")):
        scan = read_scan(path)
        assert scan.grid.same_as(grid)
        assert np.array_equal(scan.voxels, VOXELS)


@pytest.mark.parametrize("names", [("a.SEG.NRRD", "b.NII.GZ"), ("a.nii", "b.seg.nrrd")])
def test_round_trip_keeps_segment_metadata(names):
    segments = (
        Segment(
            "Rand \\n ü|:=", BALL.without(CENTRE), label=70_000, structure=Structure.ENHANCING, source=SCAN.identity
        ),
        Segment("Oedema", CENTRE, label=300, structure=Structure.CAVITY),
        Segment.from_structure(Structure.OEDEMA, Mask.empty(GRID)),
    )
    expected = result = Result(segments, GRID, {"method": "a|b"}, ("Check | this.",))
    for name in names:
        export(result, name)
        result = read_result(name)
    assert [(each.name, each.label, each.structure, each.source) for each in result.segments] == [
        (each.name, each.label, each.structure, each.source) for each in segments
    ]
    assert (result.digest, result.provenance, result.flags) == (expected.digest, expected.provenance, expected.flags)
    shutil.copy(next(name for name in names if ".nii" in name.lower()), "itk.nii.gz" if "GZ" in names[1] else "itk.nii")
    assert set(np.unique(sitk.GetArrayFromImage(sitk.ReadImage(next(Path().glob("itk.*")))))) == {0, 300, 70_000}


def test_renamed_segment_changes_structure_and_label():
    export(Result((Segment.from_structure(Structure.ENHANCING, BALL),), GRID), "a.seg.nrrd")
    edit_header("a.seg.nrrd", b"Name:=Enhancing tumour", b"Name:=Cavity")
    assert [(each.structure, each.label) for each in read_result("a.seg.nrrd").segments] == [(Structure.CAVITY, 4)]


def test_relabelled_nifti_ignores_stale_extension():
    segments = Segment("Enhancing", BALL.without(CENTRE), source=SCAN.identity), Segment("Necrosis", CENTRE)
    export(Result(segments, GRID), "a.nii")
    image = nibabel.load("a.nii")
    nibabel.save(nibabel.Nifti1Image((image.get_fdata() > 0).astype(np.uint8), image.affine, image.header), "b.nii")
    result = read_result("b.nii")
    assert [(each.structure, each.source) for each in result.segments] == [(Structure.UNKNOWN, SCAN.identity)]
    assert "changed by another program" in result.flags[0]


def test_seg_nrrd_opens_without_layer_keys():
    result = Result((Segment("a", BALL.without(CENTRE)), Segment("b", CENTRE)), GRID)
    export(result, "a.seg.nrrd")
    for index in range(2):
        edit_header("a.seg.nrrd", b"Segment%d_Layer:=0\n" % index, b"")
    assert read_result("a.seg.nrrd").digest == result.digest


def test_overlapping_seg_nrrd_opens_in_slicerio():
    export(Result((Segment("a", BALL), Segment("b", CENTRE)), GRID), "a.seg.nrrd")
    segmentation = slicerio.read_segmentation("a.seg.nrrd")
    assert [segment["name"] for segment in segmentation["segments"]] == ["a", "b"]
    assert np.array_equal(segmentation["voxels"][1].T > 0, CENTRE.voxels)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.nhdr", "NRRD0004\ntype: uchar\ndimension: 3\nsizes: 700 700 700\nencoding: raw\ndata file: a.raw\n", "damaged"),
        ("a.mhd", "NDims = 3\nDimSize = 700 700 700\nElementType = MET_DOUBLE\nElementDataFile = a.raw\n", "damaged"),
        ("a.nhdr", "NRRD0004\ntype: uchar\ndimension: 3\nsizes: 900 900 900\nencoding: raw\ndata file: a.raw\n", "over the limit"),
        ("a.seg.nrrd", "NRRD0004\n" + "".join(f"Segment{index}_ID:=a\n" for index in range(1000)), "1,000 segments"),
    ],
    ids=["nhdr", "mhd", "voxels", "segments"],
)  # fmt: skip
def test_oversized_claim_is_refused_before_reading(name, text, message, monkeypatch):
    Path(name).write_text(text)
    Path("a.raw").write_bytes(bytes(8))
    monkeypatch.delattr(sitk.ImageFileReader, "Execute")
    with pytest.raises(GliomaSegError, match=message):
        read_result(name)


def test_truncated_nifti_is_refused_before_allocation():
    write_nifti("a.nii", dim=[3, 300, 300, 300, 1, 1, 1, 1])
    tracemalloc.start()
    with pytest.raises(GliomaSegError, match="damaged"):
        read_scan("a.nii")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 5e6


@pytest.mark.parametrize("level_count", [5, 256])
def test_greyscale_mask_is_refused(level_count):
    levels = (ndimage.gaussian_filter(BALL.voxels.astype(float), 0.8) * (level_count - 1)).round()
    write_scan(Scan((levels * 255 / (level_count - 1)).astype(np.uint8), GRID), "a.nii")
    with pytest.raises(GliomaSegError, match="not labels"):
        read_result("a.nii")


def test_label_map_with_many_regions_is_read():
    write_scan(Scan(np.kron(np.arange(64).reshape(4, 4, 4) * 100, np.ones((4, 4, 4))), grid_of((16, 16, 16))), "a.nii")
    assert [segment.label for segment in read_result("a.nii").segments] == list(range(100, 6400, 100))


@pytest.mark.parametrize("padding", [-0.3, -1, -1024])
@pytest.mark.parametrize("widths", [((0, 0), (12, 12), (12, 12)), ((0, 10), (0, 0), (0, 0))])
def test_negative_padding_does_not_change_normalisation(padding, widths):
    scan = replace(head().scan, voxels=head().scan.voxels / np.float32(800))
    voxels = np.pad(scan.voxels, widths, constant_values=padding)
    padded = Scan(voxels, Grid(voxels.shape, scan.grid.affine)).head
    assert (padded.air, padded.tissue) == pytest.approx((scan.head.air, scan.head.tissue), abs=0.01)


def test_unwritable_output_directory_is_refused_early(monkeypatch):
    def refuse_write(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    check_free(Path("new/a.csv"), overwrite=False)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", refuse_write)
        with pytest.raises(GliomaSegError, match="Read-only"):
            check_free(Path("new/a.csv"), overwrite=False)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    with pytest.raises(GliomaSegError, match="No space"):
        check_free(Path("new/a.csv"), overwrite=False)
    assert not list(Path().iterdir())


def test_temporary_directory_has_default_permissions():
    Path("ordinary").mkdir()
    with writing("a.txt") as temporary_path:
        temporary_path.write_text("a")
        assert temporary_path.parent.stat().st_mode == Path("ordinary").stat().st_mode

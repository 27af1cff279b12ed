"""The core reads and writes files as Slicer does. The other side of every test is a real MRML node."""

import json

import nibabel
import numpy as np
import pytest
import slicer
import slicer.util
from samples import BALL_RAS, ellipsoid, grid_of
from scene_files import load_markups, load_segmentation, load_volume, save_node
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

import GliomaSegLib as lib
from GliomaSegLib.io.markups import write_boxes, write_points
from GliomaSegLib.terminology import RED
from GliomaSegUI.markups import CLASSES, addMarkup, boxOf, placedPoints, promptsOf
from GliomaSegUI.segments import maskOf
from GliomaSegUI.spaces import volumeGrid
from GliomaSegUI.volumes import scanOf

ROTATION = Rotation.from_euler("xyz", (20, -35, 50), degrees=True).as_matrix()
OBLIQUE = grid_of((24, 20, 16), (1, 1.5, 2), (10, 25, -40), BALL_RAS).affine
AXIS_ALIGNED = np.array([[1, 0, 0, -40], [0, 1.5, 0, 0], [0, 0, 2, 7], [0, 0, 0, 1]])


def shear_affine(affine, amount):
    shear = np.eye(4)
    shear[0, 1] = amount
    return affine @ shear


def save_nifti(path, voxels, sform=None, sform_code=1, qform=None, pixdim=(1, 1.5, 2)):
    image = nibabel.Nifti1Image(voxels, None)
    image.header.set_qform(qform, int(qform is not None))
    image.header.set_sform(sform, sform_code if sform is not None else 0)
    image.header.set_zooms(pixdim)
    image.to_filename(path)
    return path


def get_voxel_centres(voxels, grid):
    """Return the RAS positions of the non-zero voxels, whatever the axis order."""
    return grid.to_ras(np.argwhere(voxels))


def assert_same_points(actual, expected, tolerance_mm=1e-3):
    assert len(actual) > 0
    assert KDTree(expected).query(actual)[0].max() < tolerance_mm
    assert KDTree(actual).query(expected)[0].max() < tolerance_mm


NIFTI_HEADERS = {
    "sform only": {"sform": OBLIQUE},
    "qform only": {"qform": OBLIQUE},
    "scanner sform against qform": {"sform": OBLIQUE, "qform": AXIS_ALIGNED},
    "aligned sform against qform": {"sform": OBLIQUE, "sform_code": 2, "qform": AXIS_ALIGNED},
    "template sform against qform": {"sform": OBLIQUE, "sform_code": 4, "qform": AXIS_ALIGNED},
    "sform against pixdim": {"sform": OBLIQUE, "pixdim": (1, 1, 1)},
    "rounding shear with qform": {"sform": shear_affine(OBLIQUE, 1e-5), "qform": AXIS_ALIGNED},
    "slight shear with qform": {"sform": shear_affine(OBLIQUE, 1e-3), "qform": AXIS_ALIGNED},
    "large shear with qform": {"sform": shear_affine(OBLIQUE, 0.2), "qform": OBLIQUE},
}


@pytest.mark.parametrize("header", NIFTI_HEADERS)
def test_read_nifti_geometry_matches_slicer(here, header):
    voxels = np.zeros((24, 20, 16), np.uint8)
    voxels[15:22, 3:7, 9:14] = 1
    path = save_nifti("volume.nii.gz", voxels, **NIFTI_HEADERS[header])
    volume = load_volume(path)
    expected = get_voxel_centres(slicer.util.arrayFromVolume(volume), volumeGrid(volume))

    for image in lib.read_scan(path), lib.read_mask(path):
        assert_same_points(get_voxel_centres(image.voxels, image.grid), expected)


@pytest.mark.parametrize("shear", [0, 1e-3, 0.2])
def test_slicer_loads_seg_nrrd_in_place(here, shear):
    grid = lib.Grid((24, 20, 16), shear_affine(OBLIQUE, shear))
    mask = ellipsoid(grid, radii=[9, 6, 4])
    lib.write_result(lib.Result((lib.Segment("Tumour", mask),), grid), "mask.seg.nrrd")

    loaded = maskOf(load_segmentation("mask.seg.nrrd"))

    assert_same_points(get_voxel_centres(loaded.voxels, loaded.grid), get_voxel_centres(mask.voxels, grid))


@pytest.mark.parametrize("is_left_handed", [False, True])
def test_slicer_loads_nifti_export_in_place(here, is_left_handed):
    grid = lib.Grid((24, 20, 16), OBLIQUE)
    grid = grid.crop((slice(None, None, -1 if is_left_handed else 1), slice(None), slice(None)))
    mask = ellipsoid(grid, radii=[9, 6, 4])
    lib.export(lib.Result((lib.Segment("Tumour", mask),), grid), "mask.nii.gz")

    volume = load_volume("mask.nii.gz")

    actual = get_voxel_centres(slicer.util.arrayFromVolume(volume), volumeGrid(volume))
    assert_same_points(actual, get_voxel_centres(mask.voxels, grid))


def test_sheared_nifti_export_is_flagged_and_never_misplaced_by_slicer(here):
    grid = lib.Grid((24, 20, 16), shear_affine(OBLIQUE, 0.2))
    flags = lib.export(lib.Result((lib.Segment("Tumour", ellipsoid(grid)),), grid), "mask.nii.gz")
    assert "shear" in flags[0]
    with pytest.raises(AssertionError, match="Slicer cannot load"):
        load_volume("mask.nii.gz")


@pytest.mark.parametrize(
    "axes", [np.eye(3), ROTATION, ROTATION * [[1], [1], [-1]]], ids=["plain", "rotated", "mirrored"]
)
def test_slicer_loads_written_box_in_place(here, axes):
    box = lib.Box([5, -8, 3], [41, 13, 21], axes)
    write_boxes([box], "box.mrk.json")

    roi = load_markups("box.mrk.json")

    bounds = [0.0] * 6
    roi.GetRASBounds(bounds)
    assert bounds == pytest.approx(np.column_stack([box.corners_ras().min(0), box.corners_ras().max(0)]).ravel())
    assert_same_points(boxOf(roi, None).corners_ras(), box.corners_ras())


def test_slicer_loads_written_points_in_place(here):
    write_points(np.array([[5.0, -8, 3], [-20, 1, 2]]), "points.mrk.json")
    assert placedPoints(load_markups("points.mrk.json")) == [(5, -8, 3), (-20, 1, 2)]


@pytest.mark.parametrize("point_count", [3, 4, 9])
def test_read_outline_matches_slicer_curve(here, volume, point_count):
    rng = np.random.default_rng(point_count)
    angles = np.sort(rng.uniform(0, 2 * np.pi, point_count))
    points = rng.uniform(15, 30, (point_count, 1)) * np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
    node = addMarkup(CLASSES["outlines"], "curve", RED, points @ ROTATION)
    path = save_node(node, "curve.mrk.json")
    assert len(json.loads(path.read_text())["markups"][0]["controlPoints"]) == point_count

    (outline,) = lib.read_outlines(path)

    for curve in node, load_markups(path):
        assert_same_points(outline.points_ras, promptsOf(volume, scanOf(volume), outlines=curve).outlines[0].points_ras)

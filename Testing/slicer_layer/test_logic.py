import sys
from dataclasses import replace

import numpy as np
import pytest
import slicer
import vtk
from samples import BALL_ML, BALL_RAS, ball_scan, ellipsoid, examples, grid_of, head, only, save_dicom, save_scan
from scene_files import save_node
from scipy.spatial.transform import Rotation

import GliomaSegLib as lib
from GliomaSegLib import Box, GliomaSegError, Prompts, Result, Segment
from GliomaSegLib.analysis.compare import dice
from GliomaSegLib.methods import NAMES, method_named
from GliomaSegLib.phantom import TUMOUR_RAS
from GliomaSegLib.terminology import ENHANCING, RED
from GliomaSegUI import install
from GliomaSegUI.markups import CLASSES, addMarkup, boxOf, setBox
from GliomaSegUI.segments import fill, maskOf, newSegmentation, resultOf
from GliomaSegUI.spaces import movePoints, volumeGrid
from GliomaSegUI.volumes import addVolume


def voxels(node, volume, n=0):
    """A segment on the volume's grid, by Slicer's own export."""
    return slicer.util.arrayFromSegmentBinaryLabelmap(node, node.GetSegmentation().GetNthSegmentID(n), volume) > 0


def roi(box):
    node = addMarkup(CLASSES["boxes"], "box", RED)
    setBox(node, box, None)
    return node


def test_the_self_test_passes_and_leaves_the_scene_alone(scene, volume, capsys):
    from GliomaSeg import GliomaSegTest

    GliomaSegTest().runTest()
    assert capsys.readouterr().out.count("Dice") == 2 * len(NAMES)
    assert slicer.util.getNodesByClass("vtkMRMLVolumeNode") == [volume]


@pytest.mark.parametrize("name", NAMES)
def test_the_console_and_the_command_line_give_the_same_mask(logic, gliomaseg, name):
    sample, kinds = logic.loadSample(), method_named(name).needs[:1]
    node = logic.segment(sample["volume"], name, **{kind: sample[kind] for kind in kinds})
    files = [
        (f"--{kind}", save_node(sample[kind], "a.seg.nrrd" if kind == "labelled" else "a.mrk.json")) for kind in kinds
    ]
    gliomaseg(
        "segment",
        save_node(sample["volume"], "a.nrrd"),
        "--sequence",
        "flair",
        "--method",
        name,
        *(files[0] if files else ()),
        "--out",
        "o.seg.nrrd",
    )
    expected = lib.segment(head().scan, name, only(head().prompts, *kinds)).array()
    assert np.array_equal(voxels(node, sample["volume"]), expected)
    assert np.array_equal(lib.read_mask("o.seg.nrrd").on(head().scan.grid), expected)


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nrrd", "a.mha", "dicom"])
def test_the_command_line_places_a_scan_where_slicer_does(here, name):
    scan = ball_scan(grid_of(degrees=(10, 25, -40), centre=(5, 9, -3)))
    path = min(save_dicom(scan, name, in_order=True).iterdir()) if name == "dicom" else save_scan(scan, name)
    loaded = slicer.modules.volumes.logic().AddArchetypeVolume(str(path.absolute()), "scan")
    assert volumeGrid(loaded).same_as(lib.read_scan(path).grid)
    assert np.array_equal(slicer.util.arrayFromVolume(loaded), lib.read_scan(path).voxels)


def test_segmentation_files_pass_between_slicer_and_the_command_line(here):
    grid = grid_of(degrees=(10, 25, -40))
    segments = (Segment("Tumör", ellipsoid(grid), RED, ENHANCING), Segment("overlap", ellipsoid(grid, BALL_RAS + 5, 7)))
    result = Result(segments, grid, {"method": "guided"})
    lib.write_result(result, "ours.seg.nrrd")
    node = slicer.modules.segmentations.logic().LoadSegmentationFromFile("ours.seg.nrrd")
    for back in resultOf(node), lib.read_result(save_node(node, "slicers.seg.nrrd")):
        assert (replace(back, grid=grid).digest, back.provenance) == (result.digest, result.provenance)
        assert (back.segments[0].colour, back.segments[0].code) == (pytest.approx(RED), ENHANCING)


def test_a_turned_roi_is_read_as_slicer_draws_it(here):
    box = Box([5, -8, 3], [40, 12, 20], Rotation.from_euler("xyz", (20, -35, 50), True).as_matrix())
    node = roi(box)
    grid = grid_of((9, 9, 9), (5, 5, 5))
    inside = [node.IsPointInROIWorld(point) for point in grid.to_ras(np.argwhere(np.ones(grid.shape))).tolist()]
    for ours in box, boxOf(node, None), *lib.read_boxes(save_node(node, "a.mrk.json")):
        assert (ours.depth_mm(grid).ravel() > 0).tolist() == inside
    assert 0 < sum(inside) < len(inside)


def warp(scene):
    source, target, spline = vtk.vtkPoints(), vtk.vtkPoints(), vtk.vtkThinPlateSplineTransform()
    for corner in grid_of().corners_ras():
        source.InsertNextPoint(corner)
        target.InsertNextPoint(corner * [1, 1, 1.5] + [20, 0, 0])
    spline.SetBasisToR()
    spline.SetSourceLandmarks(source)
    spline.SetTargetLandmarks(target)
    node = scene.AddNewNodeByClass("vtkMRMLTransformNode")
    node.SetAndObserveTransformToParent(spline)
    return node


@pytest.mark.parametrize(("kind", "growth"), [("rigid", 1), ("scaled", 1.2**3), ("warp", 1.5)])
def test_the_mask_lies_on_the_chosen_volume_under_its_transform(logic, scene, moved, kind, growth):
    first = addVolume(ball_scan(), "first")
    addVolume(ball_scan(balls=[(-BALL_RAS, 7)]), "second")
    parent = warp(scene) if kind == "warp" else moved(1.2 if kind == "scaled" else 1)
    first.SetAndObserveTransformNodeID(parent.GetID())
    (world,) = movePoints(BALL_RAS, parent, None)
    node = logic.segment(first, "lbp", seeds=addMarkup(CLASSES["seeds"], "seed", RED, [world]))
    assert np.array_equal(voxels(node, first), lib.segment(ball_scan(), "lbp", Prompts([BALL_RAS])).array())
    (lesion,) = logic.measure(node).lesions
    assert lesion.volume_ml == pytest.approx(BALL_ML * growth, rel=0.08)
    assert lesion.mask.grid.corners_ras().mean(0) == pytest.approx(world, abs=1.6)


@pytest.mark.parametrize("scale", [1, 2])
def test_a_turned_roi_under_a_scaling_parent_leaves_out_its_neighbour(logic, scene, scale):
    other = np.array([16.0, -16, 0])
    scan = addVolume(ball_scan(balls=[(np.zeros(3), 4.5), (other, 4.5)]), "two balls")
    node = roi(Box([0, 0, 0], np.array([60, 10, 10]) / scale, Rotation.from_euler("z", 45, True).as_matrix().T))
    transform, parent = vtk.vtkTransform(), scene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    transform.Scale(scale, scale, scale)
    parent.SetMatrixTransformToParent(transform.GetMatrix())
    node.SetAndObserveTransformNodeID(parent.GetID())
    assert boxOf(node, None).size_mm == pytest.approx([60, 10, 10])
    assert maskOf(logic.segment(scan, "roi-svm", boxes=node)).volume_ml == pytest.approx(0.38, abs=0.1)


def test_a_run_replaces_only_its_own_untouched_result(logic, volume):
    first = logic.segment(volume, seeds=[TUMOUR_RAS])
    whole = voxels(first, volume)
    assert logic.segment(volume, seeds=[TUMOUR_RAS], exclude=[TUMOUR_RAS + 10]) is first
    assert voxels(first, volume).sum() < whole.sum()
    logic.undo()
    assert np.array_equal(voxels(first, volume), whole)
    whole[:36] = False
    slicer.util.updateSegmentBinaryLabelmapFromArray(
        whole.astype(np.uint8), first, first.GetSegmentation().GetNthSegmentID(0), volume
    )
    with pytest.raises(GliomaSegError, match="left alone"):
        logic.undo()
    assert logic.segment(volume, seeds=[TUMOUR_RAS]) is not first
    assert np.array_equal(voxels(first, volume), whole)


def test_segments_that_share_a_label_map_are_measured_apart(logic):
    scan = ball_scan()
    masks = {
        "large": ellipsoid(scan.grid),
        "small": ellipsoid(scan.grid, (-15, 15, 0), 5),
        "over": ellipsoid(scan.grid, radii=6),
    }
    node = fill(
        newSegmentation("mine", addVolume(scan, "a")),
        Result(tuple(Segment(*item) for item in masks.items()), scan.grid),
    )
    node.GetSegmentation().CollapseBinaryLabelmaps(False)
    assert node.GetSegmentation().GetNumberOfLayers() == 2
    volumes = {each.segment: each.volume_ml for each in logic.measure(node).lesions}
    assert volumes == pytest.approx({name: mask.volume_ml for name, mask in masks.items()})
    assert logic.measure((node, "small")).volume_ml == pytest.approx(volumes["small"])


def test_bad_input_is_refused_and_the_next_run_works(logic, scene, volume):
    colour = scene.AddNewNodeByClass("vtkMRMLVectorVolumeNode", "photo")
    slicer.util.updateVolumeFromArray(colour, np.random.default_rng(0).integers(0, 255, (8, 8, 8, 3), np.uint8))
    ct, units = addVolume(ball_scan(), "head"), slicer.vtkCodedEntry()
    units.SetValueSchemeMeaning("[hnsf'U]", "UCUM", "Hounsfield unit")
    ct.SetVoxelValueUnits(units)
    empty = newSegmentation("empty", volume)
    for arguments, prompts, message in [
        ([colour], {"seeds": [[1, 1, 1]]}, "in colour"),
        ([ct], {"seeds": [BALL_RAS]}, "CT scan"),
        ([None], {}, "No scan is chosen"),
        ([volume], {"seeds": [[500, 0, 0]]}, "Seed 1 .* outside"),
        ([volume], {"exclude": [TUMOUR_RAS]}, "add a seed"),
        ([volume, "ls-svm"], {"boxes": addMarkup(CLASSES["boxes"], "unplaced", RED)}, "add a box"),
        ([volume, "texture-svm"], {"labelled": empty}, "labelled slice is empty"),
    ]:
        with pytest.raises(GliomaSegError, match=message):
            logic.segment(*arguments, **prompts)
    assert dice(maskOf(logic.segment(volume, seeds=[TUMOUR_RAS])), head().truth) > 0.95


def test_a_changed_volume_is_read_again(logic):
    node = addVolume(ball_scan(), "a")
    before = maskOf(logic.segment(node, seeds=[BALL_RAS])).volume_ml
    slicer.util.arrayFromVolume(node)[:] = ball_scan(balls=[(BALL_RAS, 6)]).voxels
    slicer.util.arrayFromVolumeModified(node)
    assert maskOf(logic.segment(node, seeds=[BALL_RAS])).volume_ml < before / 3


def test_a_missing_library_is_offered_with_slicers_own_pinned(logic, volume, monkeypatch):
    asked = []

    def refuse(requirements, constraints, requester):
        asked.append((requirements, constraints.read_text()))
        raise RuntimeError("declined")

    monkeypatch.setattr(install, "find_spec", lambda name: None if name == "onnxruntime" else sys)
    monkeypatch.setattr(sys.modules["slicer.packaging"], "pip_ensure", refuse)
    with pytest.raises(GliomaSegError, match="needs onnxruntime"):
        logic.segment(volume, seeds=[TUMOUR_RAS])
    assert asked[0][0] == ["onnxruntime"]
    assert f"numpy=={np.__version__}\n" in asked[0][1]
    assert maskOf(logic.segment(volume, "lbp", seeds=[TUMOUR_RAS]))


def test_split_radiomics_and_dicom_export(logic, here):
    sample = logic.loadSample("t1c")
    parts = logic.splitCore(sample["volume"], sample["truth"])
    features = logic.radiomics(sample["volume"], parts)
    means = {each.segment: each.value for each in features if each.feature.startswith("mean_intensity_Q4LE")}
    assert means["Enhancing tumour"] > 2 * means["Non-enhancing core"]
    assert logic.table.GetNumberOfRows() == len(features)
    logic.export("a.seg.dcm", sample["volume"], parts, dicom=save_dicom(head("t1c").scan, "study"))
    assert dice(lib.read_mask("a.seg.dcm"), head("t1c").truth) == 1


def test_the_manuals_console_example_runs(here):
    exec("".join(examples("slicer.md", "python")), {"slicer": slicer})
    assert (here / "report.html").exists()

"""A segment's structure, label value, source scan and flags in nodes and scenes, and the checks that use them."""

from dataclasses import replace

import numpy as np
import pydicom
import pytest
import slicer
import slicer.util
import vtk
from samples import ellipsoid, save_dicom
from scene_files import load_scene, load_segmentation, load_volume, save_node
from stored.snapshot import STORED_DIRECTORY

import GliomaSegLib as lib
from GliomaSegLib.errors import SourceMismatchError
from GliomaSegLib.phantom import TUMOUR_RAS
from GliomaSegLib.terminology import Structure
from GliomaSegUI.runners import attempt
from GliomaSegUI.segments import fill, newSegmentation, resultOf
from GliomaSegUI.sources import readResult, readTumour
from GliomaSegUI.volumes import addVolume, scanOf

FLAIR = lib.read_scan(STORED_DIRECTORY / "flair.nii.gz", "flair")
T1C = lib.read_scan(STORED_DIRECTORY / "t1c.nii.gz", "t1c")
TRUTH = lib.read_mask(STORED_DIRECTORY / "flair-truth.seg.nrrd")
FLAG = "Check the edge | left side: 5% doubtful; näher prüfen."


@pytest.fixture
def flair():
    return addVolume(FLAIR, "flair")


@pytest.fixture
def other_patient():
    """A head of another size, with other texture, on the same grid."""
    noise = np.random.default_rng(0).normal(0, 6, FLAIR.grid.shape)
    voxels = ellipsoid(FLAIR.grid, (4, -12, 6), (58, 70, 52)).voxels * (60 + noise) + np.abs(noise) / 4
    return addVolume(lib.Scan(voxels.astype(np.int16), FLAIR.grid, "flair"), "other patient")


def add_result(logic, volume, flags=()):
    segment = lib.Segment.from_structure(Structure.WHOLE, TRUTH, scanOf(volume).identity)
    return logic.show(
        lib.Result((segment,), FLAIR.grid, {"method": "unet", "sequence": "flair"}, flags), volume, "unet"
    )


@pytest.fixture
def tumour(logic, flair):
    return add_result(logic, flair)


@pytest.fixture
def split_result():
    parts = lib.read_result(STORED_DIRECTORY / "split.seg.nrrd")
    # Neither the name nor the code implies the last segment's structure.
    core = lib.Segment("Lesion A", ellipsoid(T1C.grid, (-30, 0, 0), 8), label=17, structure=Structure.CORE)
    segments = tuple(replace(segment, source=T1C.identity) for segment in (*parts.segments, core))
    return replace(parts, segments=segments, flags=(FLAG,))


def get_metadata(result):
    return [
        (segment.name, segment.structure, segment.label, segment.source) for segment in result.segments
    ], result.flags


def paint_segment(node, volume, segment_id, mask):
    voxels = mask.on(scanOf(volume).grid).astype(np.uint8)
    slicer.util.updateSegmentBinaryLabelmapFromArray(voxels, node, segment_id, volume)


def create_transform(kind):
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLTransformNode")
    if kind == "warp":
        source, target, spline = vtk.vtkPoints(), vtk.vtkPoints(), vtk.vtkThinPlateSplineTransform()
        for corner in FLAIR.grid.corners_ras():
            source.InsertNextPoint(corner)
            target.InsertNextPoint(corner * [1, 1, 1.1] + [20, 0, 0])
        spline.SetBasisToR()
        spline.SetSourceLandmarks(source)
        spline.SetTargetLandmarks(target)
        node.SetAndObserveTransformToParent(spline)
    else:
        transform = vtk.vtkTransform()
        transform.Translate(20, -5, 3)
        transform.RotateZ({"30 degrees": 30, "90 degrees": 90}[kind])
        node.SetMatrixTransformToParent(transform.GetMatrix())
    return node


def transform_nodes(kind, *nodes, harden=True):
    transform = create_transform(kind)
    for node in nodes:
        node.SetAndObserveTransformNodeID(transform.GetID())
        if harden:
            assert node.HardenTransform()


def test_metadata_survives_node_and_scene(logic, scene, split_result, tmp_path):
    node = logic.show(split_result, addVolume(T1C, "t1c"), "parts")
    assert [segment.label for segment in split_result.segments] == [3, 1, 2, 17]
    assert get_metadata(resultOf(node)) == get_metadata(split_result)

    assert scene.WriteToMRB(str(tmp_path / "scene.mrb"))
    load_scene(tmp_path / "scene.mrb", tmp_path)

    assert get_metadata(resultOf(slicer.util.getNode("t1c parts"))) == get_metadata(split_result)


def test_metadata_survives_load_and_save_by_slicer(here, split_result):
    lib.write_result(split_result, "ours.seg.nrrd")
    node = load_segmentation("ours.seg.nrrd")
    assert get_metadata(resultOf(node)) == get_metadata(split_result)
    assert get_metadata(lib.read_result(save_node(node, "slicers.seg.nrrd"))) == get_metadata(split_result)


def test_new_segment_inherits_nothing(logic, split_result):
    volume = addVolume(T1C, "t1c")
    node = logic.show(replace(split_result, segments=split_result.segments[:1]), volume, "parts")
    paint_segment(
        node, volume, node.GetSegmentation().AddEmptySegment("", "Vessel"), ellipsoid(T1C.grid, (-30, 0, 0), 8)
    )

    enhancing, added = resultOf(node).segments

    assert (added.structure, added.source, enhancing.label) == ("unknown", None, 3)
    assert added.label > 4  # BraTS's values would give it a structure


def test_duplicate_segment_gets_own_label_and_renamed_structure(logic, split_result):
    node = logic.show(replace(split_result, segments=split_result.segments[:1]), addVolume(T1C, "t1c"), "parts")
    segmentation = node.GetSegmentation()
    duplicate = slicer.vtkSegment()
    duplicate.DeepCopy(segmentation.GetNthSegment(0))
    segmentation.AddSegment(duplicate)
    assert [segment.label for segment in resultOf(node).segments] == [3, 5]

    duplicate.SetName("Cavity")

    assert [(segment.structure, segment.label) for segment in resultOf(node).segments] == [
        ("enhancing", 3),
        ("cavity", 4),
    ]


def test_segment_copied_from_other_scan_keeps_its_source(logic, tumour, other_patient, here):
    node = newSegmentation("copy", other_patient)
    node.GetSegmentation().CopySegmentFromSegmentation(
        tumour.GetSegmentation(), tumour.GetSegmentation().GetNthSegmentID(0)
    )
    with pytest.raises(SourceMismatchError):
        logic.export("a.seg.nrrd", other_patient, node)


def test_imported_brats_labels_are_identified(logic):
    labels = np.zeros(T1C.grid.shape, np.uint8)
    for value, radius_mm in (2, 26), (4, 18), (1, 9):
        labels[ellipsoid(T1C.grid, TUMOUR_RAS, radius_mm).voxels] = value
    label_map, node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLabelMapVolumeNode"), newSegmentation("imported")
    label_map.CopyOrientation(addVolume(T1C, "t1c"))
    slicer.util.updateVolumeFromArray(label_map, labels)
    assert slicer.modules.segmentations.logic().ImportLabelmapToSegmentationNode(label_map, node)

    structures = {segment.label: segment.structure for segment in readResult(node).segments}

    assert structures == {1: "non-enhancing", 2: "oedema", 4: "enhancing"}
    assert [lesion.measurable for lesion in logic.measure(node).lesions].count(True) == 1


OPERATIONS = {
    "export": lambda logic, volume, node: logic.export("a.nii.gz", volume, node, overwrite=True),
    "report": lambda logic, volume, node: logic.report("a.html", volume, node, overwrite=True),
    "followUp": lambda logic, volume, node: logic.followUp(
        [(date, volume, node) for date in ("2026-01-10", "2026-06-14")]
    ),
    "carryOver": lambda logic, volume, node: logic.carryOver(volume, node, volume),
    "radiomics": lambda logic, volume, node: logic.radiomics(volume, node),
    "splitCore": lambda logic, volume, node: logic.splitCore(volume, node),
    "tryAll": lambda logic, volume, node: logic.tryAll(volume, node),
    "refine": lambda logic, volume, node: logic.segment(volume, mask=node),
    "train": lambda logic, volume, node: logic.train([(volume, node)], "ls-svm", "model.npz"),
    "compare": lambda logic, volume, node: logic.compare(add_result(logic, volume), node),
}


@pytest.mark.parametrize("operation", OPERATIONS)
def test_operation_refuses_mask_of_other_scan(logic, tumour, other_patient, operation, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SourceMismatchError):
        OPERATIONS[operation](logic, other_patient, tumour)
    assert list(tmp_path.iterdir()) == []


def test_ignore_source_allows_other_scan(logic, tumour, other_patient, here):
    logic.ignoreSource(tumour)
    exported = lib.read_result(logic.export("a.seg.nrrd", other_patient, tumour))
    assert [(segment.structure, segment.source) for segment in exported.segments] == [("whole", None)]


@pytest.mark.parametrize("is_from_files", [False, True], ids=["made in scene", "loaded"])
@pytest.mark.parametrize("harden", [False, True], ids=["parent", "hardened"])
@pytest.mark.parametrize("kind", ["30 degrees", "90 degrees", "warp"])
def test_transform_of_scan_and_mask_is_accepted(logic, flair, tumour, here, kind, harden, is_from_files):
    if is_from_files:
        flair, tumour = (
            load_volume(save_node(flair, "a.nrrd"), "flair"),
            load_segmentation(save_node(tumour, "a.seg.nrrd")),
        )
    transform_nodes(kind, flair, tumour, harden=harden)

    logic.report("a.html", flair, tumour)
    exported = lib.read_result(logic.export("out.seg.nrrd", flair, tumour))

    assert exported.segments[0].source.matches(scanOf(flair).identity)
    assert scanOf(flair).voxels[exported.array()].mean() == pytest.approx(
        FLAIR.voxels[TRUTH.on(FLAIR.grid)].mean(), rel=0.05
    )


@pytest.mark.parametrize("kind", ["30 degrees", "90 degrees"])
def test_mask_follows_transform_hardened_on_scan_alone(logic, flair, tumour, here, kind):
    transform_nodes(kind, flair)
    exported = lib.read_result(logic.export("a.seg.nrrd", flair, tumour))
    assert np.array_equal(exported.mask.on(scanOf(flair).grid), TRUTH.on(FLAIR.grid))
    assert "the mask was moved with it" in logic.flags[0]


@pytest.mark.parametrize(("moved_name", "harden"), [("flair", False), ("tumour", False), ("tumour", True)])
def test_other_transform_of_one_node_is_refused(logic, flair, tumour, here, moved_name, harden):
    transform_nodes("30 degrees", {"flair": flair, "tumour": tumour}[moved_name], harden=harden)
    with pytest.raises(lib.GliomaSegError, match="only one of them was transformed"):
        logic.export("a.seg.nrrd", flair, tumour)
    assert logic.measure(tumour).volume_ml == pytest.approx(TRUTH.volume_ml)


def test_hand_edit_keeps_identity_and_drops_outdated_flags(logic, flair, here):
    node = add_result(logic, flair, (FLAG, "The mask is implausible for a tumour: it fills 60% of the head."))
    assert (len(resultOf(node).flags), "edited" in resultOf(node).provenance) == (2, False)
    paint_segment(node, flair, node.GetSegmentation().GetNthSegmentID(0), ellipsoid(FLAIR.grid, TUMOUR_RAS, 12))

    exported = lib.read_result(logic.export("a.seg.nrrd", flair, node))

    assert get_metadata(exported)[1] == (FLAG,)
    assert (exported.segments[0].structure, exported.segments[0].source) == ("whole", FLAIR.identity)
    assert exported.provenance["edited"]


def test_tumour_drawn_in_empty_result_drops_no_tumour_flag(logic, flair):
    node = logic.show(lib.Result((), FLAIR.grid, {}, ("No tumour found.",)), flair, "unet")
    assert resultOf(node).flags == ("No tumour found.",)
    paint_segment(node, flair, node.GetSegmentation().AddEmptySegment(), TRUTH)
    assert resultOf(node).flags == ()


@pytest.fixture
def dicom_volume(here):
    return load_volume(min(save_dicom(FLAIR, "study", in_order=True).iterdir()), "flair")


@pytest.mark.parametrize("name", ["a.seg.dcm", "a.rt.dcm"])
@pytest.mark.parametrize("kind", ["30 degrees", "90 degrees"])
def test_dicom_export_after_hardening_lies_on_series(logic, dicom_volume, kind, name):
    node = add_result(logic, dicom_volume)
    transform_nodes(kind, dicom_volume, node)
    logic.export(name, dicom_volume, node)
    assert np.array_equal(lib.read_mask(name, grid=FLAIR.grid).on(FLAIR.grid), TRUTH.on(FLAIR.grid))


def test_dicom_export_of_mask_made_after_hardening_lies_on_series(logic, dicom_volume):
    centre_index = scanOf(dicom_volume).grid.to_index(TUMOUR_RAS)
    transform_nodes("30 degrees", dicom_volume)
    node = logic.segment(dicom_volume, seeds=[scanOf(dicom_volume).grid.to_ras(centre_index)])
    assert lib.compare(lib.read_mask(logic.export("a.seg.dcm", dicom_volume, node)), TRUTH).dice > 0.9


def test_dicom_export_after_hardened_warp_is_refused(logic, dicom_volume):
    node = add_result(logic, dicom_volume)
    transform_nodes("warp", dicom_volume, node)
    with pytest.raises(lib.GliomaSegError, match="not those of the DICOM series"):
        logic.export("a.seg.dcm", dicom_volume, node)


def test_dicom_export_of_edited_automatic_result_is_semiautomatic(logic, dicom_volume):
    node = add_result(logic, dicom_volume)
    logic.export("before.seg.dcm", dicom_volume, node)
    paint_segment(node, dicom_volume, node.GetSegmentation().GetNthSegmentID(0), ellipsoid(FLAIR.grid, TUMOUR_RAS, 12))
    logic.export("after.seg.dcm", dicom_volume, node)
    types = [pydicom.dcmread(f"{name}.seg.dcm").SegmentSequence[0].SegmentAlgorithmType for name in ("before", "after")]
    assert types == ["AUTOMATIC", "SEMIAUTOMATIC"]


def test_compare_selects_same_structure(logic, split_result):
    volume = addVolume(T1C, "t1c")
    parts = logic.show(replace(split_result, segments=split_result.segments[:3]), volume, "parts")
    core_mask = resultOf((parts, "core")).mask
    core = fill(newSegmentation("core", volume), lib.Result((lib.Segment("Tumour core", core_mask),), T1C.grid))
    assert logic.compare(core, parts).dice == 1
    assert logic.compare((parts, parts.GetSegmentation().GetNthSegmentID(0)), parts).dice == 1
    with pytest.raises(lib.GliomaSegError, match=r"(?i)enhancing"):
        logic.compare((parts, "Enhancing tumour"), core)


def test_split_core_refuses_flair(logic, flair, tumour):
    with pytest.raises(lib.GliomaSegError, match=r"(?i)contrast T1|t1c"):
        logic.splitCore(flair, tumour)


def test_split_core_registers_flair_mask(logic, flair, tumour):
    volume = addVolume(T1C, "t1c")
    core = logic.segment(volume, seeds=[TUMOUR_RAS])
    shift = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    shift.SetMatrixTransformToParent(slicer.util.vtkMatrixFromArray(np.eye(4) + np.diag([15.0], 3)))
    for node in flair, tumour:
        node.SetAndObserveTransformNodeID(shift.GetID())
        node.HardenTransform()
    assert lib.compare(resultOf(logic.splitCore(volume, core, tumour)).mask, TRUTH).dice > 0.9


def test_carry_of_split_core_to_identical_scan_is_stable(logic):
    earlier, later = addVolume(T1C, "earlier"), addVolume(T1C, "later")
    parts = logic.splitCore(earlier, logic.segment(earlier, seeds=[TUMOUR_RAS]))
    carried = logic.carryOver(earlier, parts, later)
    assessment = logic.followUp([("2026-01-10", earlier, parts), ("2026-06-14", later, carried)]).visits[1]
    assert (assessment.by_diameters, assessment.by_volume) == ("stable", "stable")


def test_follow_up_of_flagged_empty_mask_needs_review(logic, flair, tumour):
    later = addVolume(FLAIR, "later")
    empty = logic.show(lib.Result((), FLAIR.grid, {}, ("No tumour found.",)), later, "unet")
    visits = [("2026-01-10", flair, tumour), ("2026-06-14", later, empty)]
    assert logic.followUp(visits).visits[1].by_volume != "complete"
    assert "No tumour found" in logic.flags[0]
    assert logic.followUp(visits, reviewed=["2026-06-14"]).visits[1].by_volume == "complete"


def test_chosen_reference_segment_may_be_named_after_another_label(flair):
    node = fill(newSegmentation("truth", flair), lib.Result((lib.Segment("Label 7", TRUTH, label=1),), FLAIR.grid))
    truth = readTumour((node, "Label 7"), flair, scanOf(flair), "The reference", isReference=True)
    assert truth.mask.volume_ml == pytest.approx(TRUTH.volume_ml)


def test_unidentified_t1c_reference_is_refused_with_panel_remedy(logic):
    volume, core = addVolume(T1C, "t1c"), ellipsoid(T1C.grid, TUMOUR_RAS, 8)
    masks = core, ellipsoid(T1C.grid, TUMOUR_RAS, 16).without(core)
    segments = tuple(lib.Segment(f"Segment_{label}", mask) for label, mask in enumerate(masks, 1))
    node = fill(newSegmentation("truth", volume), lib.Result(segments, T1C.grid))
    assert "rename each after its structure" in attempt(lambda: logic.tryAll(volume, node, seeds=[TUMOUR_RAS]))

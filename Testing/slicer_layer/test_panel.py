import threading

import numpy as np
import pytest
import slicer
from double.application import qt_application
from double.pythonqt import unwrap
from samples import head, load_rows, save_rows, save_scan
from scene_files import load_scene

import GliomaSegLib as lib
from GliomaSegLib.analysis.compare import dice
from GliomaSegLib.methods import NAMES, method_named
from GliomaSegLib.phantom import TUMOUR_RAS
from GliomaSegUI import assessing, segmenting, teaching
from GliomaSegUI.markups import boxOf, placedPoints
from GliomaSegUI.segments import maskOf, resultOf
from GliomaSegUI.volumes import addVolume

EDGE_RAS = TUMOUR_RAS + np.array([0, 16, 0])


def mask(user):
    return maskOf(user.panel.outlining.result)


def use(user, name):
    user.select(user.panel.outlining.methods, method_named(name).title)


def click(user, view, button, *points):
    user.press(button)
    for point in points:
        view.click(point)
    user.wait()


def cells(table):
    table = unwrap(table)
    return [[table.item(r, c).text() for c in range(table.columnCount())] for r in range(table.rowCount())]


def test_the_double_is_as_strict_as_pythonqt():
    import qt

    box = qt.QComboBox()
    with pytest.raises(TypeError):
        box.currentText()
    for name in "count", "invented":
        with pytest.raises(AttributeError):
            setattr(box, name, 1)
    with pytest.raises(AssertionError):
        box.connect("clicked()", print)


def test_the_panel_shows_only_the_methods_controls_and_what_is_missing(user, volume):
    user.wait()
    assert user.sees("Choose a scan")
    user.widget.enter()
    for name, shown, wanted in [
        ("guided", {"Tumour point", "Not tumour", "Box"}, "add a seed"),
        ("roi-svm", {"Box", "Outline"}, "add a box"),
        ("texture-svm", {"Box", "Paint"}, "add one labelled slice"),
    ]:
        use(user, name)
        assert {"Tumour point", "Not tumour", "Box", "Outline", "Paint"} & set(user.buttons()) == shown
        assert user.sees(wanted)
        assert not user.buttons()["Apply"].isEnabled()


def test_the_sample_works_with_every_method(user):
    user.press("Sample")
    for name in NAMES:
        use(user, name)
        user.press("Apply")
        assert dice(mask(user), head().truth) > 0.9
        assert resultOf(user.panel.outlining.result).provenance["method"] == name
    user.press("Show 3D")
    assert user.panel.outlining.result.GetSegmentation().ContainsRepresentation("Closed surface")


def test_click_correct_move_delete_and_undo(user, view, volume):
    user.choose(volume)
    click(user, view, "Tumour point", TUMOUR_RAS)
    (seeds,), whole = user.panel.outlining.placing.nodes("seeds"), mask(user)
    assert dice(whole, lib.segment(head().scan, "guided", lib.Prompts(placedPoints(seeds))).mask) == 1
    assert user.sees(f"Whole tumour: {whole.volume_ml:.2f} ml")

    click(user, view, "Not tumour", EDGE_RAS)
    (exclude,) = user.panel.outlining.placing.nodes("exclude")
    assert not mask(user).holds(placedPoints(exclude)[0])
    exclude.SetNthControlPointPositionWorld(0, *(2 * TUMOUR_RAS - EDGE_RAS))
    user.wait()
    assert mask(user).holds(EDGE_RAS)
    assert not mask(user).holds(2 * TUMOUR_RAS - EDGE_RAS)

    user.press("Undo")
    assert not mask(user).holds(placedPoints(exclude)[0])
    user.press("Undo")
    assert (placedPoints(exclude), dice(mask(user), whole)) == ([], 1)
    seeds.RemoveAllControlPoints()
    user.wait()
    assert not mask(user)
    user.press("Undo")
    assert dice(mask(user), whole) == 1


def test_a_two_click_box_gets_the_tumours_depth(user, view, volume):
    user.choose(volume)
    click(user, view, "Box", TUMOUR_RAS - [35, 35, 0], TUMOUR_RAS + np.array([35, 35, 0]))
    (roi,) = user.panel.outlining.placing.nodes("boxes")
    depth = head().truth.grid.shape[0] * 2
    assert depth <= roi.GetSize()[2] <= depth + 12 < 70
    assert dice(mask(user), head().truth) > 0.95


def test_a_rectangle_with_a_first_and_a_last_slice(user, view, volume):
    user.choose(volume)
    use(user, "ls-svm")
    click(user, view, "Box", TUMOUR_RAS - [28, 32, 0], TUMOUR_RAS + np.array([28, 32, 0]))
    for button, height in ("First slice here", -9), ("Last slice here", 39):
        view.scrollTo([0, 0, height])
        user.press(button)
    corners = boxOf(user.panel.outlining.placing.nodes("boxes")[0], None).corners_ras()
    assert (corners[:, 2].min(), corners[:, 2].max()) == pytest.approx((-10, 40))
    user.press("Apply")
    assert dice(mask(user), head().truth) > 0.95


def test_an_outline_drawn_in_the_view(user, view, volume):
    user.choose(volume)
    use(user, "roi-svm")
    click(user, view, "Outline", *(TUMOUR_RAS + 33 * np.array([np.cos(a), np.sin(a), 0]) for a in np.arange(6)))
    slicer.app.applicationLogic().GetInteractionNode().SwitchToViewTransformMode()
    user.press("Apply")
    assert dice(mask(user), head().truth) > 0.93


def test_one_scans_prompts_never_serve_another(user, view, volume):
    user.choose(volume)
    click(user, view, "Tumour point", TUMOUR_RAS)
    user.choose(addVolume(head(seed=1).scan, "another patient"))
    assert user.sees("add a seed")
    assert len(slicer.util.getNodesByClass("vtkMRMLSegmentationNode")) == 1


def test_keep_and_start_anew(user):
    user.press("Sample")
    kept = user.panel.outlining.result
    user.press("Keep, start anew")
    assert user.sees("add a seed")
    assert dice(maskOf(kept), head().truth) > 0.95


def test_a_saved_scene_opens_with_its_settings_prompts_and_result(user, scene, tmp_path):
    user.press("Sample")
    use(user, "roi-svm")
    user.panel.outlining.options.fields["generosity"].value = 0.4
    user.press("Apply")
    before, path = mask(user), str(tmp_path / "scene.mrb")
    assert scene.WriteToMRB(path)
    scene.Clear(0)
    user.wait()
    assert user.panel.outlining.method.name == "guided"
    load_scene(path, tmp_path)
    user.wait()
    count = len(slicer.util.getNodesByClass("vtkMRMLSegmentationNode"))
    user.press("Apply")
    assert resultOf(user.panel.outlining.result).provenance["settings"]["generosity"] == 0.4
    assert (dice(mask(user), before), len(slicer.util.getNodesByClass("vtkMRMLSegmentationNode"))) == (1, count)


def test_cancel_changes_nothing_and_the_panel_stays_alive(user, volume, monkeypatch):
    user.choose(volume)
    use(user, "unet")
    real, release = segmenting.segment, threading.Event()
    monkeypatch.setattr(segmenting, "segment", lambda *a, **k: release.wait() and real(*a, **k))
    user.press("Apply", wait=False)
    while "Cancel" not in user.buttons():
        qt_application.processEvents()
    user.press("Cancel", wait=False)
    release.set()
    user.wait()
    assert user.sees("Cancelled")
    assert not slicer.util.getNodesByClass("vtkMRMLSegmentationNode")


def test_after_a_worker_dies_its_cause_is_shown_and_every_control_works(user, monkeypatch, caplog):
    def die(*_, **__):
        raise SystemExit("the runtime gave up")

    with monkeypatch.context() as patch:
        patch.setattr(segmenting, "segment", die)
        user.press("Sample")
    assert user.sees("the runtime gave up")
    caplog.clear()
    for module in assessing, teaching:
        monkeypatch.setattr(module, "askFileToWrite", lambda *_: "")
    for text, button in user.buttons().items():
        if text and button.isEnabled() and button.isVisible():
            user.press(text)
    assert not caplog.records
    user.press("Sample")
    user.press("Apply")
    assert dice(mask(user), head().truth) > 0.95


def test_an_unreadable_model_is_named(user, tmp_path):
    user.press("Sample")
    (tmp_path / "broken.npz").write_text("no")
    user.panel.outlining.options.model.currentPath = str(tmp_path / "broken.npz")
    user.wait()
    assert user.sees("broken.npz is damaged")


def test_from_a_click_to_the_report(user, view, logic, moved, tmp_path, monkeypatch):
    sample, panel = logic.loadSample(), user.panel.assessing
    user.choose(sample["volume"])
    click(user, view, "Tumour point", TUMOUR_RAS)
    found = user.panel.outlining.result
    panel.reference.choose(sample["truth"])
    user.press("Compare")
    assert cells(panel.table)[0] == ["Dice", f"{dice(mask(user), head().truth):.3f}"]
    assert [each.name for each in resultOf(slicer.util.getNode("Differences")).segments] == [
        "Agreed",
        "Missed",
        "Extra",
    ]
    user.press("Try all methods")
    assert {row[0] for row in cells(panel.table)} == {"guided", "lbp", "unet"}
    user.press("Measure")
    user.press("Measure")
    lines = slicer.util.getNodesByClass("vtkMRMLMarkupsLineNode")
    assert [f"{line.GetLineLengthWorld():.1f}" for line in lines] == cells(panel.table)[0][3:5]
    assert view.node.GetSliceOffset() == pytest.approx(placedPoints(lines[0])[0][2])

    panel.date.text = "10 Jan 2026"
    user.press("Add visit")
    later = addVolume(head().scan, "later")
    later.SetAndObserveTransformNodeID(moved().GetID())
    user.choose(later)
    user.press("Carry mask over")
    assert user.panel.outlining.result is not found
    panel.date.text = "2026-06-14"
    user.press("Add visit")
    user.press("Follow up")
    assert cells(panel.trend)[1].count("stable") == 2
    assert user.sees("Lesion 1: unchanged")

    monkeypatch.setattr(assessing, "askFileToWrite", lambda _, name, __: str(tmp_path / name))
    user.press("Report…")
    assert "2026-06-14" in (tmp_path / "report.html").read_text("utf-8")
    user.select(panel.format, "NIfTI")
    user.press("Export…")
    assert dice(lib.read_mask(tmp_path / "tumour.nii.gz"), head().truth) > 0.95


def test_a_model_trained_in_the_panel_is_then_used(user, logic, tmp_path, monkeypatch):
    sample = logic.loadSample()
    user.choose(sample["volume"])
    use(user, "roi-svm")
    user.panel.teaching.truth.choose(sample["truth"])
    user.press("Add case")
    user.select(user.panel.teaching.method, "roi-svm")
    monkeypatch.setattr(teaching, "askFileToWrite", lambda _, name, __: str(tmp_path / name))
    user.press("Train…")
    user.panel.outlining.existing.setCurrentNode(sample["boxes"])
    user.wait()
    user.press("Apply")
    assert resultOf(user.panel.outlining.result).provenance["model"]["name"] == "my-roi-svm.npz"


def test_stepping_through_a_batch_keeps_each_correction(user, here):
    save_scan(head().scan, "a.nii")
    lib.batch(
        save_rows("list.csv", [{"case": name, "image": "a.nii", "sequence": "flair"} for name in "ab"]), "unet", "out"
    )
    original = (here / "out/b.seg.nrrd").read_bytes()
    user.panel.reviewing.folder.currentPath = "out"
    user.press("Open")
    assert user.sees("1 of 2: a, not yet reviewed")
    user.press("Accept")
    node, scan = user.panel.reviewing.node, user.panel.reviewing.volume
    half = head().truth.on(head().scan.grid) & (np.arange(112) < 38)
    slicer.util.updateSegmentBinaryLabelmapFromArray(
        half.astype(np.uint8), node, node.GetSegmentation().GetNthSegmentID(0), scan
    )
    user.press("Next")
    assert [(row["case"], row["verdict"]) for row in load_rows("out/reviewed/verdicts.csv")] == [
        ("a", "accepted"),
        ("b", "corrected"),
    ]
    assert np.array_equal(lib.read_result("out/reviewed/b.seg.nrrd").array(), half)
    assert (here / "out/b.seg.nrrd").read_bytes() == original
    assert len(slicer.util.getNodesByClass("vtkMRMLScalarVolumeNode")) == 1


def test_a_click_during_review_corrects_the_batchs_mask(user, view, here):
    save_scan(head().scan, "a.nii")
    lib.batch(save_rows("list.csv", [{"case": "a", "image": "a.nii", "sequence": "flair"}]), "unet", "out")
    user.panel.reviewing.folder.currentPath = "out"
    user.press("Open")
    click(user, view, "Not tumour", EDGE_RAS)
    user.press("Accept")
    before, after = (lib.read_mask(f"out/{folder}a.seg.nrrd") for folder in ("", "reviewed/"))
    assert before.holds(EDGE_RAS)
    assert not after.without(before)
    assert 0.3 * before.volume_ml < after.volume_ml < before.volume_ml


def test_a_result_that_arrives_after_another_scan_was_chosen_is_not_measured_as_that_scans(user, volume):
    user.choose(volume)
    use(user, "unet")
    user.press("Apply", wait=False)
    user.choose(addVolume(head(seed=1).scan, "another patient"))
    assert user.panel.assessing.subject.choice is None
    assert not user.sees(" ml")

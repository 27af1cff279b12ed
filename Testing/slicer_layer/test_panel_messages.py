"""The panel's choice of sequence, its messages, and batch review."""

import threading
from pathlib import Path
from types import SimpleNamespace

import pydicom
import pytest
import slicer
from double.application import qt_application
from samples import BALL_RAS, ball_scan, ellipsoid, head, load_rows, save_dicom, save_rows, save_scan
from scene_files import load_segmentation, load_volume

import GliomaSegLib as lib
from GliomaSegLib.io import export as export_module
from GliomaSegLib.phantom import TUMOUR_RAS
from GliomaSegLib.report import case as report_module
from GliomaSegLib.terminology import RED
from GliomaSegUI import assessing, segmenting
from GliomaSegUI.markups import CLASSES, addMarkup
from GliomaSegUI.segments import fill, maskOf, newSegmentation, resultOf
from GliomaSegUI.tables import addTable
from GliomaSegUI.volumes import SEQUENCE, addVolume, sequenceOf

T1C_TAGS = {"RepetitionTime": 8, "EchoTime": 3, "InversionTime": 450, "ContrastBolusAgent": "Gadovist"}


def add_unlabelled_volume(name):
    volume = addVolume(ball_scan(), name)
    volume.RemoveAttribute(SEQUENCE)
    return volume


def add_prompt(user, kind, point):
    user.panel.outlining.placing.adopt(addMarkup(CLASSES[kind], kind, RED, [point]), kind)
    user.wait()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("t1", "T1"),
        ("t2", "T2"),
        ("3D AX BRAVO +C", "Contrast T1"),
        ("MPRAGE GAD", "Contrast T1"),
        ("Ax T1 FLAIR +C", "Contrast T1"),
        ("Ax T2 FLAIR", "FLAIR"),
        ("series 7", ""),
    ],
)
def test_panel_infers_sequence_from_name(user, name, expected):
    user.choose(add_unlabelled_volume(name))
    assert user.panel.outlining.sequence.currentText == expected


def test_panel_waits_for_choice_of_unknown_sequence(user):
    user.choose(add_unlabelled_volume("series 7"))
    add_prompt(user, "seeds", BALL_RAS)
    assert user.sees("choose it under Sequence")
    assert not user.buttons()["Apply"].isEnabled()
    assert user.panel.outlining.result is None

    user.select(user.panel.outlining.sequence, "Contrast T1")

    assert resultOf(user.panel.outlining.result).provenance["sequence"] == "t1c"


def test_console_refuses_unknown_sequence_until_set(logic):
    volume = add_unlabelled_volume("series 7")
    with pytest.raises(lib.GliomaSegError, match="sequence of series 7"):
        logic.segment(volume, "lbp", seeds=[BALL_RAS])
    logic.setSequence(volume, "FLAIR")
    assert resultOf(logic.segment(volume, "lbp", seeds=[BALL_RAS])).provenance["sequence"] == "flair"


def test_dicom_tags_take_precedence_over_name(here, monkeypatch):
    path = min(save_dicom(ball_scan(), "study", in_order=True, SeriesDescription="axial", **T1C_TAGS).iterdir())
    assert sequenceOf(load_volume(path, "flair")) == "t1c"

    volume, instance_uid = add_unlabelled_volume("flair"), pydicom.dcmread(path).SOPInstanceUID
    volume.SetAttribute("DICOM.instanceUIDs", f"{instance_uid} 1.2.3")
    database = SimpleNamespace(fileForInstance={instance_uid: str(path.absolute())}.get)
    monkeypatch.setattr(slicer, "dicomDatabase", database, raising=False)
    assert sequenceOf(volume) == "t1c"


def test_panel_names_unused_prompts_without_storing_flag(user):
    user.press("Sample")
    user.select(user.panel.outlining.methods, "ROI SVM")
    user.press("Apply")
    assert user.sees("not used, as roi-svm does not take them: labelled, seeds")
    assert resultOf(user.panel.outlining.result).flags == ()


def test_console_flags_unused_prompts(logic, caplog):
    sample = logic.loadSample()
    node = logic.segment(sample["volume"], "roi-svm", boxes=sample["boxes"], seeds=sample["seeds"])
    assert logic.flags == resultOf(node).flags == tuple(caplog.messages)
    assert "does not take them: seeds" in logic.flags[0]


@pytest.mark.parametrize("button", ["Measure", "Compare", "Report…", "Export…"])
def test_panel_shows_implausible_flag(user, volume, button, tmp_path, monkeypatch):
    grid = head().scan.grid
    node = fill(newSegmentation("huge", volume), lib.Result((lib.Segment("Tumour", ellipsoid(grid, 0, 55)),), grid))
    monkeypatch.setattr(assessing, "askFileToWrite", lambda _title, name, _filters: str(tmp_path / name))
    user.choose(volume)
    user.panel.assessing.subject.choose(node)
    user.panel.assessing.reference.choose(node)
    user.press(button)
    assert user.sees("implausible for a tumour")


def test_follow_up_shows_reasons_and_flags(user, logic):
    grid = head().scan.grid
    for date, radius_mm, flags in ("2026-01-10", 12, ()), ("2026-06-14", 16, ("The lesion is doubtful.",)):
        volume, segment = (
            addVolume(head().scan, date),
            lib.Segment("Whole tumour", ellipsoid(grid, TUMOUR_RAS, radius_mm)),
        )
        user.choose(volume)
        user.panel.assessing.subject.choose(
            fill(newSegmentation(date, volume), lib.Result((segment,), grid, {}, flags))
        )
        user.panel.assessing.date.text = date
        user.press("Add visit")

    user.press("Follow up")

    assessment = logic.followUp(user.panel.assessing.visits()).visits[1]
    assert assessment.by_volume == "progression"
    assert user.sees(assessment.reason_by_volume)
    assert user.sees("The lesion is doubtful.")


def test_reviewed_visit_with_empty_mask_gets_category(user, logic, volume):
    grid, later = head().scan.grid, addVolume(head().scan, "later")
    results = (
        lib.Result((lib.Segment("Whole tumour", head().truth),), grid),
        lib.Result((), grid, {}, ("No tumour found.",)),
    )
    for date, visit_volume, result in zip(("2026-01-10", "2026-06-14"), (volume, later), results, strict=True):
        user.choose(visit_volume)
        user.panel.assessing.subject.choose(logic.show(result, visit_volume, "unet"))
        user.panel.assessing.date.text = date
        user.press("Add visit")
    user.press("Follow up")
    assert user.sees("no category")

    for button in "Reviewed", "Add visit", "Follow up":
        user.press(button)

    assert user.sees(": complete.")


def test_table_keeps_columns_with_equal_titles():
    table = addTable("Follow-up", ["Change", "Volume", "Change"], [["46", "38", "60"]])
    assert [table.GetCellText(0, index) for index in range(table.GetNumberOfColumns())] == ["46", "38", "60"]


def press_then_cancel(user, button, module, function_name, monkeypatch):
    """Press `button`, and press Cancel while the worker is inside `module.function_name`."""
    function, is_entered, is_released = getattr(module, function_name), threading.Event(), threading.Event()

    def block_then_call(*arguments, **keywords):
        is_entered.set()
        is_released.wait()
        return function(*arguments, **keywords)

    monkeypatch.setattr(module, function_name, block_then_call)
    user.press(button, wait=False)
    while not (is_entered.is_set() and "Cancel" in user.buttons()):
        assert user.panel.desk.background.busy, user.panel.desk.status.text
        qt_application.processEvents()
    user.press("Cancel", wait=False)
    is_released.set()
    user.wait()


@pytest.fixture
def existing_output(user, tmp_path, monkeypatch):
    """The sample is segmented, and every file dialog returns an existing file, whose paths are collected."""
    paths = []

    def choose_existing_file(_title, name, _filters):
        paths.append(tmp_path / name)
        paths[-1].write_text("earlier")
        return str(paths[-1])

    user.press("Sample")
    monkeypatch.setattr(assessing, "askFileToWrite", choose_existing_file)
    return paths


@pytest.mark.parametrize(
    ("button", "module", "function_name"),
    [("Export…", export_module, "export"), ("Report…", report_module, "write_report")],
)
def test_cancel_during_write_reports_saved_file(user, existing_output, monkeypatch, button, module, function_name):
    press_then_cancel(user, button, module, function_name, monkeypatch)
    assert existing_output[0].read_bytes() != b"earlier"
    assert user.sees(f"Saved {existing_output[0]}")
    assert not user.sees("nothing was changed")


def test_cancel_before_write_keeps_existing_file(user, existing_output, monkeypatch):
    from GliomaSegLib.analysis import followup

    node, volume = user.panel.outlining.result, user.panel.desk.volume
    monkeypatch.setattr(
        user.panel.assessing, "visits", lambda: [(date, volume, node) for date in ("2026-01-10", "2026-06-14")]
    )
    press_then_cancel(user, "Report…", followup, "follow_up", monkeypatch)
    assert existing_output[0].read_text() == "earlier"
    assert user.sees("nothing was changed")


@pytest.fixture
def open_review(user, here):
    save_scan(head().scan, "a.nii")
    lib.batch(save_rows("list.csv", [{"case": "a", "image": "a.nii", "sequence": "flair"}]), "unet", "out")
    user.panel.reviewing.folder.currentPath = "out"
    user.press("Open")


def get_verdict():
    return load_rows("out/reviewed/verdicts.csv")[0]["verdict"]


@pytest.fixture
def removed_mask(user, open_review, monkeypatch):
    """A click has removed the whole mask."""
    monkeypatch.setattr(
        segmenting, "segment", lambda scan, *_, **__: lib.Result((), scan.grid, {}, ("No tumour found.",))
    )
    add_prompt(user, "exclude", TUMOUR_RAS)
    assert not maskOf(user.panel.outlining.result)


def test_review_saves_removed_mask_as_correction(user, removed_mask):
    user.press("Accept")
    assert get_verdict() == "corrected"
    assert not lib.read_mask("out/reviewed/a.seg.nrrd")


def test_review_keeps_correction_after_choosing_another_scan(user, removed_mask, volume):
    user.choose(volume)
    user.press("Accept")
    assert get_verdict() == "corrected"


def test_review_accepts_original_after_undo(user, removed_mask):
    user.press("Undo")
    user.press("Accept")
    assert get_verdict() == "accepted"


def test_review_ignores_segmentation_chosen_for_measuring(user, open_review):
    lib.write_result(lib.Result((lib.Segment("Truth", head().truth),), head().scan.grid), "truth.seg.nrrd")
    user.panel.assessing.subject.choose(load_segmentation("truth.seg.nrrd"))
    user.press("Accept")
    assert get_verdict() == "accepted"
    assert not Path("out/reviewed/a.seg.nrrd").exists()

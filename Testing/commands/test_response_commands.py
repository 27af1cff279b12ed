"""measure, carry, followup and report: structures, flags and visit lists."""

import json
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from samples import ellipsoid, head, save_masks, save_rows, save_scan

from GliomaSegLib import Mask, Result, Segment, Structure, carry_result, read_result, read_scan, write_result
from GliomaSegLib.phantom import TUMOUR_RAS

NEW_LESION_RAS = (-28, -25, 15)


def make_ball(radius, centre=TUMOUR_RAS):
    return ellipsoid(head().scan.grid, centre, radius)


def save_labels(path, radius_by_label):
    """Concentric balls, outermost first."""
    grid = head().scan.grid
    labels = np.zeros(grid.shape, np.uint8)
    for label, radius in radius_by_label.items():
        labels[make_ball(radius).voxels] = label
    nib.save(nib.Nifti1Image(labels, grid.affine), path)
    return path


def save_visits(*masks, **columns):
    """One visit a month, all on one contrast T1 scan unless `columns` has `image`."""
    save_scan(head("t1c").scan, "t1c.nii")
    rows = [
        {"date": f"2026-0{index + 1}-15", "image": "t1c.nii", "sequence": "t1c", "mask": mask}
        | {name: values[index] for name, values in columns.items()}
        for index, mask in enumerate(masks)
    ]
    return save_rows("visits.csv", rows)


def add_lesion(scan):
    voxels = np.where(make_ball(11, NEW_LESION_RAS).voxels, 2 * scan.voxels, scan.voxels)
    return replace(scan, voxels=voxels)


def test_carry_keeps_split_core_and_finds_new_lesion(gliomaseg):
    save_scan(add_lesion(head("t1c").scan), "later.nii")
    visits = save_visits("a.seg.nrrd", "b.seg.nrrd", "c.seg.nrrd", image=["t1c.nii", "t1c.nii", "later.nii"])
    gliomaseg("segment", "t1c.nii", "--sequence", "t1c", "--seed", "28,12,14", "--enhancing", "--out", "a.seg.nrrd")
    gliomaseg("carry", "a.seg.nrrd", "t1c.nii", "t1c.nii", "--out", "b.seg.nrrd")
    gliomaseg("carry", "b.seg.nrrd", "t1c.nii", "later.nii", "--out", "c.seg.nrrd")
    carried = read_result("c.seg.nrrd")
    assert [segment.structure for segment in carried.segments] == [Structure.ENHANCING, Structure.NON_ENHANCING]
    assert carried.segments[0].source.content == read_scan("later.nii", "t1c").identity.content
    _, unchanged, progressed = json.loads(gliomaseg("followup", visits, "--json"))["visits"]
    assert (unchanged["by_volume"], progressed["by_diameters"]) == ("stable", "progression")
    assert abs(unchanged["volume_from_baseline_percent"]) < 5
    assert "A new lesion of" in progressed["reason_by_diameters"]


def test_carry_does_not_add_lesion_that_earlier_mask_omits():
    scan = add_lesion(head("t1c").scan)
    carried = carry_result(head("t1c").truth, scan, scan)
    assert not carried.mask.holds(NEW_LESION_RAS)
    assert any("was not added" in flag for flag in carried.flags)


def test_carry_flags_lesion_that_is_not_found_again():
    scan = head("t1c").scan
    earlier_mask = Mask.union([head("t1c").truth, make_ball(11, NEW_LESION_RAS)], scan.grid)
    flags = carry_result(earlier_mask, add_lesion(scan), scan).flags
    assert sum("was found of the earlier lesion" in flag for flag in flags) == 1


def test_carry_keeps_unnamed_ring_hollow():
    phantom = head("t1c")
    carried = carry_result(phantom.truth.without(make_ball(8.5)), phantom.scan, phantom.scan)
    assert not carried.mask.holds(TUMOUR_RAS)


def test_carry_flags_mask_that_redrawing_would_change():
    scan = head().scan
    assert any("Redrawing the earlier mask" in flag for flag in carry_result(make_ball(15), scan, scan).flags)


@pytest.mark.parametrize("enhancing_label", [3, 4])
def test_brats_oedema_and_necrosis_are_not_disease(gliomaseg, enhancing_label):
    masks = [save_labels(f"{radius}.nii", {2: radius, enhancing_label: 14, 1: 6}) for radius in (18, 27)]
    lesions = json.loads(gliomaseg("measure", masks[0], "--json"))["lesions"]
    assert [lesion["segment"] for lesion in lesions if lesion["measurable"]] == [f"Label {enhancing_label}"]
    trend = json.loads(gliomaseg("followup", save_visits(*masks, save_labels("oedema.nii", {2: 20})), "--json"))
    assert trend["structure"] == "enhancing"
    assert trend["visits"][1]["by_volume"] == "stable"
    assert trend["visits"][2]["volume_ml"] == 0


def test_split_core_exports_with_brats_values(gliomaseg):
    save_masks("core.seg.nrrd", core=head("t1c").truth)
    save_masks("whole.seg.nrrd", whole=head().truth)
    scans = "--image", save_scan(head("t1c").scan, "t1c.nii"), "--whole-image", save_scan(head().scan, "flair.nii")
    gliomaseg("measure", "core.seg.nrrd", *scans, "--enhancing", "--whole", "whole.seg.nrrd", "--out", "split.seg.nrrd")
    gliomaseg("export", "split.seg.nrrd", "--out", "split.nii.gz")
    image = nib.load("split.nii.gz")
    points = TUMOUR_RAS + np.outer([0, 11, 17], [1, 0, 0])  # necrosis, enhancing rim, oedema
    indices = nib.affines.apply_affine(np.linalg.inv(image.affine), points).round().astype(int)
    assert image.get_fdata()[tuple(indices.T)].tolist() == [1, 3, 2]


def test_unknown_labels_need_labels_column(gliomaseg):
    masks = [save_labels(f"{radius}.nii", {7: radius + 2, 9: radius}) for radius in (20, 10)]
    gliomaseg("followup", save_visits(*masks), fails="unknown structure")
    trend = json.loads(gliomaseg("followup", save_visits(*masks, labels=["7=enhancing 9=cavity"] * 2), "--json"))
    assert (trend["visits"][1]["by_diameters"], trend["visits"][1]["volume_ml"]) == ("stable", 0)


def test_selected_unknown_labels_are_split_as_one_core(gliomaseg):
    mask, image = save_labels("labels.nii", {7: 14, 9: 8}), save_scan(head("t1c").scan, "t1c.nii")
    arguments = "--image", image, "--sequence", "t1c", "--segment", "7", "--segment", "9", "--enhancing", "--json"
    measured = json.loads(gliomaseg("measure", mask, *arguments))
    assert measured["segments"][0]["segment"] == "Enhancing tumour"
    assert measured["volume_ml"] == pytest.approx(make_ball(14).volume_ml)


def test_report_attributes_flag_to_reference_only(gliomaseg, here):
    write_result(Result((), head().scan.grid, flags=("No tumour found.",)), "empty.seg.nrrd")
    image = "--image", save_scan(head().scan, "a.nii"), "--sequence", "flair"
    gliomaseg("report", save_labels("mask.nii", {1: 12}), *image, "--reference", "empty.seg.nrrd", "--out", "r.html")
    page = (here / "r.html").read_text("utf-8")
    assert page.count("No tumour found.") == page.count("Reference: No tumour found.") == 1


def test_patients_are_assessed_separately(gliomaseg, here):
    small, large = (save_labels(f"{radius}.nii", {1: radius}) for radius in (8, 16))
    visits = save_visits(small, small, large, large, patient=["<a>", "<a>", "b", "b"])
    patients = json.loads(gliomaseg("followup", visits, "--json", "--out", "ALL.HTML"))["patients"]
    assert [(each["patient"], each["visits"][1]["by_diameters"]) for each in patients] == [
        ("<a>", "stable"),
        ("b", "stable"),
    ]
    assert "Patient &lt;a&gt;" in (here / "ALL.HTML").read_text("utf-8")
    gliomaseg(
        "report",
        small,
        "--image",
        "t1c.nii",
        "--sequence",
        "t1c",
        "--visits",
        visits,
        "--out",
        "r.html",
        fails="2 patients",
    )


def test_failed_patient_does_not_lose_others(gliomaseg, here):
    mask = save_labels("mask.nii", {1: 8})
    visits = save_visits("missing.nii", mask, mask, mask, patient="aabb")
    gliomaseg("followup", visits, "--out", "page.html", fails="a: Line 2")
    assert "stable" in (here / "page.html").read_text("utf-8")


def test_flag_and_reason_reach_table_page_and_report(gliomaseg, here):
    write_result(Result((), head().scan.grid, flags=("No tumour found.",)), "empty.seg.nrrd")
    visits = save_visits(save_labels("mask.nii", {1: 12}), "empty.seg.nrrd")
    table = gliomaseg("followup", visits, "--out", "page.html")
    gliomaseg("report", "mask.nii", "--image", "t1c.nii", "--sequence", "t1c", "--visits", visits, "--out", "r.html")
    for text in table, (here / "page.html").read_text("utf-8"), (here / "r.html").read_text("utf-8"):
        assert "Not evaluable, as the mask is empty and flagged: No tumour found." in text
        assert "complete" not in text


def test_half_of_head_is_flagged_by_measure_and_report(gliomaseg, here):
    scan = head().scan
    save_masks("half.seg.nrrd", half=Mask((scan.grid.along([1, 0, 0]) > 0) & (scan.voxels > 100), scan.grid))
    assert "implausible" in json.loads(gliomaseg("measure", "half.seg.nrrd", "--json"))["flags"][0]
    gliomaseg("report", "half.seg.nrrd", "--image", save_scan(scan, "a.nii"), "--sequence", "flair", "--out", "r.html")
    assert "implausible" in (here / "r.html").read_text("utf-8")


def test_enhancing_on_flair_is_rejected(gliomaseg):
    arguments = "--image", save_scan(head().scan, "flair.nii"), "--enhancing"
    save_masks("manual.seg.nrrd", manual=head().truth)
    save_masks("whole.seg.nrrd", whole=head().truth)
    gliomaseg("measure", "manual.seg.nrrd", *arguments, fails="not recognised as T1")
    gliomaseg("measure", "manual.seg.nrrd", *arguments, "--sequence", "flair", fails="contrast T1, not flair")
    gliomaseg("measure", "whole.seg.nrrd", *arguments, "--sequence", "t1c", fails="is a whole tumour")
    overruled = json.loads(gliomaseg("measure", "manual.seg.nrrd", *arguments, "--sequence", "t1c", "--json"))
    assert "looks like FLAIR" in overruled["flags"][0]


@pytest.mark.parametrize("command", ["measure", "report", "carry", "cavity", "reference"])
def test_mask_of_another_scan_is_rejected(gliomaseg, command):
    scan = head().scan
    other = replace(scan, voxels=np.roll(head("t1c", 1).scan.voxels, 12, 1))
    write_result(Result((Segment("a", head().truth, source=other.identity),), scan.grid), "foreign.seg.nrrd")
    save_masks("own.seg.nrrd", a=head().truth)
    image = "--image", save_scan(scan, "a.nii"), "--sequence", "flair"
    arguments = {
        "measure": ("measure", "foreign.seg.nrrd", *image),
        "report": ("report", "foreign.seg.nrrd", *image, "--out", "r.html"),
        "carry": ("carry", "foreign.seg.nrrd", "a.nii", "a.nii", "--sequence", "flair", "--out", "b.seg.nrrd"),
        "cavity": ("measure", "own.seg.nrrd", *image, "--cavity", "foreign.seg.nrrd"),
        "reference": ("report", "own.seg.nrrd", *image, "--reference", "foreign.seg.nrrd", "--out", "r.html"),
    }
    gliomaseg(*arguments[command], fails="another scan")


def test_segment_accepts_foreign_mask_with_ignore_source(gliomaseg):
    scan = head().scan
    other = replace(scan, voxels=np.roll(head("t1c", 1).scan.voxels, 12, 1))
    write_result(Result((Segment("a", head().truth, source=other.identity),), scan.grid), "foreign.seg.nrrd")
    arguments = save_scan(scan, "a.nii"), "--sequence", "flair", "--mask", "foreign.seg.nrrd", "--out", "b.seg.nrrd"
    gliomaseg("segment", *arguments, fails="another scan")
    gliomaseg("segment", *arguments, "--ignore-source")
    assert read_result("b.seg.nrrd").mask.holds(TUMOUR_RAS)


@pytest.mark.parametrize("name", ["out.nii.gz", "out.png", "out.dcm", "out"])
def test_table_and_page_are_not_written_under_other_extension(gliomaseg, here, name):
    mask = save_labels("mask.nii", {1: 8})
    gliomaseg("measure", mask, "--out", name, fails="wrong ending")
    gliomaseg("followup", "unread.csv", "--out", name, fails="wrong ending")
    gliomaseg("report", mask, "--image", "unread.nii", "--out", name, fails="wrong ending")
    assert not (here / name).exists()


def test_measure_accepts_upper_case_extensions(gliomaseg, here):
    mask = save_labels("mask.nii", {1: 8})
    gliomaseg("measure", mask, "--out", "A.CSV")
    gliomaseg("measure", mask, "--out", "A.SEG.NRRD")
    assert (here / "A.CSV").read_text("utf-8").startswith("segment,number")
    assert read_result("A.SEG.NRRD").mask.holds(TUMOUR_RAS)


def test_repeated_file_option_is_rejected(gliomaseg, capsys):
    with pytest.raises(SystemExit):
        gliomaseg("measure", "mask.nii", "--cavity", "a.nii", "--cavity", "b.nii")
    assert "--cavity takes one file" in capsys.readouterr().err

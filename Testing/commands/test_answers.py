import json
import os
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from samples import ball_scan, ellipsoid, grid_of, head, load_rows, save_dicom, save_masks, save_rows, save_scan

from GliomaSegLib import Grid, Mask, Scan, Segment, measure, radiomics, read_mask, read_result
from GliomaSegLib.analysis.compare import dice
from GliomaSegLib.geometry import resample
from GliomaSegLib.phantom import TUMOUR_RAS

SEED = ("--seed", ",".join(map(str, TUMOUR_RAS)))


def grown_and_moved(scan):
    """The tumour 1.2 times as wide, in a head that lies 25 mm away."""
    zoom, shift = np.diag([1.2, 1.2, 1.2, 1]), np.eye(4)
    zoom[:3, 3], shift[:3, 3] = -0.2 * TUMOUR_RAS, (15, -20, 0)
    larger = resample(scan.voxels, Grid(scan.grid.shape, zoom @ scan.grid.affine), scan.grid, order=1)
    voxels = np.where(ellipsoid(scan.grid, TUMOUR_RAS, (28, 35, 27)).voxels, larger, scan.voxels)
    return replace(scan, voxels=voxels, grid=Grid(scan.grid.shape, shift @ scan.grid.affine))


def test_from_a_click_to_the_report(gliomaseg, here):
    made = head()
    save_dicom(made.scan, "study")
    save_scan(grown_and_moved(made.scan), "later.nii.gz")
    save_masks("manual.seg.nrrd", made.scan.grid, manual=made.truth)
    gliomaseg("segment", "study", "--sequence", "flair", *SEED, "--out", "a.seg.nrrd")

    compared = json.loads(gliomaseg("compare", "a.seg.nrrd", "manual.seg.nrrd", "--json", "--out", "d.seg.nrrd"))
    assert compared["dice"] > 0.95
    assert compared["hd95_mm"] <= 2
    assert [each.name for each in read_result("d.seg.nrrd").segments] == ["Agreed", "Missed", "Extra"]
    (lesion,) = json.loads(gliomaseg("measure", "a.seg.nrrd", "--json"))["lesions"]
    assert lesion["volume_ml"] == pytest.approx(made.truth.volume_ml, rel=0.07)
    (expected,) = measure([Segment("truth", made.truth)]).lesions
    diameters = lesion["longest_mm"], lesion["perpendicular_mm"]
    assert diameters == pytest.approx((expected.longest_mm, expected.perpendicular_mm), abs=1.5)  # one voxel
    assert lesion["product_mm2"] == pytest.approx(expected.product_mm2, rel=0.05)

    gliomaseg("carry", "a.seg.nrrd", "study", "later.nii.gz", "--out", "b.seg.nrrd")
    save_rows(
        "visits.csv",
        [
            {"Date": "14 Jun 2026", "Image": "later.nii.gz", "Mask": "b.seg.nrrd"},
            {"Date": "2026-01-10", "Image": "study", "Mask": "a.seg.nrrd"},
        ],
    )
    trend = json.loads(gliomaseg("followup", "visits.csv", "--sequence", "flair", "--json"))
    assert trend["visits"][1]["volume_from_baseline_percent"] == pytest.approx(72.8, abs=10)
    assert (trend["visits"][1]["by_volume"], trend["lesions"][1]["status"]) == ("progression", "grown")

    gliomaseg(
        "report",
        "a.seg.nrrd",
        "--image",
        "study",
        "--reference",
        "manual.seg.nrrd",
        "--visits",
        "visits.csv",
        "--out",
        "r.html",
    )
    page = (here / "r.html").read_text("utf-8")
    for expected in (
        f"{compared['dice']:.3f}",
        f"{lesion['volume_ml']:.2f}",
        "progression",
        "guided.npz",
        "research use",
        "not the response",
    ):
        assert expected in page
    assert page.count("data:image/png") == 3
    assert not any(text in page for text in ("Secret^", "SECRET-ID"))
    for name in "e.seg.dcm", "e.rt.dcm", "e.nii.gz":
        gliomaseg("export", "a.seg.nrrd", "--image", "study", "--out", name)
        assert json.loads(gliomaseg("compare", name, "a.seg.nrrd", "--image", "study", "--json"))["dice"] == 1


def test_a_browser_shows_the_users_text_as_text(gliomaseg, here, tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on the PATH")
    scan, hostile = ball_scan(), "<script>document.title='run'</script><img src=x>"
    save_masks("a.seg.nrrd", **{hostile: ellipsoid(scan.grid)})
    gliomaseg(
        "report",
        "a.seg.nrrd",
        "--image",
        save_scan(scan, "a.nii"),
        "--sequence",
        "flair",
        "--patient",
        hostile,
        "--out",
        "r.html",
    )
    quiet = [
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    as_root = ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [
        browser,
        "--headless",
        *quiet,
        *as_root,
        f"--user-data-dir={tmp_path / 'profile'}",
        "--dump-dom",
        (tmp_path / "r.html").as_uri(),
    ]
    document = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert "<title>Tumour measurements</title>" in document
    assert (document.count("<script"), document.count("<img")) == (0, 1)
    assert "Patient: &lt;script&gt;" in document


def test_the_enhancing_part_is_measured_alone(gliomaseg):
    made = head("t1c")
    save_scan(made.scan, "t1c.nii")
    save_masks("whole.seg.nrrd", whole=head().truth)
    gliomaseg(
        "segment",
        "t1c.nii",
        "--sequence",
        "T1CE",
        *SEED,
        "--enhancing",
        "--whole",
        "whole.seg.nrrd",
        "--out",
        "a.seg.nrrd",
    )
    assert [each.name for each in read_result("a.seg.nrrd").segments] == [
        "Enhancing tumour",
        "Non-enhancing core",
        "Oedema",
    ]
    save_masks("core.seg.nrrd", core=made.truth)
    measured = json.loads(
        gliomaseg("measure", "core.seg.nrrd", "--image", "t1c.nii", "--enhancing", "--json", "--out", "m.csv")
    )
    assert {each["segment"] for each in measured["lesions"] if each["measurable"]} == {"Enhancing tumour"}
    assert measured["volume_ml"] == pytest.approx(made.truth.volume_ml)
    assert len(load_rows("m.csv")) == len(measured["lesions"])
    gliomaseg("measure", "core.seg.nrrd", "--enhancing", fails="contrast T1")


def test_empty_masks_are_undefined_not_a_crash(gliomaseg):
    save_masks("none.seg.nrrd", grid_of())
    assert "undefined (both masks are empty)" in gliomaseg(
        "compare", "none.seg.nrrd", "none.seg.nrrd", "--out", "d.seg.nrrd"
    )
    assert json.loads(gliomaseg("measure", "none.seg.nrrd", "--json"))["lesions"] == []
    assert "0.00 ml" in gliomaseg("measure", "none.seg.nrrd")
    gliomaseg(
        "report", "none.seg.nrrd", "--image", save_scan(ball_scan(), "a.nii"), "--sequence", "flair", "--out", "r.html"
    )
    gliomaseg("export", "none.seg.nrrd", "--out", "a.stl", fails="empty")


def test_try_all_ranks_the_methods_that_the_prompts_allow(gliomaseg):
    save_masks("manual.seg.nrrd", manual=head().truth)
    trials = json.loads(
        gliomaseg("try-all", save_scan(head().scan, "a.nii"), "manual.seg.nrrd", "--sequence", "flair", *SEED, "--json")
    )
    assert {each["method"] for each in trials} == {"guided", "lbp", "unet"}
    assert [each["dice"] for each in trials] == sorted((each["dice"] for each in trials), reverse=True)


def test_evaluate_scores_what_segment_gives(gliomaseg, here):
    for n in range(3):
        save_scan(head(seed=n).scan, f"{n}.nii")
        save_masks(f"{n}.seg.nrrd", truth=head(seed=n).truth)
    save_rows(
        "list.csv",
        [{"case": f"<{n}>", "image": f"{n}.nii", "sequence": "flair", "truth": f"{n}.seg.nrrd"} for n in range(3)],
    )
    assert "simulated boxes" in gliomaseg(
        "evaluate", "list.csv", "--method", "roi-svm", "--method", "unet", "--out", "out"
    )
    row = load_rows("out/cases.csv")[1]
    gliomaseg("segment", "0.nii", "--sequence", "flair", "--method", "unet", "--out", "u.seg.nrrd")
    assert float(row["dice"]) == pytest.approx(dice(read_mask("u.seg.nrrd"), head().truth))
    assert int(row["true_positive"]) + int(row["false_negative"]) == head().truth.voxels.sum()
    page = (here / "out/evaluation.html").read_text("utf-8")
    assert page.count("data:image/png") == 8
    assert all(text in page for text in ("Confusion matrix", "Bland–Altman", "first minus second", "Worst: &lt;"))


def test_radiomics_rows_belong_to_their_own_segment(gliomaseg):
    scan = ball_scan()
    save_masks("a.seg.nrrd", ball=ellipsoid(scan.grid, radii=8), beside=ellipsoid(scan.grid, (-15, 15, 0), 6))
    gliomaseg("radiomics", "a.seg.nrrd", "--image", save_scan(scan, "a.nii"), "--voxel-mm", 1.5, "--out", "f.csv")
    means = {
        row["segment"]: float(row["value"])
        for row in load_rows("f.csv")
        if row["feature"].startswith("mean_intensity_Q4LE")
    }
    assert means == pytest.approx({"ball": 200, "beside": 100}, abs=2)


def test_radiomics_of_degenerate_regions_is_undefined_with_a_reason():
    grid = grid_of((6, 6, 6))
    voxel, plane = np.zeros(grid.shape, bool), np.zeros(grid.shape, bool)
    voxel[2, 2, 2], plane[3] = True, True
    regions = {"empty": voxel & plane, "voxel": voxel, "constant slice": plane}
    features = radiomics(
        Scan(np.full(grid.shape, 5), grid), [Segment(name, Mask(each, grid)) for name, each in regions.items()]
    )
    assert {each.segment for each in features if not isinstance(each.value, float)} == set(regions)
    assert all(np.isfinite(each.value) for each in features if isinstance(each.value, float))

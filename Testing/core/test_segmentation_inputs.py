"""Every input of a segmentation is used, reported or refused, and an implausible result is flagged."""

from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from samples import BALL_RAS, ball_prompts, ball_scan, ellipsoid, grid_of, head, save_dicom, save_rows, save_scan

from GliomaSegLib import (
    Box,
    GliomaSegError,
    Grid,
    Mask,
    Prompts,
    Result,
    Scan,
    Segment,
    Structure,
    evaluate,
    segment,
    try_all,
    write_result,
)
from GliomaSegLib.analysis.compare import dice
from GliomaSegLib.cohort.cases import Case, read_cases
from GliomaSegLib.methods import lbp, method_named
from GliomaSegLib.methods.leak_guard import SeedNeighbourhood
from GliomaSegLib.models import load_model
from GliomaSegLib.notices import InputWarning
from GliomaSegLib.phantom import TUMOUR_RAS
from GliomaSegLib.plausibility import IMPLAUSIBLE, flag_implausible

HEALTHY_RAS = np.array([-30.0, -20.0, 10.0])


def test_segment_flags_unused_prompts_and_sequences():
    scan = replace(ball_scan(), others=(ball_scan(sequence="t2"),))
    flags = segment(scan, "roi-svm", ball_prompts()).flags
    assert [flag.rpartition(": ")[2] for flag in flags] == ["labelled, seeds.", "t2."]


def test_segment_flags_clipped_prompt_mask():
    scan = ball_scan(grid_of((32, 64, 30)))
    (flag,) = segment(scan, "texture-svm", Prompts(labelled=ball_prompts().labelled)).flags
    assert "The labelled slice" in flag
    assert "outside the scan" in flag


def test_try_all_reports_only_prompts_that_no_method_uses():
    prompts = Prompts(exclude=[BALL_RAS + 20], labelled=ball_prompts().labelled)
    with pytest.warns(InputWarning, match="not used.*: exclude"):
        trials = try_all(ball_scan(), prompts, ellipsoid(grid_of()))
    assert [trial.method for trial in trials if "not used" in trial.flags] == []


def run_with_further_sequence(other, monkeypatch):
    """Return the further scan that the method is given, and the result's flags."""
    received = []
    monkeypatch.setattr(lbp, "METHOD", replace(method_named("lbp"), run=lambda job: received.append(job.scan) or []))
    model = replace(load_model("lbp"), inputs=[["flair"], ["flair", "t1c"]])
    result = segment(replace(head().scan, others=(other,)), "lbp", Prompts([TUMOUR_RAS]), model=model)
    return received[0].others[0], result.flags


def test_further_sequence_is_registered(monkeypatch):
    scan, shift = head("t1c").scan, np.eye(4)
    shift[:3, 3] = 12, -9, 6
    moved = replace(scan, grid=Grid(scan.grid.shape, shift @ scan.grid.affine))
    registered, _ = run_with_further_sequence(moved, monkeypatch)
    assert np.abs(registered.grid.corners_ras() - scan.grid.corners_ras()).max() < 2


def test_failed_registration_is_flagged(monkeypatch):
    grid = head().scan.grid
    _, flags = run_with_further_sequence(Scan(np.random.default_rng(0).random(grid.shape), grid, "t1c"), monkeypatch)
    assert "t1c scan cannot be registered" in flags[0]


@pytest.mark.parametrize(
    ("centre", "radii", "needs_scan", "reason"),
    [
        ((0, 0, 0), 49, False, "its volume"),
        ((0, 0, 0), (68, 80, 5), False, "across on two axes"),
        ((70, 90, 60), 10, True, "in the background"),
    ],
)
def test_implausible_mask_is_flagged(centre, radii, needs_scan, reason):
    scan = head().scan
    (flag,) = flag_implausible(ellipsoid(scan.grid, centre, radii), scan if needs_scan else None)
    assert reason in flag


def test_half_of_a_small_head_is_flagged():
    grid = head().scan.grid
    scan = Scan(head().scan.voxels, Grid(grid.shape, np.diag([0.7, 0.7, 0.7, 1]) @ grid.affine))
    half = Mask(ellipsoid(grid, 0, (64, 80, 57)).voxels & (grid.along([1, 0, 0]) > 0), scan.grid)
    assert flag_implausible(half) == []
    assert "of the head" in flag_implausible(half, scan)[0]


def test_large_or_multifocal_tumour_is_not_flagged():
    scan = head().scan
    lesions = [ellipsoid(scan.grid, centre, 6) for centre in ((62, 0, 0), (-62, 0, 0), (0, 70, 0), (0, -70, 0))]
    assert flag_implausible(Mask.union(lesions, scan.grid), scan) == []
    assert flag_implausible(ellipsoid(scan.grid, (10, 0, 0), (40, 60, 40)), scan) == []


def test_segment_flags_implausible_result():
    result = segment(
        head().scan, "roi-svm", Prompts(boxes=[Box([0, 0, 0], [160, 200, 140])]), settings={"generosity": 1}
    )
    assert result.flags[-1].startswith(IMPLAUSIBLE)


def test_lbp_keeps_small_lesion_beside_tumour():
    scan, centre = head().scan, TUMOUR_RAS + np.array([-30, 0, 0])
    lesion = ellipsoid(scan.grid, centre, 2.9)
    result = segment(replace(scan, voxels=np.where(lesion.voxels, 760, scan.voxels)), "lbp", Prompts([centre]))
    assert dice(result.mask, lesion) > 0.7
    assert "leaked" in result.flags[0]


def test_region_away_from_its_seed_is_a_possible_leak():
    scan, seed = head().scan, TUMOUR_RAS + np.array([-30, 0, 0])
    tumour = ellipsoid(scan.grid, TUMOUR_RAS, 16)
    leak = Mask.union([tumour, ellipsoid(scan.grid, seed + np.array([10, 0, 0]), (14, 4, 4))], scan.grid)
    assert "away from the seed" in SeedNeighbourhood.from_head(scan.head, seed).describe_leak(leak, True)
    edge_seed = TUMOUR_RAS + np.array([-14, 0, 0])
    assert SeedNeighbourhood.from_head(scan.head, edge_seed).describe_leak(tumour, True) is None


def test_dark_region_from_bright_seed_is_a_possible_leak():
    scan = head().scan
    lesion, region = (ellipsoid(scan.grid, HEALTHY_RAS, radius) for radius in (3, 22))
    far_part = region.without(ellipsoid(scan.grid, HEALTHY_RAS, 13)).on(scan.grid)
    scan = replace(scan, voxels=np.where(lesion.voxels, 760, np.where(far_part, scan.voxels * 0.6, scan.voxels)))
    assert "darker" in SeedNeighbourhood.from_head(scan.head, HEALTHY_RAS).describe_leak(region, True)


def save_structures(path, source=None, **radii):
    """Concentric shells, from the innermost, with these outer radii."""
    grid, segments = grid_of(), []
    for name, radius in radii.items():
        shell = ellipsoid(grid, radii=radius).without(Mask.union([part.mask for part in segments], grid))
        segments.append(Segment.from_structure(Structure(name), shell, source))
    write_result(Result(tuple(segments), grid), path)
    return path


@pytest.mark.parametrize(("sequence", "outer_radius", "unused"), [("t1c", 7, "Oedema"), ("flair", 10, "cavity")])
def test_truth_is_the_structure_that_the_sequence_shows(tmp_path, sequence, outer_radius, unused):
    path = save_structures(tmp_path / "a.seg.nrrd", cavity=3, enhancing=7, oedema=10)
    truth = Case("a", None, sequence, {"truth": path}).read_truth(ball_scan())
    assert dice(truth.mask, ellipsoid(grid_of(), radii=outer_radius).without(ellipsoid(grid_of(), radii=3))) == 1
    assert unused in truth.flags[0]


def test_whole_tumour_is_refused_as_truth_of_t1c(tmp_path):
    case = Case("a", None, "t1c", {"truth": save_structures(tmp_path / "a.seg.nrrd", whole=10)})
    with pytest.raises(GliomaSegError, match="t1c shows the tumour core"):
        case.read_truth(ball_scan())


@pytest.mark.parametrize("kind", ["truth", "mask", "labelled"])
def test_mask_of_another_scan_is_refused(tmp_path, kind):
    case = Case("a", None, "flair", {kind: save_structures(tmp_path / "a.seg.nrrd", head().scan.identity, whole=10)})
    with pytest.raises(GliomaSegError, match="another scan"):
        case.read_truth(ball_scan()) if kind == "truth" else case.prompts([kind], ball_scan())


def test_ignore_source_column_accepts_mask_of_another_scan(tmp_path):
    row = {"image": "a.nii", "truth": save_structures(tmp_path / "a.seg.nrrd", head().scan.identity, whole=10)}
    path = save_rows(tmp_path / "list.csv", [row | {"Ignore source": "Yes"}, row])
    accepted, refused = read_cases(path, "flair")
    assert dice(accepted.truth(ball_scan()), ellipsoid(grid_of(), radii=10)) == 1
    with pytest.raises(GliomaSegError, match="ignore_source"):
        refused.truth(ball_scan())


def test_unidentified_labels_need_truth_labels_on_t1c(tmp_path):
    core, whole = (ellipsoid(grid_of(), radii=radius) for radius in (6, 10))
    path = save_scan(Scan(2 * whole.voxels.astype(np.uint8) - core.voxels, grid_of()), tmp_path / "labels.nii.gz")
    case = Case("a", None, "t1c", {"truth": path})
    with pytest.raises(GliomaSegError, match=r"tumour core is not known.*truth_labels"):
        case.read_truth(ball_scan())
    assert dice(replace(case, truth_labels=(1,)).read_truth(ball_scan()).mask, core) == 1
    assert dice(replace(case, sequence="flair").read_truth(ball_scan()).mask, whole) == 1


def test_truth_without_position_is_refused_on_dicom(tmp_path):
    save_dicom(ball_scan(), tmp_path / "series")
    path = tmp_path / "truth.nii.gz"
    case = Case("a", tmp_path / "series", "flair", {"truth": path})
    scan = case.scan()
    sitk.WriteImage(sitk.GetImageFromArray(ellipsoid(scan.grid).voxels.astype(np.uint8)), str(path))
    with pytest.raises(GliomaSegError, match="has no position"):
        case.read_truth(scan)


def test_series_of_volume_file_is_reported(tmp_path):
    scan = Case("a", save_scan(ball_scan(), tmp_path / "a.nii"), "flair", series="3").scan()
    assert "series 3 was not used" in segment(scan, "roi-svm", ball_prompts()).flags[0]


@pytest.fixture
def case_row(here):
    save_scan(ball_scan(), "ball.nii.gz")
    return {"image": "ball.nii.gz", "sequence": "flair", "truth": save_structures(here / "a.seg.nrrd", whole=10)}


def test_evaluate_simulates_the_prompt_that_a_method_needs(case_row):
    (score,) = evaluate(save_rows("list.csv", [case_row]), "texture-svm", "out", prompts=["boxes"])
    assert score.prompt == "simulated labelled and simulated boxes"
    assert score.dice > 0.8


@pytest.mark.parametrize(
    ("cells", "prompts", "message"),
    [
        ({}, ["mask"], "lacks its mask"),
        ({"seeds": "list.csv"}, [], "must have either"),
        ({"sequence": "t2"}, [], "works from"),
    ],
)
def test_evaluate_refuses_faulty_input(case_row, cells, prompts, message):
    with pytest.raises(GliomaSegError, match=message):
        evaluate(save_rows("list.csv", [case_row | cells]), "guided", "out", prompts=prompts)


def test_evaluate_needs_only_the_files_that_it_uses(case_row):
    (score,) = evaluate(save_rows("list.csv", [case_row | {"labels": "GBM"}]), "roi-svm", "out")
    assert score.dice > 0.8

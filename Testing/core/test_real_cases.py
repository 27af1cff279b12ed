"""Real scans, from the training list so that the test lists stay for reporting."""

from dataclasses import replace
from datetime import date

import numpy as np
import pytest
from samples import SHARED, ellipsoid
from scipy.spatial.transform import Rotation

from GliomaSegLib import Box, Grid, Mask, Prompts, Scan, Visit, follow_up, segment
from GliomaSegLib.analysis.compare import dice
from GliomaSegLib.cohort.cases import read_cases
from GliomaSegLib.geometry import resample
from GliomaSegLib.methods import method_named
from GliomaSegLib.simulate import healthy_twin

CASE_NAMES = [f"TCGA_{name}" for name in ("CS_4944", "CS_6669", "DU_7019", "DU_8164", "FG_6692", "HT_7602", "HT_7860")]


@pytest.fixture(scope="module")
def cases():
    listed = {case.name: case for case in read_cases(SHARED / "data" / "lgg-flair-train.csv")}
    loaded = [(listed[name], listed[name].scan()) for name in CASE_NAMES]
    return [(case, scan, case.truth(scan.grid)) for case, scan in loaded]


@pytest.mark.parametrize(
    ("name", "floor"),
    [("guided", 0.86), ("unet", 0.85), ("lbp", 0.7), ("roi-svm", 0.75), ("ls-svm", 0.78), ("texture-svm", 0.78)],
)
def test_mean_dice_stays_above_its_floor(cases, name, floor):
    kinds = method_named(name).needs[:1]
    scores = [dice(segment(scan, name, case.prompts(kinds, scan.grid)).mask, truth) for case, scan, truth in cases]
    assert np.mean(scores) > floor


def test_unet_seldom_finds_a_tumour_in_a_mirrored_healthy_hemisphere(cases):
    twins = [twin for _, scan, truth in cases if (twin := healthy_twin(scan, truth))]
    assert len(twins) >= 3
    assert sum(bool(segment(twin, "unet").mask) for twin in twins) <= 1


def test_a_real_scan_moved_with_its_tumour_grown_by_a_known_amount(cases):
    _, scan, truth = cases[1]
    centre, zoom, move = truth.grid.corners_ras().mean(0), np.diag([1.15, 1.15, 1.15, 1]), np.eye(4)
    zoom[:3, 3] = -0.15 * centre
    move[:3] = np.column_stack([Rotation.from_euler("xyz", (6, -4, 9), True).as_matrix(), (12, -25, 8)])
    grown = Mask(truth.voxels, Grid(truth.grid.shape, zoom @ truth.grid.affine))
    larger = resample(scan.voxels, Grid(scan.grid.shape, zoom @ scan.grid.affine), scan.grid, order=1)
    later = Scan(np.where(grown.on(scan.grid), larger, scan.voxels), Grid(scan.grid.shape, move @ scan.grid.affine))
    grown = replace(grown, grid=Grid(grown.grid.shape, move @ grown.grid.affine))
    trend = follow_up([Visit(date(2026, 1, 1), scan, truth), Visit(date(2026, 7, 1), later, grown)])
    assert trend.visits[1].to_baseline @ move @ [*centre, 1] == pytest.approx([*centre, 1], abs=1)
    assert trend.visits[1].volume_from_baseline_percent == pytest.approx(100 * (1.15**3 - 1))
    assert trend.visits[1].by_volume == "progression"
    assert next(each.status for each in trend.lesions if each.date.month == 7) == "grown"


@pytest.mark.parametrize("diameter", [3, 5, 8])
@pytest.mark.parametrize("name", ["guided", "ls-svm"])
def test_a_small_lesion_planted_in_a_real_scan_survives(cases, name, diameter):
    scores = []
    for _, scan, truth in cases[:4]:
        head = scan.head
        side = np.sign(head.centre[2] - head.grid.to_index(truth.grid.corners_ras().mean(0))[2])
        centre = head.grid.to_ras(np.round(head.centre + np.array([15, 0, 28 * side]) / head.grid.spacing_mm))
        lesion = ellipsoid(head.grid, centre, diameter / 2)
        planted = Scan(np.where(lesion.voxels, 1.9, head.scaled()), head.grid)
        scores.append(dice(segment(planted, name, Prompts(boxes=[Box(centre, [diameter + 8] * 3)])).mask, lesion))
    assert np.median(scores) > 0.6
    assert min(scores) > 0.5 or (name, diameter) == (
        "guided",
        3,
    )  # on thick slices that is a few voxels, and it can miss them

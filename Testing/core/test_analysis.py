import json
from dataclasses import replace

import numpy as np
import pytest
import surface_distance
from samples import BALL_RAS, ellipsoid, grid_of, head
from scipy import ndimage

from GliomaSegLib import (
    GliomaSegError,
    Grid,
    Mask,
    Result,
    Segment,
    Undefined,
    compare,
    measure,
    split_core,
    split_result,
)
from GliomaSegLib.analysis.compare import _dilated, dice
from GliomaSegLib.analysis.values import as_json
from GliomaSegLib.phantom import TUMOUR_RAS
from GliomaSegLib.terminology import Code

CUBES = grid_of((40, 60, 60), (1, 1, 1))


def block(*regions, grid=CUBES):
    voxels = np.zeros(grid.shape, bool)
    for region in regions:
        voxels[region] = True
    return Mask(voxels, grid)


def test_overlap_of_two_shifted_blocks():
    compared = compare(block(np.s_[5:15, 5:15, 5:17]), block(np.s_[5:15, 5:15, 9:19]))
    assert (compared.dice, compared.jaccard) == pytest.approx((16 / 22, 8 / 14))
    assert (compared.precision, compared.recall, compared.hd95_mm) == pytest.approx((8 / 12, 0.8, 4))
    assert (compared.volume_difference_ml, compared.volume_difference_percent) == pytest.approx((0.2, 20))


@pytest.mark.parametrize("seed", range(6))
def test_surface_metrics_agree_with_surface_distance(seed):
    random = np.random.default_rng(seed)
    spacing = random.uniform(0.5, 3, 3)
    grid = grid_of((30, 34, 38), spacing, random.uniform(-40, 40, 3))
    a, b = (ndimage.gaussian_filter(random.normal(size=grid.shape), 3) for _ in range(2))
    a, b = a > a.std(), a + b / 2 > a.std()
    theirs, ours = surface_distance.compute_surface_distances(a, b, spacing), compare(Mask(a, grid), Mask(b, grid), 2)
    both = [np.concatenate([theirs[f"distances_{way}"] for way in ("gt_to_pred", "pred_to_gt")])]
    areas = np.concatenate([theirs["surfel_areas_gt"], theirs["surfel_areas_pred"]])
    assert ours.hd95_mm == pytest.approx(surface_distance.compute_robust_hausdorff(theirs, 95), rel=0.01)
    assert ours.surface_dice == pytest.approx(surface_distance.compute_surface_dice_at_tolerance(theirs, 2), abs=1e-3)
    assert ours.mean_surface_distance_mm == pytest.approx(np.average(both[0], weights=areas), rel=0.003)


def test_masks_on_different_grids_are_compared_in_patient_space():
    oblique = grid_of((30, 80, 80), (2, 0.7, 0.7), (20, 10, 35), centre=(5, 0, 0))
    same, apart = (
        compare(ellipsoid(oblique, centre), ellipsoid(CUBES)) for centre in (BALL_RAS, BALL_RAS * [-1, 1, 1])
    )
    assert same.dice > 0.93
    assert same.hd95_mm <= 2
    assert apart.dice < 0.05


def test_lesion_wise_scores_follow_brats():
    near, far, speck = np.s_[2:8, 2:8, 12:18], np.s_[20:26, 20:26, 20:26], np.s_[30:33, 50:53, 50:53]
    reference = block(np.s_[2:8, 2:8, 2:8], near, far, speck)
    result = block(np.s_[2:8, 2:8, 2:8], speck, np.s_[35:36, 2:3, 2:3])
    compared = compare(result, reference)
    assert (compared.missed_lesions, compared.false_lesions) == (1, 1)
    assert compared.lesion_dice == pytest.approx((2 / 3) / 3)
    assert compared.lesion_hd95_mm == pytest.approx((10 + 374 + 374) / 3)
    assert compare(result, reference, lesions="metastases").missed_lesions == 2


def test_the_dilation_is_that_of_brats():
    mask = np.random.default_rng(0).random((20, 20, 20)) > 0.997
    expected = ndimage.binary_dilation(mask, ndimage.generate_binary_structure(3, 2), 3)
    assert np.array_equal(_dilated(mask, np.array([3, 3, 3])), expected)


def test_the_worst_slice_has_most_errors():
    compared = compare(block(np.s_[5:15, 5:15, 5:15], np.s_[9:10, 15:25, 5:15]), block(np.s_[5:15, 5:15, 5:15]))
    assert CUBES.nearest(compared.worst_slice_ras)[0] == 9


@pytest.mark.parametrize(("result", "reference"), [(0, 0), (0, 1), (1, 0)])
def test_an_empty_mask_gives_undefined_with_the_reason(result, reference):
    compared = compare(*(block(np.s_[:n, :n, :n]) for n in (6 * result, 6 * reference)))
    assert "empty" in compared.hd95_mm.reason
    assert compared.dice == (0 if result or reference else Undefined("both masks are empty"))
    assert json.loads(json.dumps(as_json(compared), allow_nan=False))["hd95_mm"] is None


@pytest.mark.parametrize(
    "grid",
    [
        grid_of((50, 70, 70), (1, 1, 1)),
        grid_of((11, 140, 140), (5, 0.5, 0.5), (0, 0, 30)),
        grid_of((90, 90, 90), (0.8, 0.8, 0.8), (40, 25, 10)),
        grid_of((30, 100, 100), (2, 0.7, 0.7), (0, 90, 0)),
    ],
    ids=["cubes", "thick", "oblique", "sagittal"],
)
def test_an_ellipsoid_has_its_known_diameters(grid):
    (lesion,) = measure([Segment("a", ellipsoid(grid, (0.2, 0.1, 0.3), (10, 20, 23)))]).lesions
    assert lesion.volume_ml == pytest.approx(4 / 3 * np.pi * 4.6, rel=0.02)
    assert (lesion.longest_mm, lesion.perpendicular_mm) == pytest.approx((40, 20), abs=1.6)
    longest, across = (np.subtract(*ends) for ends in (lesion.longest_ras, lesion.perpendicular_ras))
    assert (longest @ across, longest[2], across[2]) == pytest.approx((0, 0, 0), abs=1e-6)
    assert lesion.measurable


def test_measurable_follows_the_criteria():
    narrow, flat = Segment("a", ellipsoid(CUBES, (0, 0, 0), (8, 3.5, 5))), Segment("b", block(np.s_[3:5, :15, :15]))
    assert [each.measurable for each in measure([narrow, flat]).lesions] == [False, True]
    assert [each.measurable for each in measure([narrow, flat], "rano-bm").lesions] == [True, True]


def test_one_voxel_an_empty_segment_and_overlap():
    one, big = block(np.s_[3:4, 3:4, 3:4]), block(np.s_[:10, :10, :10])
    measured = measure([Segment("one", one), Segment("none", block()), Segment("big", big)])
    assert (measured.lesions[0].longest_mm, measured.lesions[0].perpendicular_mm) == pytest.approx((1, 1))
    assert measured.segments[1].longest_mm == Undefined("the segment is empty")
    assert measured.volume_ml == pytest.approx(1)


def test_volume_uses_the_determinant_and_leaves_out_the_cavity():
    sheared = Grid(CUBES.shape, np.array([[0, 0.5, 1, 0], [0, 1, 0, 0], [2, 0, 0, 0], [0, 0, 0, 1]]))
    whole, cavity = block(np.s_[:10, :10, :10], grid=sheared), block(np.s_[:5, :10, :10], grid=sheared)
    assert measure([Segment("a", whole)], leave_out=cavity).volume_ml == pytest.approx(1)


def test_too_many_specks_are_refused():
    with pytest.raises(GliomaSegError, match="over the limit"):
        measure([Segment("noise", block(np.s_[::2, ::2, ::2]))])


def test_a_core_splits_into_its_rim_and_its_centre():
    core, whole = head("t1c").truth, head("flair").truth
    enhancing, centre, oedema = (each.mask for each in split_core(head("t1c").scan, core, whole))
    assert centre.holds(TUMOUR_RAS)
    assert enhancing.volume_ml / core.volume_ml == pytest.approx(1 - 0.6**3, abs=0.07)
    assert dice(Mask.union([enhancing, centre], core.grid), core) == 1
    assert oedema.volume_ml == pytest.approx(whole.volume_ml - core.volume_ml)


def test_a_core_that_does_not_enhance_has_no_enhancing_part():
    scan = head("t1c").scan
    assert not split_core(scan, ellipsoid(scan.grid, TUMOUR_RAS, 5))[0].mask


def test_specks_go_but_a_small_lesion_alone_stays():
    speck, nodule, tumour = np.s_[30:32, 50:52, 50:52], np.s_[30:34, 30:34, 30:34], np.s_[:20, :20, :20]
    assert dice(block(speck, nodule, tumour).without_specks(), block(nodule, tumour)) == 1
    assert dice(block(speck, nodule).without_specks(), block(speck, nodule)) == 1


def test_criteria_select_slice_by_product_or_by_length():
    segments = [Segment("a", block(np.s_[3:6, :20, :20], np.s_[6:7, :3, :45]))]
    by_product, by_length = (measure(segments, criteria).lesions[0] for criteria in ("rano", "rano-bm"))
    assert (by_product.longest_mm, by_product.perpendicular_mm) == pytest.approx((27.6, 27.6), abs=0.4)
    assert by_length.longest_mm == pytest.approx(45, abs=0.1)
    assert by_length.perpendicular_mm < 5
    assert by_length.measurable  # by another slice


@pytest.mark.parametrize("degrees", [(0, 0, 0), (0, 90, 0)], ids=["axial", "sagittal"])
@pytest.mark.parametrize(("slice_count", "expected"), [(1, False), (2, True)])
def test_measurable_lesion_needs_two_acquired_slices(degrees, slice_count, expected):
    mask = block(np.s_[:slice_count, :20, :20], grid=grid_of((4, 30, 30), (6.5, 1, 1), degrees))
    assert measure([Segment("a", mask)], "rano-bm").lesions[0].measurable is expected


@pytest.mark.parametrize(("thickness", "expected"), [(4, [True]), (5, [False, True])])
def test_part_under_five_millimetres_is_rim(thickness, expected):
    wall, cavity = block(np.s_[5:25, 5:25, 10 : 10 + thickness]), block(np.s_[5:25, 5:25, :10])
    assert [lesion.rim for lesion in measure([Segment("a", wall)], leave_out=cavity).lesions] == expected


def test_thin_lesion_away_from_cavity_is_not_rim():
    lesion, cavity = block(np.s_[5:8, 30:50, 30:50]), block(np.s_[5:25, 5:15, :10])
    assert measure([Segment("a", lesion)], leave_out=cavity).lesions[0].measurable


@pytest.mark.parametrize("slice_mm", [1, 3, 5])
def test_thin_rim_is_not_measurable(slice_mm):
    grid = grid_of((60 // slice_mm, 60, 60), (slice_mm, 1, 1))
    outer, cavity = (ellipsoid(grid, (0, 0, 0), radius) for radius in (22.5, 20))
    measured = measure([Segment("a", outer), Segment("Cavity", cavity)])
    assert {lesion.note for lesion in measured.lesions} == {"rim of the cavity"}
    assert measured.volume_ml == pytest.approx(outer.volume_ml - cavity.volume_ml)


@pytest.mark.parametrize(("slice_mm", "cavity_radius"), [(3, 25), (6.5, 20)])
def test_rim_sampled_by_two_thick_slices_is_not_measurable(slice_mm, cavity_radius):
    grid = grid_of((20, 70, 70), (slice_mm, 1, 1))
    outer, cavity = (ellipsoid(grid, (0, 0, 0), radius) for radius in (cavity_radius + 4, cavity_radius))
    assert not any(lesion.measurable for lesion in measure([Segment("a", outer)], leave_out=cavity).lesions)


def test_no_diameter_crosses_cavity():
    radius = np.hypot(CUBES.along([1, 0, 0]), CUBES.along([0, 1, 0]))
    measured = measure([Segment("a", Mask(radius < 27, CUBES))], leave_out=Mask(radius < 20, CUBES))
    lesion = measured.lesions[0]
    half_tangent = np.sqrt(27**2 - 20**2)  # the longest perpendicular is at an end of this tangent to the cavity
    expected = 2 * half_tangent, 20 - np.sqrt(20**2 - half_tangent**2)
    assert (lesion.longest_mm, lesion.perpendicular_mm) == pytest.approx(expected, abs=1)


@pytest.mark.parametrize(("centre_radius", "is_flagged"), [(7, False), (9, True)])
def test_mostly_necrotic_line_is_flagged(centre_radius, is_flagged):
    ring = ellipsoid(CUBES, (0, 0, 0), 16).without(ellipsoid(CUBES, (0, 0, 0), centre_radius))
    measured = measure([Segment("Enhancing tumour", ring)])
    assert measured.lesions[0].longest_mm == pytest.approx(32, abs=1)
    assert bool(measured.flags) is bool(measured.lesions[0].note) is is_flagged


@pytest.mark.parametrize("meaning", ["Edema", "Oedema"])
def test_oedema_code_is_not_measurable_in_any_spelling(meaning):
    assert not measure([Segment("a", ellipsoid(CUBES), code=Code("79654002", meaning))]).lesions[0].measurable


def test_unknown_labels_are_flagged_and_not_measurable():
    measured = measure(
        [Segment("Label 5", block(np.s_[:20, :20, :20])), Segment("Label 9", block(np.s_[20:, :20, :20]))]
    )
    assert not any(lesion.measurable for lesion in measured.lesions)
    assert "Label 5, Label 9 is unknown" in measured.flags[0]


def test_split_result_registers_whole_tumour_mask():
    contrast, flair, shift = head("t1c"), head(), np.eye(4)
    shift[:3, 3] = 0, 27, 5
    whole, whole_scan = (
        replace(volume, grid=Grid(volume.grid.shape, shift @ volume.grid.affine))
        for volume in (flair.truth, flair.scan)
    )
    core = Result((Segment("core", contrast.truth),), contrast.scan.grid)
    result = split_result(core, contrast.scan, whole, whole_scan)
    assert dice(result.mask, flair.truth) > 0.97
    assert result.flags == ()
    with pytest.raises(GliomaSegError, match=r"covers only \d+% of the core"):
        split_result(core, contrast.scan, whole)
    assert "was not registered" in split_result(core, contrast.scan, flair.truth).flags[0]

from dataclasses import replace
from datetime import date

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import ellipsoid, grid_of, head
from scipy.spatial.transform import Rotation

from GliomaSegLib import (
    GliomaSegError,
    Grid,
    Mask,
    Result,
    Scan,
    Segment,
    Structure,
    Undefined,
    Visit,
    follow_up,
    measure,
    register,
)
from GliomaSegLib.analysis.registration import align_scan
from GliomaSegLib.geometry import resample

GRID = grid_of((60, 120, 120), (1, 1, 1))
SITES = [(-30, -30, 0), (30, 30, 0), (-30, 30, 0)]


VOXELS = 100 + 100 * ellipsoid(GRID, (0, 0, 0), (58, 58, 40)).voxels + np.random.default_rng(0).normal(0, 4, GRID.shape)


def make_scan(sequence="t1c"):
    return Scan(VOXELS, GRID, sequence)


def make_ball(radius, centre=(0, 0, 0)):
    return ellipsoid(GRID, centre, radius).trimmed()


def make_result(*flags, **masks):
    """Each keyword is a segment's name, from which its structure follows."""
    return Result(tuple(Segment(name, mask) for name, mask in masks.items()), GRID, flags=flags)


def make_split_core(oedema_radius=20):
    core, centre = make_ball(15), make_ball(6)
    return make_result(enhancing=core.without(centre), necrosis=centre, oedema=make_ball(oedema_radius).without(core))


def follow(*masks, cavities=(None,) * 9, sequence="t1c", reviewed=False, **options):
    scan = make_scan(sequence)
    visits = [Visit(date(2026, n + 1, 1), scan, mask, cavities[n], reviewed) for n, mask in enumerate(masks)]
    return follow_up(visits, **options)


def list_categories(trend):
    return [visit.by_diameters for visit in trend.visits[1:]]


@pytest.fixture
def assess():
    """Follows balls of the given radii, a list for each visit, on scans that are already aligned."""

    def run(*visits, criteria="rano", sequence="t1c"):
        scan = make_scan(sequence)
        masks = [
            Mask.union([ellipsoid(GRID, at, r) for at, r in zip(SITES, radii, strict=False) if r], GRID)
            for radii in visits
        ]
        return follow_up([Visit(date(2026, n + 1, 1), scan, mask) for n, mask in enumerate(masks)], criteria)

    return run


@pytest.mark.parametrize(
    ("visits", "options", "expected"),
    [
        ([[15], [16]], {}, "stable"),
        ([[15], [17.5]], {}, "progression"),
        ([[15], [10]], {}, "partial"),
        ([[15], [12]], {}, "stable"),
        ([[15], [12]], {"sequence": "flair"}, "minor"),
        ([[15], []], {}, "complete"),
        ([[15], [9], [11]], {}, "progression"),
        ([[15], [], [7]], {}, "progression"),
        ([[15], [10, 6]], {}, "progression"),
        ([[15], [15, 3]], {}, "stable"),
        ([[15, 3], [15, 9]], {}, "progression"),
        ([[15], [15, 3]], {"criteria": "rano-bm"}, "progression"),
        ([[6], [7.5]], {"criteria": "rano-bm"}, "stable"),
        ([[15], [10]], {"criteria": "rano-bm"}, "partial"),
    ],
)
def test_the_imaging_category(assess, visits, options, expected):
    assert assess(*visits, **options).visits[-1].by_diameters == expected


def test_lesions_are_matched(assess):
    trend = assess([10, 10, 0], [13, 7, 6], [13, 0, 6])
    statuses = [(each.lesion, each.status) for each in trend.lesions[2:]]
    assert statuses == [(1, "grown"), (2, "shrunk"), (3, "new"), (1, "unchanged"), (2, "gone"), (3, "unchanged")]
    assert trend.lesions[2].change_percent == pytest.approx(100 * (1.3**3 - 1), rel=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_registration_recovers_a_known_move(seed):
    random, scan, move = np.random.default_rng(seed), head().scan, np.eye(4)
    move[:3] = np.column_stack(
        [Rotation.from_euler("xyz", random.uniform(-12, 12, 3), True).as_matrix(), random.uniform(-40, 40, 3)]
    )
    grid = grid_of((40, 170, 150), (4, 1.2, 1.2), centre=move[:3, 3])
    later = Scan(resample(scan.voxels, Grid(scan.grid.shape, move @ scan.grid.affine), grid, order=1) * 3, grid)
    error = (register(later, scan) @ move - np.eye(4)) @ np.array([[40, 50, 30, 1], [-40, -50, 0, 1]]).T
    assert np.linalg.norm(error, axis=0).max() < 1


def test_noise_cannot_be_registered():
    noise = Scan(np.random.default_rng(0).random((60, 90, 90)), grid_of((60, 90, 90), (2, 2, 2)))
    with pytest.raises(GliomaSegError, match="cannot be registered"):
        register(noise, head().scan)


def test_align_scan_moves_only_a_head_that_moved():
    fixed, other, shift = head("t1c").scan, head().scan, np.eye(4)
    shift[:3, 3] = 12, -20, 6
    assert align_scan(other, fixed) is other
    aligned = align_scan(replace(other, grid=Grid(other.grid.shape, shift @ other.grid.affine)), fixed)
    assert aligned.grid.corners_ras().mean(0) == pytest.approx(other.grid.corners_ras().mean(0), abs=1)


@pytest.mark.parametrize("sequence", ["t1c", "flair"])
def test_oedema_growth_is_not_progression(sequence):
    trend = follow(make_split_core(17), make_split_core(26), sequence=sequence)
    assert (trend.visits[1].by_volume, trend.visits[1].volume_from_baseline_percent) == ("stable", 0)


@pytest.mark.parametrize(
    ("second", "sequence", "structure"),
    [
        (make_split_core, "t1c", Structure.ENHANCING),
        (lambda: make_result(core=make_ball(15)), "t1c", Structure.CORE),
        (lambda: make_ball(15), "t1c", Structure.CORE),
        (lambda: make_result(whole=make_ball(20)), "flair", Structure.WHOLE),
    ],
)
def test_visits_are_measured_on_common_structure(second, sequence, structure):
    trend = follow(make_split_core(), second(), sequence=sequence)
    assert (trend.structure, trend.visits[1].volume_from_baseline_percent) == (structure, 0)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (["enhancing"], ["core"], "do not all give"),
        (["core"], ["whole"], "do not all give"),
        (["oedema"], ["oedema"], "only oedema"),
        (["core"], ["Label 5", "Label 9"], "unknown structure"),
        (["core"], ["GTV", "Brainstem"], "'Brainstem'"),
    ],
)
def test_visits_without_common_structure_are_rejected(first, second, message):
    with pytest.raises(GliomaSegError, match=message):
        follow(*(make_result(**dict.fromkeys(names, make_ball(12))) for names in (first, second)))


def test_mask_of_another_scan_is_rejected():
    foreign = Result((Segment("core", make_ball(12), source=head().scan.identity),), GRID)
    with pytest.raises(GliomaSegError, match="The mask of 2026-02-01 was made on another scan"):
        follow(make_ball(12), foreign)


def test_collapsing_cavity_is_stable_and_its_nodule_is_progression():
    masks = make_ball(18), make_ball(12), Mask.union([make_ball(12), make_ball(7, (0, 17, 0))], GRID)
    cavities = make_ball(16), make_ball(10), make_ball(10)
    as_segments = [make_result(core=mask, cavity=cavity) for mask, cavity in zip(masks, cavities, strict=True)]
    for trend in follow(*masks, cavities=cavities), follow(*as_segments):
        assert list_categories(trend) == ["stable", "progression"]
        assert trend.visits[1].volume_ml == 0 < trend.visits[1].rim_volume_ml


def test_missing_cavity_is_flagged():
    trend = follow(make_ball(18), make_ball(18), cavities=(make_ball(16), None))
    assert "No cavity is marked" in trend.visits[1].reason_by_diameters


def test_no_tumour_found_is_neither_complete_nor_nadir():
    masks = make_ball(12), make_result("No tumour found."), make_ball(12)
    trend = follow(*masks)
    assert list_categories(trend) == [Undefined("the mask is empty and flagged"), "stable"]
    assert "No tumour found." in trend.visits[1].reason_by_volume
    assert [change.status for change in trend.lesions] == ["baseline", "not found", "unchanged"]
    assert list_categories(follow(*masks, reviewed=True)) == ["complete", "progression"]


@pytest.mark.parametrize("flagged_index", [0, 1, 2])
def test_flag_on_baseline_nadir_or_visit_reaches_reason(flagged_index):
    masks = [make_ball(15), make_ball(9), make_ball(9.5)]
    masks[flagged_index] = make_result("The lesion is doubtful.", tumour=masks[flagged_index])
    visit = follow(*masks).visits[2]
    assert visit.by_diameters == "partial"
    assert f"the mask of 2026-0{flagged_index + 1}-01 is flagged: The lesion is doubtful." in visit.reason_by_diameters


def test_half_of_head_has_no_category():
    visit = follow(make_ball(12), Mask(GRID.along([1, 0, 0]) > -10, GRID)).visits[1]
    assert visit.by_diameters == visit.by_volume == Undefined("the mask is implausible")


def test_named_baseline_replaces_earliest_visit():
    masks = make_ball(20), make_ball(10), make_ball(10)
    assert follow(*masks).visits[2].by_diameters == "partial"
    categories = [visit.by_diameters for visit in follow(*masks, baseline=date(2026, 2, 1)).visits]
    assert categories == [Undefined("before the baseline"), "baseline", "stable"]
    with pytest.raises(GliomaSegError, match="No visit has the baseline's date"):
        follow(*masks, baseline=date(2026, 2, 2))


def test_later_merge_does_not_change_earlier_category():
    masks = make_ball(8), Mask.union([make_ball(8), make_ball(6, (18, 0, 0))], GRID), make_ball(22)
    assert "is new" in follow(*masks).visits[1].reason_by_diameters


@pytest.mark.parametrize(("shape", "category"), [((2, 2, 2), "progression"), ((1, 4, 4), "stable")])
def test_new_metastasis_needs_two_voxels_on_each_axis(shape, category):
    spot = Mask(np.ones(shape), GRID.crop(tuple(slice(20, 20 + size) for size in shape)))
    trend = follow(make_ball(10), Mask.union([make_ball(10), spot], GRID), criteria="rano-bm")
    assert list_categories(trend) == [category]
    assert trend.lesions[-1].status == ("new" if category == "progression" else "equivocal")


def test_enhancing_fragment_inside_core_is_not_new_metastasis():
    ring, centre, fragment = make_ball(15).without(make_ball(11)), make_ball(11), make_ball(2, (6, 0, 0))
    before = make_result(enhancing=ring, necrosis=centre)
    after = make_result(enhancing=Mask.union([ring, fragment], GRID), necrosis=centre.without(fragment))
    assert list_categories(follow(before, after, criteria="rano-bm")) == ["stable"]


@pytest.mark.parametrize("criteria", ["rano", "rano-bm"])
@pytest.mark.parametrize("is_open", [False, True])
def test_remnant_inside_earlier_ring_is_not_new(criteria, is_open):
    ring = make_ball(22).without(make_ball(18))
    if is_open:
        ring = ring.without(Mask((GRID.along([1, 1, 1]) > 0), GRID))
    assert list_categories(follow(ring, make_ball(6, (-7, 0, 0)), criteria=criteria)) == ["partial"]


def test_second_remnant_inside_earlier_ring_is_not_new():
    remnants = Mask.union([make_ball(3, (20, 0, 0)), make_ball(4, (-8, 0, 0))], GRID)
    assert list_categories(follow(make_ball(22).without(make_ball(18)), remnants, criteria="rano-bm")) == ["partial"]


@pytest.mark.parametrize(("centre", "category"), [((15.5, 0, 0), "stable"), ((0, 15.5, 0), "progression")])
def test_nodule_moves_with_wall_of_collapsing_cavity(centre, category):
    before = Mask.union([make_ball(26), make_ball(7.5, (31.5, 0, 0))], GRID)
    after = Mask.union([make_ball(10), make_ball(7.5, centre)], GRID)
    assert list_categories(follow(before, after, cavities=(make_ball(24), make_ball(8)))) == [category]


def test_nodule_inside_cavity_mask_is_flagged():
    rim = make_ball(22).without(make_ball(19))
    trend = follow(rim, Mask.union([rim, make_ball(8, (13, 0, 0))], GRID), cavities=[make_ball(20)] * 2)
    assert not trend.visits[0].flags
    assert "lies inside the cavity" in trend.visits[1].reason_by_diameters


@pytest.mark.parametrize("prefix", ["Label ", "Segment_"])
def test_instance_labels_are_separate_lesions(prefix):
    first, second = ({f"{prefix}{index + 1}": make_ball(8, SITES[index])} for index in range(2))
    result = make_result(**first, **second)
    assert list_categories(follow(make_result(**first), result)) == ["progression"]
    measured = measure(result.segments)
    assert ([lesion.measurable for lesion in measured.lesions], measured.flags) == ([True, True], ())


def test_absent_brats_label_is_empty():
    enhancing_only = replace(make_result(enhancing=make_ball(15)), provenance={"label_scheme": "brats-2023"})
    trend = follow(make_split_core(), enhancing_only, sequence="flair")
    assert (trend.structure, trend.visits[1].volume_from_baseline_percent) == (Structure.CORE, 0)


def reorder_storage(mask, order, steps):
    region = tuple(slice(None, None, step) for step in steps)
    transposed = Grid(tuple(mask.grid.shape[axis] for axis in order), mask.grid.affine[:, [*order, 3]])
    return Mask(mask.voxels.transpose(order)[region], transposed.crop(region))


ELLIPSOIDS = st.lists(
    st.tuples(st.tuples(*[st.integers(-16, 16)] * 3), st.tuples(*[st.integers(2, 11)] * 3)), max_size=3
)


@settings(derandomize=True, database=None, deadline=None, max_examples=20)
@given(
    st.lists(ELLIPSOIDS, min_size=2, max_size=2),
    st.permutations(range(3)),
    st.tuples(*[st.sampled_from([1, -1])] * 3),
    st.sampled_from(["rano", "rano-bm"]),
)
def test_equal_masks_give_equal_categories(visits, order, steps, criteria):
    crop = GRID.crop(np.s_[:, 30:90, 30:90])
    baseline, later = (Mask.union([ellipsoid(crop, *shape) for shape in shapes], crop) for shapes in visits)
    first, *repeats = follow(baseline, later, later, reorder_storage(later, order, steps), criteria=criteria).visits[1:]
    for visit in repeats:
        assert (visit.by_diameters, visit.by_volume) == (first.by_diameters, first.by_volume)
        assert visit.size == pytest.approx(first.size)

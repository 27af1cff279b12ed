from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
from samples import BALL_ML, BALL_RAS, ball_prompts, ball_scan, ellipsoid, grid_of, head, only
from scipy.spatial.transform import Rotation

from GliomaSegLib import Box, Cancelled, GliomaSegError, Grid, Mask, Outline, Prompts, Scan, segment
from GliomaSegLib.analysis.compare import dice
from GliomaSegLib.geometry import resample
from GliomaSegLib.methods import NAMES, method_named
from GliomaSegLib.methods.lbp import GREEN_NAME, RED_NAME, transitions
from GliomaSegLib.methods.ls_svm import paper_features
from GliomaSegLib.phantom import TUMOUR_RAS
from GliomaSegLib.voi import fit_depth

PROMPTED = [name for name in NAMES if name != "unet"]
HEALTHY_RAS = np.array([-30.0, -20.0, 10.0])


def run(scan, name, prompts, **options):
    return segment(scan, name, only(prompts, *method_named(name).needs[:1]), **options)


@pytest.mark.parametrize("sequence", ["flair", "t1c"])
@pytest.mark.parametrize("name", NAMES)
def test_every_method_outlines_the_phantom(name, sequence):
    made = head(sequence)
    result = run(made.scan, name, made.prompts)
    assert dice(result.mask, made.truth) > 0.87
    assert result.flags == ()
    assert result.provenance["method"] == name
    assert (result.provenance["model"] is None) == (name == "texture-svm")


@pytest.mark.parametrize("name", PROMPTED)
def test_a_ball_has_its_known_volume(name):
    result = run(ball_scan(), name, ball_prompts())
    assert result.mask.volume_ml == pytest.approx(BALL_ML, rel=0.12)
    assert result.mask.holds(BALL_RAS)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", NAMES)
def test_the_mask_does_not_depend_on_axis_order_type_or_scale(name, seed):
    made, random = head(), np.random.default_rng(seed)
    order = list(permutations(range(3)))[random.integers(1, 6)]
    flips = tuple(slice(None, None, step) for step in random.choice([-1, 1], 3))
    grid = Grid(tuple(np.take(made.scan.grid.shape, order)), made.scan.grid.affine[:, [*order, 3]]).crop(flips)
    scale, offset, kind = [(7, 0, np.uint16), (1e-4, -3, np.float64), (1000, -5000, np.float32)][seed]
    voxels = (made.scan.voxels.transpose(order)[flips] * float(scale) + offset).astype(kind)
    assert dice(run(Scan(voxels, grid), name, made.prompts).mask, run(made.scan, name, made.prompts).mask) > 0.995


@pytest.mark.parametrize("name", NAMES)
def test_an_oblique_resampling_gives_the_same_anatomy(name):
    made, grid = head(), grid_of((70, 150, 130), (2.2, 1.3, 1.3), (14, -9, 20))
    oblique = Scan(resample(made.scan.voxels, made.scan.grid, grid, order=1), grid)
    assert dice(run(oblique, name, made.prompts).mask, made.truth) > 0.88


@pytest.mark.parametrize("background", [0, np.nan])
@pytest.mark.parametrize("name", ["guided", "roi-svm", "unet"])
def test_a_scan_z_scored_inside_the_brain_works(name, background):
    made = head()
    brain = ellipsoid(made.scan.grid, (0, 0, 0), np.array([74, 92, 66]) * 0.87).voxels
    values = made.scan.voxels[brain]
    voxels = np.where(brain, (made.scan.voxels - values.mean()) / values.std(), background)
    assert dice(run(Scan(voxels, made.scan.grid), name, made.prompts).mask, made.truth) > 0.9


@pytest.mark.parametrize("name", ["guided", "lbp", "roi-svm", "ls-svm"])
def test_several_lesions_at_once(name):
    centres = [np.array([16.0, 14, 6]), np.array([-16.0, -14, -8])]
    scan = ball_scan(balls=[(centre, 8) for centre in centres])
    result = run(scan, name, Prompts(centres, boxes=[Box(centre, [24] * 3) for centre in centres]))
    assert [lesion.volume_ml for lesion in result.mask.lesions()] == pytest.approx([2.14, 2.14], rel=0.2)


@pytest.mark.parametrize("name", ["guided", "roi-svm", "ls-svm"])
def test_a_turned_box_leaves_out_what_is_only_inside_its_bounds(name):
    other = np.array([16.0, -16, 0])
    scan = ball_scan(balls=[(np.zeros(3), 4.5), (other, 4.5)])
    box = Box([0, 0, 0], [60, 10, 10], Rotation.from_euler("z", 45, degrees=True).as_matrix().T)
    mask = segment(scan, name, Prompts(boxes=[box])).mask
    assert mask.holds([0.1, 0.1, 0.1])
    assert not mask.on(scan.grid)[ellipsoid(scan.grid, other, 4.5).voxels].any()


@pytest.mark.parametrize("diameter", [3, 5, 8])
@pytest.mark.parametrize("name", ["guided", "ls-svm"])
def test_a_small_lesion_survives(name, diameter):
    made, grid = head("t1c"), grid_of((90, 150, 130), (1, 1, 1))
    voxels, lesion = (
        resample(made.scan.voxels, made.scan.grid, grid, order=1),
        ellipsoid(grid, HEALTHY_RAS, diameter / 2),
    )
    voxels[lesion.voxels] = 800
    result = segment(Scan(voxels, grid, "t1c"), name, Prompts(boxes=[Box(HEALTHY_RAS, [diameter + 8] * 3)]))
    assert dice(result.mask, lesion) > 0.6


@pytest.mark.parametrize("normal", range(3))
@pytest.mark.parametrize("name", ["texture-svm", "ls-svm"])
def test_a_slice_may_be_labelled_in_any_plane(name, normal):
    made = head()
    region = tuple(
        slice(n // 2, n // 2 + 1) if axis == normal else slice(None) for axis, n in enumerate(made.truth.grid.shape)
    )
    labelled = Mask(made.truth.voxels[region], made.truth.grid.crop(region))
    mask = segment(made.scan, name, Prompts(labelled=labelled)).mask
    assert dice(mask, made.truth) > 0.9
    assert not labelled.without(mask)


def test_an_outline_on_a_tilted_slice_finds_the_whole_tumour():
    angles = np.linspace(0, 2 * np.pi, 9)[:-1, None]
    outline = Outline(TUMOUR_RAS + 32 * (np.cos(angles) * [1, 0, 0] + np.sin(angles) * [0, 0.8, 0.6]))
    assert dice(segment(head().scan, "roi-svm", Prompts(outlines=[outline])).mask, head().truth) > 0.92


def test_a_flat_rectangle_gets_the_depth_of_the_tumour():
    box = fit_depth(head().scan.head, Box(TUMOUR_RAS, [54, 64, 0]), axis=2)
    true_depth = head().truth.grid.shape[0] * 2
    assert true_depth <= box.size_mm[2] <= true_depth + 12
    assert box.size_mm[:2] == pytest.approx([54, 64])


@pytest.mark.parametrize("name", ["lbp", "roi-svm", "ls-svm", "texture-svm"])
def test_the_papers_recipe_runs_and_differs(name):
    made = head()
    paper = run(made.scan, name, made.prompts, settings={"recipe": "paper"})
    assert paper.mask
    assert paper.provenance["settings"]["recipe"] == "paper"
    assert dice(paper.mask, run(made.scan, name, made.prompts).mask) < 1


@pytest.mark.parametrize("name", NAMES)
def test_generosity_widens_the_outline(name):
    less, more = (run(head().scan, name, head().prompts, settings={"generosity": value}).mask for value in (-1, 1))
    assert less.volume_ml < more.volume_ml


def test_nt_counts_changes_round_the_ring():
    patches = np.array(
        [[[0, 0, 0], [0, 1, 0], [0, 0, 0]], [[2, 2, 2], [0, 1, 0], [0, 0, 0]], [[2, 0, 2], [0, 1, 0], [2, 0, 2]]]
    )
    assert transitions(patches.astype(np.float32))[:, 1, 1].tolist() == [0, 2, 8]


def test_ls_svm_has_the_papers_32_features():
    image = np.random.default_rng(0).random((3, 3, 3), np.float32)
    features = [feature[1, 1, 1] for feature in paper_features(image)]
    assert len(features) == 32
    assert features[:29] == pytest.approx([*image.ravel(), image.mean(), image.var()], abs=1e-5)


def test_lbp_shows_a_tumour_red_and_healthy_tissue_green():
    result = segment(head().scan, "lbp", Prompts([TUMOUR_RAS, HEALTHY_RAS]))
    red, green = result.segments
    assert (red.name, green.name) == (RED_NAME, GREEN_NAME)
    assert red.mask.holds(TUMOUR_RAS)
    assert green.mask.holds(HEALTHY_RAS)


def test_unet_invents_no_tumour():
    made = head()
    half = made.scan.voxels[:, :, made.scan.grid.shape[2] // 2 :]
    result = segment(Scan(np.concatenate([half[:, :, ::-1], half], 2), made.scan.grid), "unet")
    assert (result.segments, result.flags) == ((), ("No tumour found.",))


@pytest.mark.parametrize(("real", "claimed"), [("flair", "t1c"), ("t1c", "flair")])
def test_the_wrong_sequence_is_segmented_but_flagged(real, claimed):
    result = run(replace(head(real).scan, sequence=claimed), "roi-svm", head(real).prompts)
    assert result.mask
    assert "check the sequence" in result.flags[0]


@pytest.mark.parametrize("index", [(-1, 5, 5), (5, 64, 5), (5, 5, 564)])
def test_a_seed_outside_the_scan_is_refused_by_name(index):
    scan = ball_scan()
    with pytest.raises(GliomaSegError, match=r"Seed 2 .* lies outside the scan"):
        segment(scan, "lbp", Prompts([BALL_RAS, scan.grid.to_ras(index)]))


@pytest.mark.parametrize("name", PROMPTED)
def test_prompts_in_a_corner_of_the_scan_do_not_wrap_round(name):
    grid = grid_of()
    corner = grid.to_ras([0, 0, 0])
    labelled = Mask(ellipsoid(grid, corner, 9).voxels[:1], grid.crop((slice(1), slice(None), slice(None))))
    prompts = Prompts([corner], boxes=[Box(corner, [26] * 3)], labelled=labelled)
    voxels = run(ball_scan(balls=[(corner, 9), (BALL_RAS, 6)]), name, prompts).array()
    assert voxels[0, 0, 0]
    assert np.argwhere(voxels).max() < 16


@pytest.mark.parametrize(
    ("name", "prompts", "message"),
    [
        ("lbp", Prompts(), "add a seed"),
        ("guided", Prompts(exclude=[BALL_RAS]), "add a seed"),
        ("ls-svm", Prompts(boxes=[Box(BALL_RAS, [0, 0, 0])]), "Box 1 is empty"),
        ("texture-svm", Prompts(labelled=Mask.empty(grid_of())), "paint the tumour"),
        ("guided", Prompts([BALL_RAS], [BALL_RAS]), "same voxel"),
        ("roi-svm", Prompts(boxes=[Box([500, 0, 0], [9, 9, 9])]), "Box 1 lies mostly outside"),
        ("magic", Prompts(), "no method 'magic'"),
    ],
)
def test_an_incomplete_prompt_says_what_to_add(name, prompts, message):
    with pytest.raises(GliomaSegError, match=message):
        segment(ball_scan(), name, prompts)


@pytest.mark.parametrize("name", NAMES)
def test_a_run_reports_progress_and_can_be_cancelled(name):
    seen = []
    run(head().scan, name, head().prompts, progress=lambda fraction, _: seen.append(fraction))
    assert seen == sorted(seen)
    assert (seen[0], seen[-1]) == (0, 1)

    def cancel(fraction, message):
        if message != "Reading the scan":
            raise Cancelled

    with pytest.raises(Cancelled):
        run(head().scan, name, head().prompts, progress=cancel)


@pytest.mark.parametrize(("name", "floor"), [("roi-svm", 0.65), ("ls-svm", 0.8)])
def test_a_core_that_does_not_enhance_is_found_in_its_box(name, floor):
    scan, core = head("t1c").scan, ellipsoid(head().scan.grid, HEALTHY_RAS, 13)
    dark = replace(scan, voxels=np.where(core.voxels, scan.voxels * 0.75, scan.voxels))
    assert dice(segment(dark, name, Prompts(boxes=[Box(HEALTHY_RAS, [36] * 3)])).mask, core) > floor

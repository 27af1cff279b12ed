from dataclasses import replace

import numpy as np
import pytest
from samples import ellipsoid, head

from GliomaSegLib import Mask, Prompts, segment
from GliomaSegLib.analysis.compare import dice
from GliomaSegLib.phantom import TUMOUR_RAS


def guided(**prompts):
    return segment(head().scan, "guided", Prompts(**prompts))


@pytest.mark.parametrize("seed", range(4))
def test_every_click_is_obeyed_and_changes_nothing_far_away(seed):
    random = np.random.default_rng(seed)
    direction = random.normal(size=3)
    direction /= np.linalg.norm(direction)
    before, grid = guided(seeds=[TUMOUR_RAS]).mask, head().scan.grid
    inside, outside = TUMOUR_RAS + 14 * direction, TUMOUR_RAS + 29 * direction
    removed, added = guided(seeds=[TUMOUR_RAS], exclude=[inside]).mask, guided(seeds=[TUMOUR_RAS, outside]).mask
    assert not removed.holds(inside)
    assert removed.holds(TUMOUR_RAS)
    assert added.holds(outside)
    assert not removed.without(before)
    assert not before.without(added)
    far = ellipsoid(grid, TUMOUR_RAS - 22 * direction, 6).voxels
    for after in removed, added:
        assert np.array_equal(after.on(grid)[far], before.on(grid)[far])


def test_a_click_repairs_a_hand_drawn_mask():
    truth, grid = head().truth, head().scan.grid
    missing = truth.without(ellipsoid(grid, TUMOUR_RAS + np.array([0, 22, 0]), 18))
    leaking = Mask.union([truth, ellipsoid(grid, TUMOUR_RAS - np.array([0, 34, 0]), 14)], grid)
    assert max(dice(missing, truth), dice(leaking, truth)) < 0.92
    assert dice(guided(mask=missing, seeds=[TUMOUR_RAS + np.array([0, 14, 0])]).mask, truth) > 0.96
    assert dice(guided(mask=leaking, exclude=[TUMOUR_RAS - np.array([0, 37, 0])]).mask, truth) > 0.96


def test_a_mask_alone_is_redrawn():
    rough = ellipsoid(head().scan.grid, TUMOUR_RAS + 3, 15)
    assert dice(guided(mask=rough).mask, head().truth) > 0.93


@pytest.mark.parametrize("point", [(-30, -20, 10), (-75, 90, 60), (-7, -5, 8)], ids=["brain", "air", "ventricle"])
def test_a_click_where_there_is_no_tumour_marks_little_and_says_so(point):
    result = guided(seeds=[point])
    assert result.mask.volume_ml < 0.5
    assert "No lesion was recognised at seed 1" in result.flags[0]


def test_the_mask_depends_only_on_the_prompts_not_on_earlier_runs():
    prompts = Prompts([TUMOUR_RAS], [TUMOUR_RAS + 10])
    guided(seeds=[TUMOUR_RAS], exclude=[TUMOUR_RAS - 10])
    assert segment(head().scan, "guided", prompts).digest == segment(replace(head().scan), "guided", prompts).digest

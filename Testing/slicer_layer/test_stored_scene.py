"""A scene that version 0.1.0 saved opens whole, and the calls in its manual still fit. See Testing/stored/record.py."""

import pytest
import slicer.util
from scene_files import load_scene
from stored.snapshot import STORED_DIRECTORY, assert_result_matches, find_signature_breaks, load_expected

from GliomaSegUI.markups import boxOf, placedPoints
from GliomaSegUI.segments import resultOf
from GliomaSegUI.volumes import sequenceOf

EXPECTED_RESULTS = load_expected("scene.json")
EXPECTED_SIGNATURES = load_expected("logic.json")


@pytest.fixture
def stored_scene(user, tmp_path):
    load_scene(STORED_DIRECTORY / "scene.mrb", tmp_path)
    user.wait()


def get_segmentation_nodes():
    return {node.GetName(): node for node in slicer.util.getNodesByClass("vtkMRMLSegmentationNode")}


def test_scene_has_recorded_segmentations(stored_scene):
    nodes = get_segmentation_nodes()
    assert nodes.keys() == EXPECTED_RESULTS.keys()
    for name, node in nodes.items():
        assert_result_matches(resultOf(node), EXPECTED_RESULTS[name])
    assert [segment.structure for segment in resultOf(nodes["Contrast parts"]).segments] == [
        "enhancing",
        "non-enhancing",
    ]


def test_scene_restores_settings_and_prompts(stored_scene, user):
    outlining = user.panel.outlining
    assert (user.panel.desk.volume.GetName(), outlining.method.name) == ("June", "roi-svm")
    assert outlining.options.values()["settings"]["generosity"] == 0.4
    assert [sequenceOf(slicer.util.getNode(name)) for name in ("January", "Contrast")] == ["flair", "t1c"]
    assert placedPoints(outlining.prompts()["seeds"][0]) == [(28, 12, 14)]
    assert boxOf(outlining.prompts()["boxes"][0], None).size_mm == pytest.approx([56, 64, 52])


def test_apply_replaces_stored_result(stored_scene, user):
    user.press("Apply")
    assert get_segmentation_nodes().keys() == EXPECTED_RESULTS.keys()
    assert user.panel.outlining.result.GetName() == "June roi-svm"


def test_follow_up_uses_stored_visits(stored_scene, user, logic):
    trend = logic.followUp(user.panel.assessing.visits())
    assert [str(visit.date) for visit in trend.visits] == ["2026-01-10", "2026-06-14"]
    assert [visit.volume_ml for visit in trend.visits] == pytest.approx([41.904, 41.904])
    assert trend.visits[1].by_volume == "stable"


@pytest.mark.parametrize("name", EXPECTED_SIGNATURES)
def test_logic_accepts_documented_call(logic, name):
    assert find_signature_breaks(EXPECTED_SIGNATURES[name], getattr(logic, name)) == []


def test_segment_accepts_documented_prompt_keywords(logic):
    sample = logic.loadSample()
    assert sample.keys() >= {"volume", "truth", "seeds", "boxes", "labelled"}
    unused = {"exclude": [], "boxes": [], "outlines": [], "labelled": None, "mask": None}
    assert resultOf(logic.segment(sample["volume"], "lbp", seeds=sample["seeds"], **unused)).mask

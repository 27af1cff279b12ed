from types import SimpleNamespace

import numpy as np
import pytest
import slicer
import vtk
from double import editor
from double.pythonqt import unwrap
from samples import ellipsoid, head

from GliomaSegLib import Result, Segment
from GliomaSegLib.analysis.compare import dice
from GliomaSegLib.phantom import TUMOUR_RAS
from GliomaSegUI.segments import fill, maskOf, newSegmentation, resultOf
from GliomaSegUI.spaces import movePoints
from GliomaSegUI.volumes import SEQUENCE

OTHER = ellipsoid(head().scan.grid, TUMOUR_RAS - [0, 20, 0], 10)
EDGE_RAS = TUMOUR_RAS + np.array([0, 16, 0])


@pytest.fixture(scope="module")
def prototype():
    from GliomaSeg import GliomaSeg

    module = GliomaSeg(SimpleNamespace())
    unwrap(slicer.app).startupCompleted.emit()
    assert not module.parent.icon.isNull()
    return editor.registered[-1]


@pytest.fixture
def effect(prototype, volume):
    node = fill(newSegmentation("mine", volume), Result((Segment("other", OTHER),), head().scan.grid))
    host = prototype.self().clone()
    host.open(volume, node, node.GetSegmentation().AddEmptySegment("tumour", "tumour"))
    return host


def click(effect, view, ras, control=False):
    view.pointAt(ras)
    view.mouse.SetControlKey(control)
    assert effect.self().processInteractionEvents(view.mouse, vtk.vtkCommand.LeftButtonPressEvent, view)
    view.mouse.SetControlKey(False)
    return segment(effect, "tumour")


def segment(effect, name):
    node = effect.editor.GetSegmentationNode()
    return maskOf((node, name), effect.editor.GetSourceVolumeNode().GetParentTransformNode())


def test_click_correct_and_undo(effect, view):
    whole = click(effect, view, TUMOUR_RAS)
    assert dice(whole, head().truth) > 0.95
    assert segment(effect, "other").volume_ml < 0.5 * OTHER.volume_ml
    assert not click(effect, view, EDGE_RAS, control=True).holds(EDGE_RAS)
    effect.logic.Undo()
    assert dice(segment(effect, "tumour"), whole) == 1
    assert click(effect, view, TUMOUR_RAS + 3).holds(EDGE_RAS)
    effect.logic.Undo()
    assert not segment(effect, "tumour")
    assert dice(segment(effect, "other"), OTHER) == 1


def test_the_editors_overwrite_mode_is_honoured(effect, view):
    effect.editor.SetOverwriteMode(effect.editor.OverwriteNone)
    assert dice(click(effect, view, TUMOUR_RAS), head().truth) > 0.95
    assert dice(segment(effect, "other"), OTHER) == 1


def test_the_editors_masking_is_honoured(effect, view):
    effect.editor.SetMaskMode(slicer.vtkMRMLSegmentationNode.EditAllowedOutsideAllSegments)
    assert dice(click(effect, view, TUMOUR_RAS), head().truth.without(OTHER)) > 0.95
    assert dice(segment(effect, "other"), OTHER) == 1


def test_the_segmentation_may_have_another_parent_than_the_volume(prototype, volume, view, moved):
    node, parent, host = newSegmentation("mine", volume), moved(), prototype.self().clone()
    volume.SetAndObserveTransformNodeID(parent.GetID())
    host.open(volume, node, node.GetSegmentation().AddEmptySegment("tumour", "tumour"))
    assert dice(click(host, view, movePoints(TUMOUR_RAS, parent, None)[0]), head().truth) > 0.93


def test_a_click_outside_the_scan_is_explained_and_other_events_pass(effect, view):
    assert not click(effect, view, [0, 0, 90])
    assert "outside the scan" in effect.self().status.text
    assert not effect.self().processInteractionEvents(view.mouse, vtk.vtkCommand.MouseMoveEvent, view)


def test_first_click_records_structure_and_source(effect, view):
    click(effect, view, TUMOUR_RAS)
    other, tumour = resultOf(effect.editor.GetSegmentationNode()).segments
    assert (tumour.structure, tumour.source) == ("whole", head().scan.identity)
    assert (other.structure, other.source) == ("unknown", None)


def test_unknown_sequence_must_be_chosen_before_click(prototype, volume, view):
    volume.SetName("series 7")
    volume.RemoveAttribute(SEQUENCE)
    node, host = newSegmentation("mine", volume), prototype.self().clone()
    host.open(volume, node, node.GetSegmentation().AddEmptySegment("tumour", "tumour"))
    assert host.self().sequence.currentIndex == -1
    assert not click(host, view, TUMOUR_RAS)
    assert "choose it under Sequence" in host.self().status.text

    unwrap(host.self().sequence).activated.emit(0)

    assert dice(click(host, view, TUMOUR_RAS), head().truth) > 0.95

"""The module's regression test, which needs no window, no data and no network."""

from collections.abc import Iterator

import slicer
import vtk

from GliomaSegLib.analysis.compare import dice
from GliomaSegLib.methods import NAMES, method_named
from GliomaSegLib.sequences import BUNDLED
from GliomaSegUI.logic import GliomaSegLogic
from GliomaSegUI.segments import maskOf

LEAST_DICE = 0.85


def checkEveryMethod() -> Iterator[str]:
    """Every method must find the sample's tumour, on both sequences, under a parent transform. The scene is left as it was."""
    scene, logic = slicer.mrmlScene, GliomaSegLogic()
    before = {node.GetID() for node in scene.GetNodes()}
    try:
        turn = vtk.vtkTransform()
        turn.Translate(20, 0, -10)
        turn.RotateZ(30)
        parent = scene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
        parent.SetMatrixTransformToParent(turn.GetMatrix())
        for sequence in BUNDLED:
            sample = logic.loadSample(sequence)
            for node in sample.values():
                node.SetAndObserveTransformNodeID(parent.GetID())
            for method in map(method_named, NAMES):
                found = logic.segment(
                    sample["volume"], method.name, **{kind: sample[kind] for kind in method.needs[:1]}
                )
                score = dice(maskOf(found), maskOf(sample["truth"]))
                if score < LEAST_DICE:
                    raise AssertionError(f"{method.name} on {sequence} reached Dice {score:.3f}, under {LEAST_DICE}")
                yield f"{method.name} on {sequence}: Dice {score:.3f}"
    finally:
        for node in [node for node in scene.GetNodes() if node.GetID() not in before and not node.GetSingletonTag()]:
            if node.GetScene() and not node.IsA("vtkMRMLSubjectHierarchyNode"):
                scene.RemoveNode(node)

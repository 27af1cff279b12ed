"""Markups nodes as prompts, and back. Prompts are in the volume's own space."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import slicer
import slicer.util

from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.geometry import CORNERS, Array
from GliomaSegLib.prompts import Box, Outline, Prompts
from GliomaSegLib.scan import Scan
from GliomaSegUI.segments import Choice
from GliomaSegUI.sources import readTumour
from GliomaSegUI.spaces import Node, matrixOf, movePoints, vtkMatrix

CLASSES = {
    "seeds": "vtkMRMLMarkupsFiducialNode",
    "exclude": "vtkMRMLMarkupsFiducialNode",
    "boxes": "vtkMRMLMarkupsROINode",
    "outlines": "vtkMRMLMarkupsClosedCurveNode",
}


def promptsOf(
    volume: Node,
    scan: Scan,
    seeds: Any = (),
    exclude: Any = (),
    boxes: Any = (),
    outlines: Any = (),
    labelled: Choice = None,
    mask: Choice = None,
) -> Prompts:
    """Return the prompts for `scan`, which is `volume` in its own space.

    Each markup argument is a node or a list of nodes; points may also be world coordinates.
    """
    space = volume.GetParentTransformNode()
    choices = {"labelled": (labelled, "The labelled slice"), "mask": (mask, "The mask to refine")}
    stored = {
        kind: readTumour(choice, volume, scan, name, isReference=False)
        for kind, (choice, name) in choices.items()
        if choice
    }
    return Prompts(
        seeds=movePoints(_points(seeds), None, space),
        exclude=movePoints(_points(exclude), None, space),
        boxes=[boxOf(node, space) for node in _nodes(boxes, "boxes") if isPlaced(node)],
        outlines=[
            Outline(movePoints(_curve(node), None, space)) for node in _nodes(outlines, "outlines") if isPlaced(node)
        ],
        labelled=stored["labelled"].mask if labelled else None,
        mask=stored["mask"].mask if mask else None,
        flags=tuple(dict.fromkeys(flag for result in stored.values() for flag in result.flags)),
    )


def isPlaced(node: Node) -> bool:
    """Whether the markup is enough to be a prompt."""
    if node.IsA(CLASSES["boxes"]):
        stillDrawing = node.GetNumberOfControlPoints() > node.GetNumberOfDefinedControlPoints()
        return any(node.GetSize()) and not stillDrawing
    return node.GetNumberOfDefinedControlPoints() >= (3 if node.IsA(CLASSES["outlines"]) else 1)


def placedPoints(node: Node) -> list[Any]:
    """In the world; without the point that is still following the mouse."""
    placed = [
        n
        for n in range(node.GetNumberOfControlPoints())
        if node.GetNthControlPointPositionStatus(n) == node.PositionDefined
    ]
    return [tuple(node.GetNthControlPointPositionWorld(n)) for n in placed]


def _nodes(given: Any, kind: str) -> list[Node]:
    nodes = [given] if hasattr(given, "IsA") else list(given or ())
    if not all(hasattr(node, "IsA") and node.IsA(CLASSES[kind]) for node in nodes):
        raise GliomaSegError(f"The {kind} are of the wrong type; give {CLASSES[kind]} nodes.")
    return nodes


def _points(given: Any) -> Array:
    items = [given] if hasattr(given, "IsA") else [] if given is None else list(given)
    if any(hasattr(item, "IsA") for item in items):
        items = [point for node in _nodes(items, "seeds") for point in placedPoints(node)]
    return Prompts(seeds=np.array(items)).seeds


def _curve(node: Node) -> Array:
    points = node.GetCurvePointsWorld()
    return np.array([points.GetPoint(n) for n in range(points.GetNumberOfPoints())])


def boxOf(node: Node, space: Node) -> Box:
    toNode = matrixOf(lambda matrix: matrix.DeepCopy(node.GetObjectToNodeMatrix()))
    box = Box(toNode[:3, 3], np.array(node.GetSize()), toNode[:3, :3].T)
    return moveBox(box, node.GetParentTransformNode(), space)


def moveBox(box: Box, source: Node, target: Node) -> Box:
    """Exact for a linear transform; under a warp, the box that best fits the moved corners."""
    if source is target:
        return box
    least = np.maximum(box.size_mm, 1)
    corners = movePoints(Box(box.centre_ras, least, box.axes).corners_ras(), source, target)
    return Box(corners.mean(0), box.size_mm / least, CORNERS.T @ corners / 4)


def setBox(node: Node, box: Box, space: Node) -> None:
    box = moveBox(box, space, node.GetParentTransformNode())
    toNode = np.eye(4)
    toNode[:3] = np.column_stack([*(box.axes * np.sign(np.linalg.det(box.axes))), box.centre_ras])
    with slicer.util.NodeModify(node):
        node.GetObjectToNodeMatrix().DeepCopy(vtkMatrix(toNode))
        node.SetCenter(box.centre_ras.tolist())
        node.SetSize(box.size_mm.tolist())


def addMarkup(className: str, name: str, colour: tuple[float, ...], points: Iterable[Any] = ()) -> Node:
    node = slicer.mrmlScene.AddNewNodeByClass(className, slicer.mrmlScene.GenerateUniqueName(name))
    node.CreateDefaultDisplayNodes()
    display = node.GetDisplayNode()
    display.SetSelectedColor(colour)
    display.SetPointLabelsVisibility(False)
    display.SetPropertiesLabelVisibility(className == "vtkMRMLMarkupsLineNode")
    display.SetFillOpacity(0.05)
    for point in points:
        node.AddControlPointWorld(list(point))
    return node

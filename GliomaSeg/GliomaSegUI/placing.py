"""A scan's prompt markups. They are references of its volume node, so they are saved with it and never serve another scan."""

from collections.abc import Callable
from typing import Any

import numpy as np
import slicer
import slicer.util
import vtk

from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.terminology import BLUE, GREEN, RED
from GliomaSegUI.desk import Desk
from GliomaSegUI.markups import CLASSES, addMarkup, boxOf, isPlaced, placedPoints
from GliomaSegUI.spaces import Node, matrixOf

LOOKS = {
    "seeds": ("Tumour", GREEN),
    "exclude": ("Not tumour", RED),
    "boxes": ("Box", BLUE),
    "outlines": ("Outline", BLUE),
}
OURS, AXIS, DRAWING = "GliomaSeg.prompt", "GliomaSeg.axis", "GliomaSeg.drawing"


class Placing:
    def __init__(self, desk: Desk, onChange: Callable[[], None]) -> None:
        self.desk, self.onChange = desk, onChange
        self.volume: Node = None
        self.observed: list[tuple[Node, int]] = []
        self.dragging = False
        self.marks: dict[tuple[str, str], Any] = {}

    def nodes(self, kind: str) -> list[Node]:
        role = f"GliomaSeg.{kind}"
        count = self.volume.GetNumberOfNodeReferences(role) if self.volume else 0
        return [node for n in range(count) if (node := self.volume.GetNthNodeReference(role, n))]

    def given(self) -> dict[str, list[Node]]:
        return {kind: placed for kind in CLASSES if (placed := list(filter(isPlaced, self.nodes(kind))))}

    def follow(self, volume: Node) -> None:
        """Watch this volume's prompts, and hide the last one's."""
        self.showOnly(())
        self.close()
        self.volume = volume
        for kind in CLASSES:
            for node in self.nodes(kind):
                self._watch(node)

    def showOnly(self, kinds: tuple[str, ...]) -> None:
        for kind in CLASSES:
            for node in self.nodes(kind):
                node.SetDisplayVisibility(kind in kinds)

    def close(self) -> None:
        for node, tag in self.observed:
            node.RemoveObserver(tag)
        self.observed = []

    def adopt(self, node: Node, kind: str | None = None) -> None:
        """Use an existing markup as a prompt."""
        kind = kind or next((kind for kind, name in CLASSES.items() if node.IsA(name)), None)
        if not (kind and self.volume):
            raise GliomaSegError("That cannot be a prompt; choose a scan, then a point list, an ROI or a closed curve.")
        if not any(node in self.nodes(each) for each in CLASSES):
            self.volume.AddNodeReferenceID(f"GliomaSeg.{kind}", node.GetID())
            self._watch(node)
            self.onChange()

    def place(self, kind: str) -> None:
        """Start placing in the views: more points in the scan's list, or a new box or outline."""
        if not self.volume:
            raise GliomaSegError("No scan is chosen; load an MR volume and choose it.")
        isPoints = kind in ("seeds", "exclude")
        node = next(
            (
                each
                for each in self.nodes(kind)
                if each.GetAttribute(OURS) and (isPoints or not each.GetNumberOfControlPoints())
            ),
            None,
        )
        if not node:
            node = addMarkup(CLASSES[kind], *LOOKS[kind])
            node.SetAttribute(OURS, kind)
            self.adopt(node, kind)
        if kind == "boxes":
            node.SetAttribute(DRAWING, "yes")
        slicer.modules.markups.logic().SetActiveList(node)
        interaction = slicer.app.applicationLogic().GetInteractionNode()  # StartPlaceMode would switch to points
        interaction.SetPlaceModePersistence(isPoints)
        interaction.SetCurrentInteractionMode(interaction.Place)

    def clear(self) -> None:
        """Remove the prompts placed here, and let go of the user's own markups."""
        self.close()
        for kind in CLASSES:
            nodes = self.nodes(kind)
            if nodes:
                self.volume.RemoveNodeReferenceIDs(f"GliomaSeg.{kind}")
            for node in nodes:
                if node.GetAttribute(OURS):
                    slicer.mrmlScene.RemoveNode(node)

    def points(self) -> dict[Node, list[Any]]:
        return {node: placedPoints(node) for kind in ("seeds", "exclude") for node in self.nodes(kind)}

    def restore(self, points: dict[Node, list[Any]]) -> None:
        for node in self.points():
            if node.GetAttribute(OURS):
                with slicer.util.NodeModify(node):
                    node.RemoveAllControlPoints()
                    for point in points.get(node, []):
                        node.AddControlPointWorld(point)

    def markSlice(self, end: str) -> None:
        """Make the slice now shown the "first" or "last" of the newest box."""
        if not (boxes := self.given().get("boxes")):
            raise GliomaSegError("There is no box yet; draw a rectangle on one slice first.")
        roi = boxes[-1]
        box, axis = boxOf(roi, None), int(roi.GetAttribute(AXIS) or 2)
        views = [
            matrixOf(lambda matrix, view=view: matrix.DeepCopy(view.GetSliceToRAS()))
            for view in slicer.util.getNodesByClass("vtkMRMLSliceNode")
        ]
        view = max(views, key=lambda toRas: round(abs(toRas[:3, 2] @ box.axes[axis]), 3))
        here = box.centre_ras + box.axes[axis] * ((view[:3, 3] - box.centre_ras) @ view[:3, 2]) / (
            box.axes[axis] @ view[:3, 2]
        )
        self.marks[roi.GetID(), end] = here
        faces = box.centre_ras + np.outer([-0.5, 0.5], box.axes[axis] * box.size_mm[axis])
        other = self.marks.get(
            (roi.GetID(), "last" if end == "first" else "first"), faces[np.linalg.norm(faces - here, axis=1).argmax()]
        )
        self.desk.logic.spanBox(roi, self.volume, axis, here, other)

    def _watch(self, node: Node) -> None:
        changes = (
            node.PointModifiedEvent,
            node.PointPositionDefinedEvent,
            node.PointRemovedEvent,
            vtk.vtkCommand.ModifiedEvent,
        )
        handlers: list[tuple[int, Any]] = [(event, self._changed) for event in changes]
        handlers += [(node.PointStartInteractionEvent, self._grabbed), (node.PointEndInteractionEvent, self._released)]
        self.observed += [(node, node.AddObserver(event, handler)) for event, handler in handlers]

    def _grabbed(self, *_event: Any) -> None:
        self.dragging = True

    def _released(self, *_event: Any) -> None:
        self.dragging = False
        self.onChange()

    def _changed(self, node: Node, *_event: Any) -> None:
        if node.GetAttribute(DRAWING) and node.GetNumberOfControlPoints() == 2:
            # Slicer forgets the two corners once the box is drawn, and with them the slice that it was drawn on.
            diagonal = np.subtract(*(tuple(node.GetNthControlPointPositionWorld(n)) for n in (0, 1)))
            toWorld = matrixOf(lambda matrix: matrix.DeepCopy(node.GetObjectToWorldMatrix()))
            if diagonal.any():
                node.SetAttribute(AXIS, str(np.abs(diagonal @ toWorld[:3, :3]).argmin()))
        self.onChange()

    def finishBoxes(self) -> None:
        """Give each newly drawn box the tumour's depth."""
        for roi in self.given().get("boxes", []):
            if roi.GetAttribute(DRAWING):
                roi.RemoveAttribute(DRAWING)
                self.desk.logic.fitBoxDepth(roi, self.volume, int(roi.GetAttribute(AXIS) or 2))

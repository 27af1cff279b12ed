"""The panel's section for stepping through a finished batch."""

from dataclasses import replace
from typing import Any

import ctk
import slicer

from GliomaSegLib.errors import GliomaSegError
from GliomaSegUI import install
from GliomaSegUI.desk import Desk
from GliomaSegUI.segments import SOURCE, fill, isBlank, newSegmentation, nodeOf, resultOf
from GliomaSegUI.spaces import Node
from GliomaSegUI.volumes import addVolume
from GliomaSegUI.widgets import SegmentPicker, Widget, label, row, section


class Reviewing:
    """A case's nodes are removed on leaving it, so any correction is saved first."""

    def __init__(self, desk: Desk, layout: Widget, subject: SegmentPicker, onShown: Any) -> None:
        self.desk, self.subject, self.onShown = desk, subject, onShown
        self.review: Any = None
        self.shown: Any = None
        self.position = 0
        self.volume: Node = None
        self.node: Node = None
        self.latestResult: Node = None
        self.folder, self.caption = ctk.ctkPathLineEdit(), label()
        self.folder.filters = ctk.ctkPathLineEdit.Dirs
        form = section(layout, "Review a batch")
        form.addRow(
            "Output folder:",
            row(self.folder, desk.button("Open", "Start at the most doubtful case not yet reviewed.", self._open)),
        )
        form.addRow(self.caption)
        form.addRow(
            row(
                desk.button("Previous", "Any correction is saved.", lambda: self._step(-1)),
                desk.button("Accept", "Accept the chosen segmentation, with any corrections, and go on.", self._accept),
                desk.button("Next", "Any correction is saved.", lambda: self._step(1)),
            )
        )

    def noteResult(self, node: Node) -> None:
        """Remember the case's latest result, so that choosing another scan or segmentation does not lose it."""
        if self._isResultOfCase(node):
            self.latestResult = node

    def _isResultOfCase(self, node: Node) -> bool:
        return bool(node and node.GetScene() and node.GetNodeReference(SOURCE) is self.volume and not isBlank(node))

    def _open(self) -> None:
        install.ensureLibraries(["nibabel"])
        from GliomaSegLib.cohort.review import Review

        review = Review(self.folder.currentPath)
        self._save(accept=False)
        self.review = review
        self._load(review.first_open())

    def _accept(self) -> None:
        self._save(accept=True)
        self._step(1)

    def _step(self, by: int) -> None:
        if not self.review:
            raise GliomaSegError("No batch is open; choose its output folder and press Open.")
        self._save(accept=False)
        self._load((self.position + by) % len(self.review.rows))

    def _save(self, accept: bool) -> None:
        """Record the case's mask if it has changed. An empty mask is a correction too."""
        if not (self.node and self.node.GetScene() and self.volume.GetScene()):
            return
        candidates = self.subject.choice and nodeOf(self.subject.choice), self.latestResult
        currentNode = next(filter(self._isResultOfCase, candidates), self.node)
        result = replace(resultOf(currentNode, self.volume.GetParentTransformNode()), grid=self.shown.grid)
        self.review.record(self.position, result if result.digest != self.shown.digest else None, accept)
        self.shown = result

    def _load(self, position: int) -> None:
        review = self.review
        for node in self.node, self.volume:
            if node and node.GetScene():
                slicer.mrmlScene.RemoveNode(node)
        self.position, self.node, self.caption.text = position, None, review.caption(position)
        self.desk.logic.run(lambda _: review.load(position), lambda loaded: self._show(review, position, *loaded))

    def _show(self, review: Any, position: int, scan: Any, result: Any) -> None:
        if (review, position) != (self.review, self.position) or self.node:
            return
        name = review.rows[position].case
        self.volume, self.shown = addVolume(scan, name), replace(result, grid=scan.grid)
        self.node = fill(newSegmentation(f"{name} outline", self.volume), self.shown)
        self.desk.volumes.setCurrentNode(self.volume)
        self.onShown(self.node)
        if result.mask:
            slicer.modules.markups.logic().JumpSlicesToLocation(
                *result.mask.lesions()[0].grid.corners_ras().mean(0).tolist(), False
            )

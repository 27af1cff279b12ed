"""The part of the logic that makes segments."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.geometry import Array
from GliomaSegLib.method import Progress
from GliomaSegLib.methods import method_named
from GliomaSegLib.pipeline import segment, warm_up
from GliomaSegLib.result import Result
from GliomaSegLib.sequences import sequence_named
from GliomaSegLib.terminology import GREEN
from GliomaSegUI import install
from GliomaSegUI.markups import CLASSES, addMarkup, boxOf, promptsOf, setBox
from GliomaSegUI.runners import Finish, Work, runNow
from GliomaSegUI.segments import Choice, fill, keep, newSegmentation, nodeOf, publish, replaceable, resultOf, setTags
from GliomaSegUI.spaces import Node, movePoints
from GliomaSegUI.volumes import SEQUENCE, addVolume, checkScanNode, getScanOfAnySequence, scanOf

UNDO_DEPTH = 100


class Segmenting:
    """By default a call returns when it is done. The panel passes a runner that works in the background instead."""

    def __init__(self, runner: Callable[[Work, Finish], Any] = runNow) -> None:
        self.run = runner
        self.flags: tuple[str, ...] = ()
        self.history: list[tuple[Node, str, Result]] = []

    def segment(
        self,
        volume: Node,
        method: str = "guided",
        sequence: str | None = None,
        *,
        settings: Mapping[str, object] | None = None,
        model: str | Path | None = None,
        gpu: bool = False,
        others: Sequence[Node] = (),
        **prompts: Any,
    ) -> Node:
        """Outline the tumour and return the segmentation node. For `prompts`, see `promptsOf`."""
        chosen, scan = method_named(method), scanOf(volume, sequence)
        given = promptsOf(volume, scan, **prompts)
        if missing := chosen.missing(given.given()):
            raise GliomaSegError(missing)
        if others:
            if any(other.GetParentTransformNode() is not volume.GetParentTransformNode() for other in others):
                raise GliomaSegError("The scans are under different transforms; harden them in the Data module first.")
            scan = replace(scan, others=tuple(map(scanOf, others)))
        install.ensureLibraries(chosen.libraries)
        volume.SetAttribute(SEQUENCE, scan.sequence)
        for source in filter(None, (prompts.get("mask"), prompts.get("labelled"))):
            keep(nodeOf(source))

        def work(progress: Progress) -> Result:
            return segment(scan, chosen.name, given, settings=settings, model=model, gpu=gpu, progress=progress)

        return self.run(work, lambda result: self.show(result, volume, chosen.name))

    def setSequence(self, volume: Node, sequence: str) -> None:
        """Record the volume's sequence, which is saved with the scene."""
        checkScanNode(volume)
        volume.SetAttribute(SEQUENCE, sequence_named(sequence))

    def show(self, result: Result, volume: Node, kind: str) -> Node:
        if not volume.GetScene():
            raise GliomaSegError("The scan was removed while it was being worked on; load it again.")
        node, before = publish(result, volume, kind)
        self.history = [*self.history[1 - UNDO_DEPTH :], (volume, kind, before)]
        self.reportFlags(result.flags)
        return node

    def reportFlags(self, flags: Iterable[str]) -> None:
        """Keep the flags of the job that has just finished in `flags`. In the console, also log them."""
        self.flags = tuple(dict.fromkeys(flags))
        if self.run is runNow:
            for flag in self.flags:
                logging.getLogger("GliomaSeg").warning(flag)

    def ignoreSource(self, segmentation: Choice) -> None:
        """Remove the record of the scan that a node's segments were made on, so that they can be used with any scan."""
        node = nodeOf(segmentation)
        result = resultOf(node).without_source()
        for index, part in enumerate(result.segments):
            setTags(node.GetSegmentation().GetNthSegment(index), part, result)

    def undo(self) -> None:
        """Take back the last run."""
        if not self.history:
            raise GliomaSegError("There is no run to undo; press Apply first.")
        volume, kind, before = self.history.pop()
        if not (volume.GetScene() and replaceable(volume, kind)):
            raise GliomaSegError(
                "That result has since been edited, kept or removed, so it is left alone; use the Segment Editor."
            )
        publish(before, volume, kind)

    def prepare(self, volume: Node, method: str = "guided", gpu: bool = False) -> None:
        """Do now what would otherwise delay the first click. Nothing is installed for it."""
        scan = getScanOfAnySequence(volume)

        def work(_progress: Progress) -> object:
            warm_up(scan, method, gpu)
            return scan.identity  # cached for the first result

        if not install.absent(method_named(method).libraries):
            self.run(work, lambda _: None)

    def fitBoxDepth(self, roi: Node, volume: Node, axis: int) -> None:
        """Make an ROI as deep, along one of its axes, as the tumour in its middle slice."""
        from GliomaSegLib.voi import fit_depth

        space = volume.GetParentTransformNode()
        setBox(roi, fit_depth(getScanOfAnySequence(volume).head, boxOf(roi, space), axis), space)

    def spanBox(self, roi: Node, volume: Node, axis: int, firstRas: Array, lastRas: Array) -> None:
        """Make an ROI reach from the slice through one world point to the slice through another."""
        space, grid = volume.GetParentTransformNode(), getScanOfAnySequence(volume).grid
        box, (first, last) = boxOf(roi, space), movePoints([firstRas, lastRas], None, space)
        setBox(
            roi, box.spanning(axis, first, last, float(np.abs(grid.axes @ box.axes[axis]) @ grid.spacing_mm) / 2), space
        )

    def loadSample(self, sequence: str = "flair") -> dict[str, Node]:
        """A made-up head: its `volume` and `truth`, and the prompts `seeds`, `boxes` and `labelled`."""
        from GliomaSegLib.phantom import phantom
        from GliomaSegLib.result import Segment

        made = phantom(sequence)
        volume, prompts = addVolume(made.scan, f"Sample {sequence}"), made.prompts
        nodes = {"volume": volume, "seeds": addMarkup(CLASSES["seeds"], "Tumour", GREEN, prompts.seeds)}
        nodes["boxes"] = addMarkup(CLASSES["boxes"], "Box", GREEN)
        setBox(nodes["boxes"], prompts.boxes[0], None)
        assert prompts.labelled
        for name, mask in ("truth", made.truth), ("labelled", prompts.labelled):
            nodes[name] = fill(
                newSegmentation(f"Sample {name}", volume), Result((Segment("Tumour", mask, GREEN),), made.scan.grid)
            )
            nodes[name].GetDisplayNode().SetVisibility(False)
        return nodes

    def showIn3D(self, segmentation: Choice) -> None:
        node = nodeOf(segmentation)
        node.CreateClosedSurfaceRepresentation()
        node.GetDisplayNode().SetVisibility(True)
        node.GetDisplayNode().SetVisibility3D(True)

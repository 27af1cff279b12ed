"""The panel's main section: scan, method, prompt, Apply, result."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import qt
import slicer
import slicer.util

from GliomaSegLib.methods import NAMES, method_named
from GliomaSegLib.pipeline import flag_unused_inputs
from GliomaSegLib.result import Result
from GliomaSegLib.sequences import TITLES
from GliomaSegLib.terminology import GREEN
from GliomaSegUI.desk import Desk
from GliomaSegUI.options import Options, parameters
from GliomaSegUI.placing import OURS, Placing
from GliomaSegUI.segments import KIND, SOURCE, isBlank, keep, newSegmentation, nodeOf, resultOf, resultsOf
from GliomaSegUI.spaces import Node, matrixOf, volumeGrid
from GliomaSegUI.volumes import SEQUENCE, UNKNOWN_SEQUENCE, checkScanNode, sequenceOf
from GliomaSegUI.widgets import SegmentPicker, Widget, choices, label, nodeBox, row, section, showRow

PLACE = {
    "seeds": ("Tumour point", "Click inside the tumour, in any view."),
    "exclude": ("Not tumour", "Click what was outlined wrongly."),
    "boxes": ("Box", "Click two corners on a slice. The depth is fitted to the tumour."),
    "outlines": ("Outline", "Click round the tumour on its largest slice, then right-click."),
}
SEQUENCES = list(TITLES)


class State(NamedTuple):
    """Equal states give equal results."""

    points: list[Any]
    boxes: list[Any]
    choices: tuple[Any, ...]


class Outlining:
    def __init__(self, desk: Desk, layout: Widget, onResult: Callable[[Node], None]) -> None:
        self.desk, self.onResult = desk, onResult
        self.placing = Placing(desk, self.promptsChanged)
        self.result: Node = None
        self.applied: Any = None
        self.pointsBefore: list[dict[Node, list[Any]]] = []
        self.pointsNow: dict[Node, list[Any]] = {}
        self.midDrag = False
        # Markups fire many events for one change, so the reaction waits for the event loop.
        self.timer = qt.QTimer()
        self.timer.setSingleShot(True)
        self.timer.connect("timeout()", lambda: desk.do(self._react))
        desk.onIdle = self.promptsChanged
        self._build(section(layout, "Outline", collapsed=False))
        self.options = Options(desk, section(layout, "Settings"), self.promptsChanged)
        desk.volumes.connect("currentNodeChanged(vtkMRMLNode*)", lambda _: desk.do(self._volumeChanged))
        self.sequence.connect("activated(int)", lambda _: desk.do(self._sequenceChanged))
        self.methods.connect("currentIndexChanged(int)", lambda _: desk.do(self._methodChanged))
        self.existing.connect("currentNodeChanged(vtkMRMLNode*)", lambda node: desk.do(lambda: self._adopt(node)))

    def _build(self, form: Widget) -> None:
        desk, self.form = self.desk, form
        self.sequence = choices(list(TITLES.values()))
        self.methods, self.summary = choices([method_named(name).title for name in NAMES]), label()
        self.place = {kind: desk.button(*texts, partial(self.placing.place, kind)) for kind, texts in PLACE.items()}
        ends = [
            desk.button(
                f"{end.title()} slice here", "End the box on the slice now shown.", partial(self.placing.markSlice, end)
            )
            for end in ("first", "last")
        ]
        self.placeRow, self.endsRow, self.existing = (
            row(*self.place.values()),
            row(*ends),
            nodeBox("vtkMRMLMarkupsNode"),
        )
        self.pickers = {"labelled": SegmentPicker(self.promptsChanged), "mask": SegmentPicker(self.promptsChanged)}
        self.labelledRow = row(
            self.pickers["labelled"].widget, desk.button("Paint", "Paint one slice in the Segment Editor.", self._paint)
        )
        self.applyButton = desk.button("Apply", "Outline the tumour.", self.apply)
        self.missing, self.outcome = label(), label()
        form.addRow(
            "Scan:", row(desk.volumes, desk.button("Sample", "Load a made-up head with prompts.", self._sample))
        )
        form.addRow("Sequence:", self.sequence)
        form.addRow("Method:", self.methods)
        form.addRow(self.summary)
        form.addRow("Place:", self.placeRow)
        form.addRow("Box depth:", self.endsRow)
        form.addRow("Or use:", self.existing)
        form.addRow("Labelled slice:", self.labelledRow)
        form.addRow("Refine:", self.pickers["mask"].widget)
        form.addRow(self.missing)
        form.addRow(self.applyButton)
        form.addRow(self.outcome)
        form.addRow(
            row(
                desk.button("Undo", "Take back the last run, and the points placed for it.", self.undo),
                desk.button("Keep, start anew", "Keep this result and clear the prompts.", self._startAnew),
                desk.button("Show 3D", "Show the result in the 3D view.", self._show3D),
                desk.button(
                    "Edit", "Correct the result in the Segment Editor.", lambda: self._edit(nodeOf(self.result))
                ),
            )
        )

    @property
    def method(self) -> Any:
        return method_named(NAMES[self.methods.currentIndex])

    def restore(self) -> None:
        """Show what the scene has stored."""
        stored = parameters()
        name, volume = stored.GetParameter("method"), stored.GetNodeReference("volume")
        self.placing.follow(None)
        self.methods.currentIndex = NAMES.index(name) if name in NAMES else 0
        self.desk.volumes.setCurrentNode(volume)
        self._volumeChanged()

    def prompts(self) -> dict[str, Any]:
        """Every prompt given for this scan, as keywords for the logic."""
        return self.placing.given() | {kind: picker.choice for kind, picker in self.pickers.items() if picker.choice}

    def promptsChanged(self) -> None:
        self.timer.start(0)

    def apply(self) -> None:
        self.placing.finishBoxes()
        self.applied, points, dragging = self._state(), self.placing.points(), self.placing.dragging
        prompts = {kind: given for kind, given in self.prompts().items() if kind in self.method.prompts}
        self.desk.say("")
        run = partial(self.desk.logic.segment, self.desk.volume, self.method.name, **self.options.values(), **prompts)
        self.desk.do(run, lambda node: self._applied(node, points, dragging))

    def undo(self) -> None:
        self.desk.background.cancel()
        history = self.desk.logic.history
        ours = bool(history and self.pointsBefore) and history[-1][:2] == (self.desk.volume, self.method.name)
        before = self.pointsBefore.pop() if ours else None
        self.desk.logic.undo()
        if before is not None and self.method.live:
            self.pointsNow = before
            self.placing.restore(before)
        self.applied = self._state()
        refined = self.pickers["mask"].choice
        if refined and self.result and isBlank(self.result):  # every click on the mask has been undone
            self.showResult(nodeOf(refined))
        self._describe()

    def close(self) -> None:
        self.timer.stop()
        self.placing.close()
        for picker in self.pickers.values():
            picker.close()

    def _applied(self, node: Node, points: dict[Node, list[Any]], dragging: bool) -> None:
        if node.GetNodeReference(SOURCE) is not self.desk.volume:  # another scan was chosen meanwhile
            return
        if self.midDrag and self.pointsBefore:  # a whole drag is one step to undo
            self.desk.logic.history.pop()
        else:
            self.pointsBefore.append(self.pointsNow)
        self.pointsNow, self.midDrag = points, dragging
        self.showResult(node)

    def showResult(self, node: Node) -> None:
        if node.GetNodeReference(SOURCE) is not self.desk.volume:
            return
        self.result = node
        for other in resultsOf(self.desk.volume):
            if other.GetAttribute(KIND) not in (None, node.GetAttribute(KIND)):
                other.GetDisplayNode().SetVisibility(False)
        node.GetDisplayNode().SetVisibility(True)
        self._describe()
        self.onResult(node)

    def correct(self, node: Node) -> None:
        """Show a segmentation as the result, for clicks to refine."""
        self.pickers["mask"].choose(node)
        self.showResult(node)

    def _describe(self) -> None:
        result = resultOf(self.result) if self.result and self.result.GetScene() else None
        if result is None:
            self.outcome.text = ""
            return
        lines = [f"{segment.name}: {segment.mask.volume_ml:.2f} ml" for segment in result.segments]
        # The panel keeps the other methods' prompts, hidden. They are no fault of the result, so this flag is not stored.
        isOfMethod = self.result.GetAttribute(KIND) == self.method.name
        unusedKinds = sorted(self.prompts().keys() - set(self.method.prompts)) if isOfMethod else []
        self.outcome.text = "\n".join([*lines, *result.flags, *flag_unused_inputs(self.method.name, unusedKinds, [])])

    def _state(self) -> State:
        boxes = [
            (roi.GetSize(), matrixOf(lambda m, roi=roi: m.DeepCopy(roi.GetObjectToWorldMatrix())).tolist())
            for roi in self.placing.given().get("boxes", [])
        ]
        points = [(node, placed) for node, placed in self.placing.points().items() if placed]
        chosen = self.desk.volume, self.sequence.currentIndex, self.pickers["mask"].choice, self.options.values()
        return State(points, boxes, chosen)

    def _getMissingInput(self) -> str | None:
        if not self.desk.volume:
            return "Choose a scan, or press Sample."
        if not sequenceOf(self.desk.volume):
            return f"{UNKNOWN_SEQUENCE.format(self.desk.volume.GetName())}."
        return self.method.missing(self.prompts())

    def _showSequence(self) -> None:
        sequence = sequenceOf(self.desk.volume) if self.desk.volume else None
        self.sequence.currentIndex = SEQUENCES.index(sequence) if sequence in SEQUENCES else -1

    def _react(self) -> None:
        volume, method = self.desk.volume, self.method
        self.placing.finishBoxes()
        self._showSequence()  # the volume may have been renamed
        missing = self._getMissingInput()
        self.missing.text, self.missing.visible = missing or "", bool(missing)
        self.applyButton.enabled = not missing
        self.midDrag = self.midDrag and (
            self.placing.dragging or self.desk.background.busy or self._state() != self.applied
        )
        if (
            not (volume and sequenceOf(volume) and method.live and self.options.live.checked)
            or self.desk.background.busy
            or self._state() == self.applied
        ):
            return
        placed = self.placing.given()
        if not missing and placed.keys() & set(method.prompts):
            self.apply()
            return
        # A mask alone is redrawn only by Apply. Without the last prompt, the result is that mask or nothing.
        wasPrompted, self.applied = any(self.pointsNow.values()) or self.applied.boxes, self._state()
        if wasPrompted:
            source, grid = self.pickers["mask"].choice, volumeGrid(volume)
            result = Result(resultOf(source, volume.GetParentTransformNode()).segments if source else (), grid)
            self._applied(self.desk.logic.show(result, volume, method.name), self.placing.points(), False)

    def _volumeChanged(self) -> None:
        volume = self.desk.volume
        if volume is not self.placing.volume:
            self.placing.follow(volume)
            for picker in self.pickers.values():
                picker.choose(None)
            self.result = None
            self._describe()
        if slicer.mrmlScene.IsBatchProcessing():
            return
        parameters().SetNodeReferenceID("volume", volume and volume.GetID())
        self._showSequence()
        if volume:
            slicer.util.setSliceViewerLayers(background=volume, fit=True)
        self._methodChanged()

    def _sequenceChanged(self) -> None:
        if self.desk.volume:
            self.desk.volume.SetAttribute(SEQUENCE, SEQUENCES[self.sequence.currentIndex])
            self.promptsChanged()

    def _methodChanged(self) -> None:
        method = self.method
        parameters().SetParameter("method", method.name)
        self.options.load(method)
        self.summary.text = method.summary
        for kind, button in self.place.items():
            button.visible = kind in method.prompts
        placeable = not set(PLACE).isdisjoint(method.prompts)
        showRow(self.form, self.placeRow, placeable)
        showRow(self.form, self.existing, placeable)
        for kind, field in (
            ("boxes", self.endsRow),
            ("labelled", self.labelledRow),
            ("mask", self.pickers["mask"].widget),
        ):
            showRow(self.form, field, kind in method.prompts)
        self.placing.showOnly(method.prompts)
        self.pointsBefore, self.pointsNow, self.applied = [], self.placing.points(), self._state()
        self.desk.say("")
        self.promptsChanged()
        if self.desk.volume:
            self.desk.logic.prepare(self.desk.volume, method.name, self.options.gpu.checked)

    def _adopt(self, node: Node) -> None:
        if node:
            self.existing.setCurrentNode(None)
            self.placing.adopt(node)

    def _sample(self) -> None:
        sample = self.desk.logic.loadSample()
        self.desk.volumes.setCurrentNode(sample["volume"])
        for kind in "seeds", "boxes":
            sample[kind].SetAttribute(OURS, kind)
            self.placing.adopt(sample[kind], kind)
        self.placing.showOnly(self.method.prompts)
        self.pickers["labelled"].choose(sample["labelled"])
        slicer.modules.markups.logic().JumpSlicesToLocation(*sample["boxes"].GetCenter(), False)

    def _startAnew(self) -> None:
        if self.result:
            keep(self.result)
        self.placing.clear()
        self.pickers["mask"].choose(None)
        self._methodChanged()

    def _show3D(self) -> None:
        self.desk.logic.showIn3D(self.result)
        slicer.util.resetThreeDViews()

    def _paint(self) -> None:
        checkScanNode(self.desk.volume)
        if not self.pickers["labelled"].choice:
            node = newSegmentation("Labelled slice", self.desk.volume)
            node.GetSegmentation().AddEmptySegment("", "Tumour", GREEN)
            self.pickers["labelled"].choose(node)
        self._edit(nodeOf(self.pickers["labelled"].choice))

    def _edit(self, node: Node) -> None:
        slicer.util.selectModule("SegmentEditor")
        editor = slicer.util.getModuleWidget("SegmentEditor").editor
        editor.setSegmentationNode(node)
        editor.setSourceVolumeNode(self.desk.volume)

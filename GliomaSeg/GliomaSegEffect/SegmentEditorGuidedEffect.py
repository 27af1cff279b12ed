"""The `guided` method as a Segment Editor effect. Slicer replaces the module named like this folder, so it stands alone."""

from pathlib import Path
from typing import Any

import qt
import slicer
import vtk
from SegmentEditorEffects import AbstractScriptedSegmentEditorEffect


class SegmentEditorGuidedEffect(AbstractScriptedSegmentEditorEffect):
    def __init__(self, scriptedEffect: Any) -> None:
        scriptedEffect.name = "GliomaSeg"
        scriptedEffect.title = "GliomaSeg"
        scriptedEffect.perSegment = True
        self.clicks: Any = None
        super().__init__(scriptedEffect)

    def clone(self) -> Any:
        import qSlicerSegmentationsEditorEffectsPythonQt as effects

        twin = effects.qSlicerSegmentEditorScriptedEffect(None)
        twin.setPythonSource(Path(__file__).as_posix())
        return twin

    def icon(self) -> Any:
        from GliomaSeg import ROOT

        return qt.QIcon(str(ROOT / "Resources" / "Icons" / "GliomaSeg.png"))

    def helpText(self) -> str:
        return (
            "<html>Click a brain tumour to outline it<br>. Click what was missed; Ctrl+click what is not tumour.</html>"
        )

    def setupOptionsFrame(self) -> None:
        self.sequence, self.meaning, self.status = qt.QComboBox(), qt.QComboBox(), qt.QLabel()
        self.sequence.addItems(["FLAIR", "Contrast T1"])
        self.meaning.addItems(["Tumour", "Not tumour"])
        self.status.textFormat = qt.Qt.PlainText
        self.status.wordWrap = True
        self.sequence.connect("activated(int)", self.onSequence)
        self.scriptedEffect.addLabeledOptionsWidget("Sequence:", self.sequence)
        self.scriptedEffect.addLabeledOptionsWidget("A click marks:", self.meaning)
        self.scriptedEffect.addOptionsWidget(self.status)

    def activate(self) -> None:
        from GliomaSegUI.editor import EditorClicks

        self.clicks = EditorClicks(self.scriptedEffect)
        self.sourceVolumeNodeChanged()

    def deactivate(self) -> None:
        self.clicks = None

    def sourceVolumeNodeChanged(self) -> None:
        if self.clicks:
            self.sequence.currentIndex = self.clicks.prepare()

    def onSequence(self, index: int) -> None:
        if self.clicks:
            self.clicks.setSequence(index)

    def processInteractionEvents(self, interactor: Any, eventId: int, viewWidget: Any) -> bool:
        pressed = eventId == vtk.vtkCommand.LeftButtonPressEvent and viewWidget.className() == "qMRMLSliceWidget"
        if not (pressed and self.clicks) or interactor.GetShiftKey() or interactor.GetAltKey():
            return False
        effect = self.scriptedEffect
        if effect.confirmCurrentSegmentVisible() in (effect.NotConfirmed, effect.ConfirmedWithDialog):
            return True
        isTumour = (self.meaning.currentIndex == 0) != bool(interactor.GetControlKey())
        with slicer.util.WaitCursor():
            self.status.text = self.clicks.click(self.xyToRas(interactor.GetEventPosition(), viewWidget), isTumour)
        return True

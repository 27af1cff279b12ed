"""The panel: its sections, and the scene's events."""

from typing import Any

import slicer
import slicer.util

from GliomaSegUI.assessing import Assessing
from GliomaSegUI.desk import Desk
from GliomaSegUI.outlining import Outlining
from GliomaSegUI.reviewing import Reviewing
from GliomaSegUI.teaching import Teaching
from GliomaSegUI.volumes import forgetScans
from GliomaSegUI.widgets import Widget


class Panel:
    def __init__(self, layout: Widget) -> None:
        self.desk = desk = Desk()
        self.outlining = outlining = Outlining(desk, layout, self._onResult)
        layout.addWidget(desk.progress)
        layout.addWidget(desk.status)
        self.assessing = Assessing(desk, layout, outlining.prompts, outlining.showResult)
        self.teaching = Teaching(desk, layout, lambda: outlining.options.load(outlining.method))
        self.reviewing = Reviewing(desk, layout, self.assessing.subject, outlining.correct)
        layout.addStretch(1)
        scene = slicer.mrmlScene
        handlers = {
            scene.StartCloseEvent: self._closing,
            scene.EndCloseEvent: self._restore,
            scene.EndImportEvent: self._restore,
            scene.NodeRemovedEvent: lambda *_: outlining.promptsChanged(),
        }
        self.tags = [scene.AddObserver(*item) for item in handlers.items()]
        self._restore()

    def enter(self) -> None:
        """Start with the newest scan if none is chosen."""
        scans = [
            node
            for node in slicer.util.getNodesByClass("vtkMRMLScalarVolumeNode")
            if not node.IsA("vtkMRMLLabelMapVolumeNode")
        ]
        if scans and not self.desk.volume:
            self.desk.volumes.setCurrentNode(scans[-1])
        self.outlining.promptsChanged()

    def close(self) -> None:
        self._closing()
        for tag in self.tags:
            slicer.mrmlScene.RemoveObserver(tag)
        for part in self.outlining, self.assessing, self.teaching.truth:
            part.close()

    def _onResult(self, node: Any) -> None:
        self.assessing.subject.choose(node)
        self.reviewing.noteResult(node)

    def _closing(self, *_event: Any) -> None:
        self.desk.background.cancel()
        self.desk.logic.history.clear()
        self.teaching.clear()
        forgetScans()

    def _restore(self, *_event: Any) -> None:
        self.desk.do(self.outlining.restore)
        self.assessing.restore()

"""What the panel's sections share: the logic, the chosen scan, and the line that says what is happening."""

from collections.abc import Callable
from typing import Any

import qt

from GliomaSegUI.logic import GliomaSegLogic
from GliomaSegUI.runners import Background, Finish, Work, attempt
from GliomaSegUI.spaces import Node
from GliomaSegUI.widgets import Widget, label, nodeBox, row


class Desk:
    def __init__(self) -> None:
        self.background = Background(self._onProgress, self._onEnd)
        self.logic = GliomaSegLogic(self._submit)
        self.volumes = nodeBox("vtkMRMLScalarVolumeNode")
        self.status, self.bar = label(), qt.QProgressBar()
        self.cancelButton = qt.QPushButton("Cancel")
        self.cancelButton.connect("clicked()", self.background.cancel)
        self.progress = row(self.bar, self.cancelButton)
        self.progress.visible = False
        self.onIdle: Callable[[], None] = lambda: None
        self._then: Callable[[Any], None] | None = None

    @property
    def volume(self) -> Node:
        return self.volumes.currentNode()

    def say(self, text: str) -> None:
        self.status.text = text

    def showFlags(self, *lines: str) -> None:
        """Replace the status with `lines` and the flags of the job that has just finished."""
        self.say("\n".join([*lines, *self.logic.flags]))

    def do(self, action: Callable[[], Any], then: Callable[[Any], None] | None = None) -> None:
        """Run an action and show any failure. If it starts a job of the logic's, `then` gets that job's outcome."""
        self._then = then
        if problem := attempt(action):
            self.say(problem)
        self._then = None

    def button(
        self, text: str, tip: str, action: Callable[[], Any], then: Callable[[Any], None] | None = None
    ) -> Widget:
        widget = qt.QPushButton(text)
        widget.toolTip = tip
        widget.connect("clicked()", lambda: self.do(action, then))
        return widget

    def _submit(self, work: Work, finish: Finish) -> None:
        then = self._then or (lambda _: None)
        self.background(work, lambda outcome: then(finish(outcome)))

    def _onProgress(self, fraction: float, message: str) -> None:
        self.progress.visible = True
        self.bar.value = round(100 * fraction)
        self.bar.toolTip = message

    def _onEnd(self, problem: str | None) -> None:
        self.progress.visible = self.background.busy
        if problem:
            self.say(problem)
        if not self.background.busy:
            self.onIdle()

"""Running a job: its work touches no node and may run on a thread; its finish runs on the main thread."""

import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from threading import Thread
from typing import Any

import qt

from GliomaSegLib.errors import Cancelled, GliomaSegError, explain
from GliomaSegLib.method import Progress, silent

PANEL_REMEDIES = {
    "add --ignore-source": "call logic.ignoreSource in the Python console",
    "(truth_labels, --segment)": "(choose one segment, or rename each after its structure)",
}

type Work = Callable[[Progress], Any]
type Finish = Callable[[Any], Any]

TURN_SECONDS = 0.015


@dataclass(frozen=True)
class Written:
    """The outcome of work that has written its file. A cancellation can no longer undo that, so the job finishes."""

    value: Any


def runNow(work: Work, finish: Finish) -> Any:
    return finish(work(silent))


class Background:
    """One job at a time, on a thread. Slicer's idle event loop starves Python threads, so a timer keeps giving way."""

    def __init__(self, onProgress: Progress, onEnd: Callable[[str | None], None]) -> None:
        self.onProgress, self.onEnd = onProgress, onEnd
        self.thread: Thread | None = None
        self.waiting: deque[tuple[Work, Finish]] = deque()
        self.timer = qt.QTimer()
        self.timer.connect("timeout()", self._giveWay)

    @property
    def busy(self) -> bool:
        return self.thread is not None

    def __call__(self, work: Work, finish: Finish) -> None:
        self.waiting.append((work, finish))
        if not self.busy:
            self._start()

    def cancel(self) -> None:
        """The work stops at its next report; if it finishes first, its outcome is dropped, unless that is `Written`."""
        self.waiting.clear()
        self.cancelled = True

    def _start(self) -> None:
        work, self.finish = self.waiting.popleft()
        self.cancelled, self.latest = False, (0.0, "")
        self.outcome: Any = None
        self.thread = Thread(target=self._work, args=[work], daemon=True)
        self.thread.start()
        self.timer.start(0)

    def _work(self, work: Work) -> None:
        try:
            self.outcome = work(self._report)
        except BaseException as error:
            self.outcome = error

    def _report(self, fraction: float, message: str) -> None:
        if self.cancelled:
            raise Cancelled
        self.latest = fraction, message

    def _giveWay(self) -> None:
        if not self.thread:
            return
        self.thread.join(TURN_SECONDS)
        if self.thread.is_alive():
            self.onProgress(*self.latest)
            return
        self.timer.stop()
        isCancelled = self.cancelled and not isinstance(self.outcome, Written | Cancelled)
        outcome, self.outcome = Cancelled() if isCancelled else self.outcome, None
        problem = describe(outcome) if isinstance(outcome, BaseException) else attempt(lambda: self.finish(outcome))
        self.thread = None
        if self.waiting:
            self._start()
        self.onEnd(problem)


def attempt(action: Callable[[], Any]) -> str | None:
    """What went wrong, in plain words, if anything did."""
    try:
        action()
    except Exception as error:
        return describe(error)
    return None


def describe(error: BaseException) -> str:
    if not isinstance(error, GliomaSegError):
        logging.getLogger("GliomaSeg").error("Unexpected failure", exc_info=error)
    message = explain(error)
    for commandLineRemedy, panelRemedy in PANEL_REMEDIES.items():
        message = message.replace(commandLineRemedy, panelRemedy)
    return message

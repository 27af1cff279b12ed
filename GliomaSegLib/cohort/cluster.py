"""Running one function over many items on a Dask cluster."""

import logging
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any

from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.libraries import require

SCHEDULER_TIMEOUT_SECONDS = 10
NO_WORKER_TIMEOUT_SECONDS = 30  # long enough for Dask to restart a worker that died
POLL_INTERVAL_SECONDS = 1
REMEDY = "then run again, which resumes"


def run_on_dask[T, R](work: Callable[[T], R], items: Sequence[T], address: str) -> Generator[tuple[int, R | None]]:
    """Like `workers.run_locally`. The workers need GliomaSeg, and the files at the same paths.

    Raises:
        GliomaSegError: If the scheduler stops answering, or has no worker for NO_WORKER_TIMEOUT_SECONDS.
    """
    distributed = require("dask.distributed")
    with _silence_client_log(), _connect(distributed, address) as client:
        indices = {future: index for index, future in enumerate(client.map(work, items, pure=False))}
        completed: SimpleQueue[Any] = SimpleQueue()
        for future in indices:
            future.add_done_callback(completed.put)
        while indices:
            future = _wait_for_future(completed, client, address)
            try:
                result = future.result(timeout=NO_WORKER_TIMEOUT_SECONDS)
            except distributed.KilledWorker:
                result = None
            except Exception as error:
                _count_workers(client, address)  # names the cause if it is the scheduler
                reason = " ".join(str(error).split()) or type(error).__name__
                raise GliomaSegError(f"The cluster failed ({reason}); check it, {REMEDY}.") from error
            yield indices.pop(future), result


@contextmanager
def _connect(distributed: Any, address: str) -> Iterator[Any]:
    try:
        client = distributed.Client(address, timeout=SCHEDULER_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, TypeError, ValueError) as error:
        raise GliomaSegError(f"No Dask scheduler answers at {address}; start it, or check the address.") from error
    try:
        yield client
    finally:
        with suppress(OSError):  # a timeout, if the scheduler is gone
            client.close(timeout=SCHEDULER_TIMEOUT_SECONDS)


def _wait_for_future(completed: SimpleQueue[Any], client: Any, address: str) -> Any:
    last_worker_time = time.monotonic()
    while True:
        with suppress(Empty):
            return completed.get(timeout=POLL_INTERVAL_SECONDS)
        if _count_workers(client, address):
            last_worker_time = time.monotonic()
        elif time.monotonic() - last_worker_time > NO_WORKER_TIMEOUT_SECONDS:
            raise GliomaSegError(
                f"The Dask scheduler at {address} has had no worker for {NO_WORKER_TIMEOUT_SECONDS} seconds; "
                f"start some, {REMEDY}."
            )


def _count_workers(client: Any, address: str) -> int:
    message = f"The Dask scheduler at {address} stopped answering; restart it, {REMEDY}."
    if client.status != "running":
        raise GliomaSegError(message)
    try:
        return len(client.sync(client.scheduler.ncores, callback_timeout=NO_WORKER_TIMEOUT_SECONDS))
    except Exception as error:  # the type depends on how far the client has got with closing
        raise GliomaSegError(message) from error


@contextmanager
def _silence_client_log() -> Iterator[None]:
    """Dask logs a lost connection with tracebacks; the error raised here says the same in one sentence."""
    with ExitStack() as stack:
        for logger in map(logging.getLogger, ("distributed", "distributed.client")):  # each has its own level
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL + 1)
        yield

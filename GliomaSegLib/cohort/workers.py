"""Running one function over many items, in this process or on local workers. A worker's death loses one item at most."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool

from GliomaSegLib.allowance import get_cpu_count, get_memory_bytes, get_thread_count
from GliomaSegLib.io.nibabel_import import enable_fast_import

BYTES_PER_WORKER = 2 << 30


def affordable_workers() -> int:
    """Return one worker for each CPU of the allowance, as far as its memory goes."""
    return max(1, min(get_cpu_count(), get_memory_bytes() // BYTES_PER_WORKER))


def run_locally[T, R](work: Callable[[T], R], items: Sequence[T], workers: int) -> Generator[tuple[int, R | None]]:
    """Yield each item's index and result, as they finish; None if the item killed its worker even when run alone."""
    if not workers:
        yield from enumerate(map(work, items))
        return
    pending = deque(range(len(items)))
    while pending:
        interrupted: list[int] = []
        yield from _run_until_pool_failure(work, items, pending, min(workers, len(pending)), interrupted)
        for index in interrupted:
            crashed: list[int] = []
            yield from _run_until_pool_failure(work, items, deque([index]), 1, crashed)
            if crashed:
                yield index, None


def _run_until_pool_failure[T, R](
    work: Callable[[T], R], items: Sequence[T], pending: deque[int], worker_count: int, interrupted: list[int]
) -> Iterator[tuple[int, R]]:
    # Forking spares each worker the imports, but is safe only on Linux and in a process without threads.
    context = multiprocessing.get_context(
        "fork" if sys.platform == "linux" and threading.active_count() == 1 else "spawn"
    )
    thread_count = max(1, min(get_cpu_count() // worker_count, get_thread_count()))
    running: dict[Future[R], int] = {}
    with ProcessPoolExecutor(worker_count, context, _start_worker, (thread_count,)) as pool:
        try:
            while pending or running:
                while pending and len(running) <= worker_count:
                    future = pool.submit(work, items[pending[0]])
                    running[future] = pending.popleft()
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    result = future.result()
                    yield running.pop(future), result
        except BrokenProcessPool:
            interrupted += running.values()


def _start_worker(thread_count: int) -> None:
    os.environ["OMP_NUM_THREADS"] = str(thread_count)
    enable_fast_import()
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()

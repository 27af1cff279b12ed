"""Segmenting a whole list of cases."""

import re
import shutil
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from GliomaSegLib import __version__
from GliomaSegLib.cohort.cases import Case, read_cases
from GliomaSegLib.cohort.cluster import run_on_dask
from GliomaSegLib.cohort.results_table import ResultsTable
from GliomaSegLib.cohort.task import Record, Row, Task
from GliomaSegLib.cohort.unused_inputs import flag_unused_files
from GliomaSegLib.cohort.workers import run_locally
from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.io.atomic import SCRATCH_PREFIX, check_free, check_not_input
from GliomaSegLib.libraries import require
from GliomaSegLib.method import Progress, silent
from GliomaSegLib.methods import method_named
from GliomaSegLib.notices import warn_about_input
from GliomaSegLib.pipeline import model_for
from GliomaSegLib.report.contact_sheet import write_contact_sheet
from GliomaSegLib.report.page import GENERATOR

MAX_NAME_BYTES = 200
LOCK_NAME = ".gliomaseg.lock"
LOCK_TIMEOUT_SECONDS = 1  # for the workers of a killed batch to exit
WORKER_CRASH_MESSAGE = "Its worker died, perhaps for lack of memory; run again with fewer --workers."


def batch(
    cases: str | Path,
    method: str,
    out: str | Path,
    *,
    sequence: str | None = None,
    settings: Mapping[str, object] | None = None,
    model: str | Path | None = None,
    gpu: bool = False,
    workers: int = 0,
    scheduler: str | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> list[Row]:
    """Write `<case>.seg.nrrd` for each case of a list or directory, `results.csv` and `review.html`; return the rows.

    A bad case fails alone. Cases that are already done, from the same inputs, are not done again. Results of another
    method, sequence, model or setting are replaced only with `overwrite`. Unused columns are reported as InputWarning.
    `workers` is a number of processes; with 0 the work stays in this one.
    """
    selected, out = method_named(method), Path(out).absolute()
    model_path = Path(model).absolute() if model else None
    task = Task(selected.name, out, selected.resolve(settings), model_path, gpu, overwrite)
    stored_model = model_for(selected, model)
    for library in () if scheduler else selected.libraries:
        require(library)
    case_list = read_cases(cases, sequence)
    inputs = {path.resolve() for case in case_list for path in case.inputs()} | {Path(cases).resolve()}
    table, page = ResultsTable(out, overwrite), out / "review.html"
    _check_summaries(table, page, inputs, overwrite)
    with _lock_directory(out):
        rows = _validate_output_paths(case_list, task, inputs)
        pending_indices = [index for index in range(len(case_list)) if index not in rows]
        pending = [case_list[index] for index in pending_indices]
        records = [(case, record) for case in pending if (record := task.read_batch_record(case))]
        if not overwrite:
            _check_recipes(records, task)
        warn_about_input(flag_unused_files(case_list, selected, stored_model, selected.prompts))
        table.ensure_baseline([task.make_row(case, record) for case, record in records])
        progress(0, "Starting")
        finished = run_on_dask(task, pending, scheduler) if scheduler else run_locally(task, pending, workers)
        with closing(finished):  # stops the workers before the lock is released
            for index, row in finished:
                rows[pending_indices[index]] = row or task.make_failed_row(pending[index], WORKER_CRASH_MESSAGE)
                progress(len(rows) / len(case_list), pending[index].name)
        ordered = [rows[index] for index in range(len(case_list))]
        other_rows = table.update(ordered)
        title = "Review of several batches" if other_rows else f"Review of a batch with {selected.name}"
        paths = [out, *(path for case in case_list for path in case.inputs())]
        write_contact_sheet(page, title, [*ordered, *other_rows], paths)
        for directory in out, out / "review":
            for leftover in directory.glob(f"{SCRATCH_PREFIX}*"):
                shutil.rmtree(leftover, ignore_errors=True)
    return ordered


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Hold the directory's lock, which the operating system releases if the process is killed."""
    filelock = require("filelock")
    directory.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(directory / LOCK_NAME)
    try:
        lock.acquire(timeout=LOCK_TIMEOUT_SECONDS)
    except filelock.Timeout as error:
        raise GliomaSegError(
            f"Another batch is writing to {directory}; wait for it to end, or choose another output directory."
        ) from error
    try:
        yield
    finally:
        lock.release()


def _check_summaries(table: ResultsTable, page: Path, inputs: set[Path], overwrite: bool) -> None:
    """Refuse a directory that cannot be written, and a file of the user's under the name of a summary."""
    if page.parent.exists() and not page.parent.is_dir():
        raise GliomaSegError(f"{page.parent} is a file; give a directory.")
    for path in table.path, page:
        check_not_input(path, inputs)
    table.read_cells()
    check_free(page, overwrite or (page.is_file() and GENERATOR.encode() in page.read_bytes()[:400]))


def _check_recipes(records: list[tuple[Case, Record]], task: Task) -> None:
    """Refuse to replace results that were made in another way, and report those of another version."""
    for case, record in records:
        conflict = None
        with suppress(GliomaSegError):  # a case without a valid sequence fails alone, and writes nothing
            conflict = task.find_recipe_conflict(case, record)
        if conflict:
            raise GliomaSegError(
                f"{task.output(case)} was made with {conflict}; choose another output directory, "
                "or ask to replace the results (--overwrite)."
            )
    if versions := sorted({record["provenance"]["version"] for _, record in records} - {__version__}):
        warn_about_input(
            [
                f"Results of GliomaSeg {', '.join(versions)} are kept if their inputs are the same; --overwrite redoes them."
            ]
        )


def _validate_output_paths(cases: list[Case], task: Task, inputs: set[Path]) -> dict[int, Row]:
    """Return a failed row, by index, for each case whose output path is invalid, shared or an input."""
    rows, used_names = {}, set()
    for index, case in enumerate(cases):
        key, problem = unicodedata.normalize("NFC", case.name).casefold(), None
        byte_count = len(case.name.encode(errors="replace"))
        if re.search(r'[\x00-\x1f/\\:*?"<>|]|^\.', case.name) or byte_count > MAX_NAME_BYTES:
            problem = "The case's name cannot be a file name; shorten it, or remove slashes, a leading dot and : * ? \" < > |."
        elif key in used_names:
            problem = "An earlier case has the same name, so they would share an output; rename one."
        elif task.output(case).resolve() in inputs:
            problem = f"{task.output(case)} is also an input; write somewhere else."
        used_names.add(key)
        if problem:
            rows[index] = Row.of(case, "failed", message=problem)
    return rows

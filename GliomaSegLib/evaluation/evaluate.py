"""Running methods on labelled cases and scoring them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from time import perf_counter

import numpy as np

from GliomaSegLib.analysis.compare import compare
from GliomaSegLib.analysis.values import Value, as_rows, shown, unshown
from GliomaSegLib.cohort.cases import Case, read_cases
from GliomaSegLib.cohort.unused_inputs import flag_unused_files
from GliomaSegLib.errors import GliomaSegError, explain
from GliomaSegLib.io.atomic import check_free, check_not_input
from GliomaSegLib.io.tables import write_table
from GliomaSegLib.libraries import require
from GliomaSegLib.mask import Mask
from GliomaSegLib.method import Method, Progress, silent
from GliomaSegLib.methods import method_named
from GliomaSegLib.models import Model, read_model
from GliomaSegLib.notices import warn_about_input
from GliomaSegLib.pipeline import model_for, segment, select_sequences
from GliomaSegLib.plausibility import flag_implausible
from GliomaSegLib.prompts import Prompts
from GliomaSegLib.report.pictures import axial, png
from GliomaSegLib.result import Result, Segment
from GliomaSegLib.scan import Scan
from GliomaSegLib.simulate import SIMULATED_KINDS, prompts_for
from GliomaSegLib.terminology import GREEN, RED


@dataclass(frozen=True)
class Score:
    """A method on a case. A run that fails scores as an empty mask, with the cause in `message`."""

    case: str = shown("Case")
    patient: str = shown("Patient")
    method: str = shown("Method")
    prompt: str = shown("Prompt")
    dice: Value = shown("Dice")
    precision: Value = shown("Precision")
    recall: Value = shown("Recall")
    accuracy: float = shown("Accuracy")
    hd95_mm: Value = shown("HD95 (mm)")
    volume_ml: float = shown("Volume (ml)")
    reference_ml: float = shown("Reference (ml)")
    true_positive: int = shown("True positive")
    false_positive: int = shown("False positive")
    false_negative: int = shown("False negative")
    true_negative: int = shown("True negative")
    false_lesions: int = shown("False lesions")
    seconds: float = shown("Seconds")
    message: str = shown("Message")
    flags: str = shown("Flags")
    picture: bytes = unshown(in_json=False)


@dataclass(frozen=True)
class MethodRun:
    """A method with the prompt kinds, settings and model that it is scored with."""

    method: Method
    prompt_kinds: tuple[str, ...]
    settings: Mapping[str, object]
    model: Model | None
    gpu: bool


def evaluate(
    cases: str | Path,
    methods: str | Sequence[str],
    out: str | Path,
    *,
    sequence: str | None = None,
    prompts: Sequence[str] = (),
    settings: Mapping[str, object] | None = None,
    models: Sequence[str | Path] = (),
    gpu: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
) -> list[Score]:
    """Write `cases.csv` and `evaluation.html`, and return the scores.

    Each method gets those of `prompts` that it takes, and its usual one if those are not enough: the list's, or one
    simulated from the truth. A fault in the inputs is refused, as it would otherwise score as a fault of the method.
    """
    from GliomaSegLib.evaluation.summary import write_summary

    runs = _plan_runs([methods] if isinstance(methods, str) else methods, prompts, settings, models, gpu)
    table, page = Path(out, "cases.csv"), Path(out, "evaluation.html")
    for path in table, page:
        check_not_input(path, [Path(cases)])
        check_free(path, overwrite)
    case_list, scores = read_cases(cases, sequence), []
    used_sequences = [_check_case(case, runs) for case in case_list]
    for run in runs:
        warn_about_input(flag_unused_files(case_list, run.method, run.model, run.prompt_kinds))
    for index, case in enumerate(case_list):
        progress(index / len(case_list), case.name)
        with _name_case(case):
            scan = case.scan(used_sequences[index])
            truth = case.read_truth(scan)
            reference_flags = [f"Reference: {flag}" for flag in flag_implausible(truth.mask, scan)]
            truth = replace(truth, flags=(*truth.flags, *reference_flags))
            scores += [_score_run(case, scan, truth, run) for run in runs]
    write_table(table, as_rows(scores), overwrite=overwrite)
    write_summary(page, scores, overwrite)
    if flagged_count := sum(bool(score.flags) for score in scores):
        warn_about_input([f"{flagged_count} of {len(scores)} runs are flagged; see the flags in {table}."])
    progress(1, "Done")
    return scores


def _plan_runs(
    method_names: Sequence[str],
    prompt_kinds: Sequence[str],
    settings: Mapping[str, object] | None,
    model_paths: Sequence[str | Path],
    gpu: bool,
) -> list[MethodRun]:
    methods = {method.name: method for method in map(method_named, method_names)}
    models: dict[str, Model] = {}
    for model in map(read_model, map(Path, model_paths)):
        served_methods = [name for name in methods if model.serves(name)]
        if not served_methods:
            raise GliomaSegError(
                f"The model {model.name} is for {model.method}; add that method, or leave the model out."
            )
        for name in served_methods:
            if models.setdefault(name, model) is not model:
                raise GliomaSegError(f"Two models are for {name}; evaluate each in a run of its own.")
    runs = []
    for method in methods.values():
        kinds = tuple(kind for kind in dict.fromkeys(prompt_kinds) if kind in method.prompts)
        if method.missing(kinds):
            kinds = (method.needs[0], *kinds)
        for library in method.libraries:
            require(library)
        runs.append(MethodRun(method, kinds, method.resolve(settings), model_for(method, models.get(method.name)), gpu))
    if unused := [kind for kind in prompt_kinds if not any(kind in run.prompt_kinds for run in runs)]:
        warn_about_input([f"These prompts were not used, as no method takes them: {', '.join(unused)}."])
    return runs


@contextmanager
def _name_case(case: Case) -> Iterator[None]:
    try:
        yield
    except GliomaSegError as error:
        raise GliomaSegError(f"Case {case.name}: {error}") from error


def _check_case(case: Case, runs: Sequence[MethodRun]) -> set[str]:
    """Refuse a case that lacks an input of one of `runs`. Return the further sequences that they use."""
    used_kinds = {"truth", *(kind for run in runs for kind in run.prompt_kinds)}
    case = replace(case, files={kind: path for kind, path in case.files.items() if kind in used_kinds})
    missing = [str(path) for path in case.inputs() if not path.exists()]
    missing += [f"its {kind}" for kind in sorted(used_kinds - set(SIMULATED_KINDS) - case.files.keys())]
    if missing:
        raise GliomaSegError(f"Case {case.name} lacks {missing[0]}; complete its row, or remove it.")
    with _name_case(case):
        return {name for run in runs for name in select_sequences(case.get_sequences(), run.method, run.model)[1:]}


def _make_prompts(case: Case, scan: Scan, truth: Mask, run: MethodRun) -> tuple[Prompts, str]:
    """Return the list's prompts, completed with simulated ones, and their description for the tables."""
    listed = case.prompts(run.prompt_kinds, scan)
    simulated_kinds = set(SIMULATED_KINDS).intersection(run.prompt_kinds) - listed.given()
    simulated = prompts_for(truth, simulated_kinds, np.random.default_rng(list(case.name.encode())))
    prompts = replace(listed, **{kind: getattr(simulated, kind) for kind in simulated_kinds})
    if run.method.missing(prompts.given()):
        raise GliomaSegError(
            f"Its truth is empty, so no prompt can be simulated for {run.method.name}; list a prompt, or remove the case."
        )
    prompts.check(scan.grid)
    names = [f"simulated {kind}" if kind in simulated_kinds else kind for kind in run.prompt_kinds]
    return prompts, " and ".join(names) or "none"


def _score_run(case: Case, scan: Scan, reference: Result, run: MethodRun) -> Score:
    truth = reference.mask
    prompts, prompt_description = _make_prompts(case, scan, truth, run)
    sequences = select_sequences(scan.sequences, run.method, run.model)
    if len(sequences) < len(scan.sequences):  # the others are another method's, and were reported for the whole list
        scan = replace(scan, others=tuple(other for other in scan.others if other.sequence in sequences[1:]))
    result, seconds, message, start = Result((), scan.grid), 0.0, "", perf_counter()
    try:
        result = segment(scan, run.method.name, prompts, settings=run.settings, model=run.model, gpu=run.gpu)
        seconds = perf_counter() - start
    except GliomaSegError as error:
        message = explain(error)
    mask = result.mask
    comparison = compare(mask, truth)
    true_positive = int(np.count_nonzero(mask.voxels & truth.on(mask.grid)))
    false_positive, false_negative = (int(np.count_nonzero(part.voxels)) - true_positive for part in (mask, truth))
    true_negative = scan.voxels.size - true_positive - false_positive - false_negative
    return Score(
        case.name,
        case.patient,
        run.method.name,
        prompt_description,
        comparison.dice,
        comparison.precision,
        comparison.recall,
        (true_positive + true_negative) / scan.voxels.size,
        comparison.hd95_mm,
        mask.volume_ml,
        truth.volume_ml,
        true_positive,
        false_positive,
        false_negative,
        true_negative,
        comparison.false_lesions,
        seconds,
        message,
        " ".join((*reference.flags, *result.flags)),
        png(axial(scan, [Segment("Reference", truth, GREEN), Segment("Result", mask, RED)], pixels=240)),
    )

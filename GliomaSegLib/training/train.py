"""Training any method that has a stored model. The bundled models are made this way."""

from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from GliomaSegLib import __version__
from GliomaSegLib.analysis.disease import get_structure_mask
from GliomaSegLib.cohort.cases import Case, read_cases
from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.io.atomic import check_free, writing
from GliomaSegLib.io.segmentations import read_result
from GliomaSegLib.label_schemes import identify_labels
from GliomaSegLib.libraries import require
from GliomaSegLib.mask import Mask
from GliomaSegLib.method import Method, Progress, silent, within
from GliomaSegLib.methods import method_named
from GliomaSegLib.models import Model, load_model, read_model
from GliomaSegLib.networks.channels import REGIONS
from GliomaSegLib.notices import warn_about_input
from GliomaSegLib.pipeline import register_sequences, segment
from GliomaSegLib.placement import place_on_scan
from GliomaSegLib.scan import Scan
from GliomaSegLib.simulate import prompts_for
from GliomaSegLib.terminology import Structure
from GliomaSegLib.training.cases import PackedCase, read_pack
from GliomaSegLib.training.plan import Plan

type Source = str | Path | PackedCase


def train(
    cases: Source | Sequence[Source],
    method: str,
    out: str | Path,
    *,
    sequence: str | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
    **choices: Any,
) -> Model:
    """Train on case lists, folders or packs; write the model, and its learning curve beside it. See `Plan` for `choices`.

    An interrupted network resumes from `<out>.checkpoint` when the call is repeated.
    """
    chosen, plan, out = method_named(method), Plan(**choices), Path(out)
    picture, checkpoint = out.with_name(f"{out.name}.curve.png"), out.with_name(f"{out.name}.checkpoint")
    if not chosen.trainer:
        raise GliomaSegError(
            f"{chosen.name} learns from each scan's labelled slice and has no model to train; choose another method."
        )
    if not chosen.is_network and plan != Plan(plan.seed, plan.validation):
        raise GliomaSegError(
            f"{chosen.name} is fitted in one go, without steps or fine-tuning; leave those options out."
        )
    for path in out, picture:
        check_free(path, overwrite)
    if out.suffix != ".npz" and out.exists():  # it could be one of the cases' scans
        raise GliomaSegError(f"{out} already exists and is no model; choose another name.")
    require("torch" if chosen.is_network else "sklearn")
    start = _starting_point(chosen, plan.start_from)
    training_cases, held_out = split(pack_cases(cases, sequence, progress=within(progress, 0, 0.05)), plan)
    fitting = within(progress, 0.05, 0.97)
    if chosen.is_network:
        from GliomaSegLib.training.network import fit_network

        model = fit_network(chosen.name, training_cases, held_out, plan, start, checkpoint, fitting)
    else:
        model = _fit_classical(chosen, training_cases, held_out, plan.seed, fitting)
    held_out = [case for case in held_out if _accepts(model, case)]
    progress(0.97, "Scoring the held-out patients")
    facts = {"seed": plan.seed, "scans": len(training_cases), "held_out_scans": len(held_out), "version": __version__}
    model = replace(
        model, details=model.details | facts | {"validation_dice": _mean_dice(chosen, model, held_out)}, name=out.name
    )
    model.save(out, overwrite)
    checkpoint.unlink(missing_ok=True)
    if model.details["curve"]:
        from GliomaSegLib.report.plots import learning_curve

        with writing(picture, overwrite) as scratch:
            scratch.write_bytes(learning_curve(model.details["curve"]))
    progress(1, "Done")
    return model


def pack_cases(
    sources: Source | Sequence[Source], sequence: str | None = None, finest_mm: float = 0.9, progress: Progress = silent
) -> list[PackedCase]:
    packed = []
    for index, source in enumerate([sources] if isinstance(sources, str | Path | PackedCase) else sources):
        group = str(index)
        if isinstance(source, PackedCase):
            packed.append(source)
        elif Path(source).suffix == ".npz":
            packed += [replace(case, group=f"{group}/{case.group}") for case in read_pack(Path(source))]
        else:
            cases = read_cases(source, sequence)
            for n, case in enumerate(cases):
                progress(n / len(cases), f"Reading {case.name}")
                try:
                    packed.append(replace(_pack_case(case, finest_mm), group=f"{group}/{case.sequence}"))
                except GliomaSegError as error:
                    raise GliomaSegError(f"Case {case.name}: {error}") from error
    return packed


def _pack_case(case: Case, finest_mm: float) -> PackedCase:
    scan = register_sequences(case.scan())
    warn_about_input(f"Case {case.name}: {flag}" for flag in scan.flags)
    return PackedCase.pack(case.patient, scan, case.truth(scan), finest_mm, _read_regions(case, scan))


def _read_regions(case: Case, scan: Scan) -> dict[str, Mask]:
    """Return the three nested regions of the case's `labels` file, or nothing if it has none."""
    if "labels" not in case.files:
        return {}
    path = case.files["labels"]
    result = read_result(path, scan.grid)
    if any(segment.structure is Structure.UNKNOWN for segment in result.segments):
        if not {segment.label for segment in result.segments} <= {1, 2, 3}:
            raise GliomaSegError(
                f"The structures in {path.name} are not known; label non-enhancing core 1, oedema 2 and enhancing tumour 3."
            )
        result = identify_labels(result, "brats-2023")
    result = place_on_scan(result, scan, path.name)
    return {name: Mask.union([get_structure_mask(result, Structure(name))], scan.grid) for name in REGIONS}


def split(cases: list[PackedCase], plan: Plan) -> tuple[list[PackedCase], list[PackedCase]]:
    """The cases to learn from, and those held out. No patient is on both sides."""
    held = plan.held_out(case.patient for case in cases)
    kept = [case for case in cases if case.patient not in held]
    for sequence in {case.sequences[0] for case in kept} or {"given"}:
        if not any(case.lesions for case in kept if case.sequences[0] == sequence):
            raise GliomaSegError(f"No {sequence} case to learn from holds a tumour; add segmented scans.")
    return kept, [case for case in cases if case.patient in held]


def _starting_point(method: Method, start_from: str) -> Model | None:
    if not start_from:
        return None
    model = load_model(method.name) if start_from == "bundled" else read_model(Path(start_from))
    if "architecture" not in model.details:
        raise GliomaSegError(
            f"The model {model.name} is for {model.method}, not {method.name}; choose that method or another model."
        )
    return model


def _fit_classical(
    method: Method, cases: list[PackedCase], held_out: list[PackedCase], seed: int, progress: Progress
) -> Model:
    """With patients held out, the learning curve is their Dice after learning from a quarter, a half and all of the rest."""
    if any(len(case.sequences) > 1 for case in cases):
        raise GliomaSegError(f"{method.name} takes no further sequences; remove those columns.")
    fit = import_module(f"GliomaSegLib.training.{method.trainer}").fit
    sequences = sorted({case.sequences[0] for case in cases})
    curve = []
    for stride in (4, 2, 1) if held_out else (1,):
        arrays, used = dict[str, Any](), 0
        for n, sequence in enumerate(sequences):
            own = [case for case in cases if case.sequences[0] == sequence and case.lesions][::stride]
            start, span = (1 + n / len(sequences)) / stride / 2, 1 / len(sequences) / stride / 2
            part = (
                within(progress, start, start + span)
                if held_out
                else within(progress, n / len(sequences), (n + 1) / len(sequences))
            )
            arrays |= {
                f"{sequence}.{name}": array for name, array in fit(own, np.random.default_rng(seed), part).items()
            }
            used += len(own)
        model = Model(method.name, [[sequence] for sequence in sequences], arrays)
        if (dice := _mean_dice(method, model, held_out)) is not None:
            curve.append({"scans": used, "validation_dice": dice})
    return replace(model, details={"curve": curve})


def _accepts(model: Model, case: PackedCase) -> bool:
    return any(inputs[0] == case.sequences[0] and set(inputs) <= set(case.sequences) for inputs in model.inputs)


def _mean_dice(method: Method, model: Model, cases: list[PackedCase]) -> float | None:
    from GliomaSegLib.analysis.compare import dice

    scores = []
    for case in cases:
        if case.lesions and _accepts(model, case):
            scan, truth = case.scan(), case.unpack()[1]
            prompts = prompts_for(truth, method.needs[:1], np.random.default_rng(0))
            scores.append(dice(segment(scan, method.name, prompts, model=model).mask, truth))
    return float(np.mean(scores)) if scores else None

"""The commands that make segmentations."""

import re
import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import numpy as np

from GliomaSegLib.analysis.values import as_rows, as_table
from GliomaSegLib.cli.terminal import (
    guard_output,
    pairs,
    print_flags,
    print_json,
    print_table,
    progress_bar,
    sequence_of,
)
from GliomaSegLib.cohort.cases import PROMPT_COLUMNS, Case
from GliomaSegLib.cohort.stored_masks import place_tumour
from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.geometry import LPS_TO_RAS, Array
from GliomaSegLib.io.export import export, format_of
from GliomaSegLib.io.images import suffix_of
from GliomaSegLib.io.segmentations import read_result, write_result
from GliomaSegLib.methods import NAMES, method_named
from GliomaSegLib.pipeline import model_for, segment, select_sequences
from GliomaSegLib.placement import place_on_scan
from GliomaSegLib.prompts import Box, Prompts
from GliomaSegLib.scan import Scan

DICOM_FORMATS = ("seg", "rtstruct")


def methods(_options: Namespace) -> None:
    for method in map(method_named, NAMES):
        print(f"{method.name}: {method.summary}")
        needs, accepts = (" or ".join(f"--{kind}" for kind in kinds) for kinds in (method.needs, method.accepts))
        print(f"  needs {needs or 'no prompt'}" + f"; also takes {accepts}" * bool(accepts))
        for setting in method.settings:
            print(f"  --set {setting.name}={setting.default} ({setting.allowed}). {setting.help}")


def segment_one(options: Namespace) -> None:
    method, settings = method_named(options.method), pairs(options.set, "--set")
    _check_export_path(options)
    needs_split = bool(options.enhancing or options.whole or options.whole_image or options.whole_series)
    if needs_split:
        from GliomaSegLib.cli.measuring import check_split_options, split

        check_split_options(options)
    guard_output(options, *map(Path, pairs(options.also, "--also").values()))
    method.resolve(settings)
    model = model_for(method, options.model)
    scan, prompts = _read_inputs(options)
    if unused := prompts.given() - set(method.prompts):
        raise GliomaSegError(
            method.missing(prompts.given())
            or f"{method.name} does not use {' or '.join(sorted(unused))}; leave that out."
        )
    model_scan = scan
    if options.whole and "flair" not in select_sequences(scan.sequences, method, model):
        # A FLAIR scan then serves to register --whole, so it must not be flagged as unused.
        model_scan = replace(scan, others=tuple(other for other in scan.others if other.sequence != "flair"))
    result = segment(model_scan, method.name, prompts, settings=settings, model=model, gpu=options.gpu)
    if needs_split:
        result = split(result, scan, options)
    print_flags(result.flags)
    series = {"dicom": options.image, "series": options.series} if format_of(options.out) in DICOM_FORMATS else {}
    print_flags(export(result, options.out, overwrite=options.overwrite, **series))
    for part in result.segments:
        print(f"{part.name}: {part.mask.volume_ml:.2f} ml")


def _check_export_path(options: Namespace) -> None:
    """Refuse, before the work, an `--out` that names no format, or a DICOM format for a scan that is not DICOM."""
    if format_of(options.out) in DICOM_FORMATS and suffix_of(options.image):
        raise GliomaSegError(
            f"{options.out.name} must refer to a DICOM series, but {options.image.name} is not DICOM; "
            "give the scan's DICOM directory, or end the output with .seg.nrrd or .nii.gz."
        )


def segment_many(options: Namespace) -> int:
    from GliomaSegLib.cohort.batch import batch
    from GliomaSegLib.cohort.workers import affordable_workers

    if options.scheduler and options.workers is not None:
        print_flags(["--workers was not used, as the scheduler's workers do the work."])
    workers = options.workers if options.workers is not None else 1 if options.gpu else affordable_workers()
    passed_on = {name: getattr(options, name) for name in ("sequence", "model", "gpu", "scheduler", "overwrite")}
    with progress_bar() as progress:
        settings = pairs(options.set, "--set")
        rows = batch(
            options.cases,
            options.method,
            options.out,
            settings=settings,
            workers=max(0, workers),
            progress=progress,
            **passed_on,
        )
    failed = [row for row in rows if row.status != "done"]
    for row in failed:
        print(f"gliomaseg: {row.case}: {row.message}", file=sys.stderr)
    print_flags(f"{row.case}: {row.flags}" for row in rows if row.flags)
    flagged = sum(bool(row.flags) for row in rows)
    print(f"{len(rows) - len(failed)} of {len(rows)} cases done, {flagged} flagged. See {options.out / 'review.html'}")
    return int(bool(failed))


def try_all_methods(options: Namespace) -> None:
    from GliomaSegLib.evaluation.ranking import try_all

    scan, prompts = _read_inputs(options)
    stored = read_result(
        options.reference, scan.grid, labels=options.labels, ignore_source=options.ignore_source, identity=scan.uids
    )
    if options.segment:
        reference = place_on_scan(stored.only(options.segment), scan, options.reference.name)
    else:
        reference = place_tumour(stored, scan, scan.sequence, options.reference.name, is_reference=True)
    print_flags(reference.flags)
    trials = try_all(scan, prompts, reference.mask)
    if options.json:
        print_json(trials)
    else:
        head, rows = as_table(trials)
        print_table(head[:-1], [row[:-1] for row in rows])  # the last column is the flags
    print_flags(f"{trial.method}: {trial.flags}" for trial in trials if trial.flags)


def demo(options: Namespace) -> None:
    from GliomaSegLib.evaluation.ranking import try_all
    from GliomaSegLib.io.atomic import check_free, writing
    from GliomaSegLib.io.images import write_scan
    from GliomaSegLib.io.markups import write_boxes, write_points
    from GliomaSegLib.io.tables import write_table
    from GliomaSegLib.phantom import phantom
    from GliomaSegLib.report.pictures import axial, side_by_side
    from GliomaSegLib.result import Result, Segment
    from GliomaSegLib.terminology import GREEN

    out, made = options.out, phantom()
    scan, prompts, truth = made.scan, made.prompts, Segment("Reference", made.truth, GREEN)
    names = ["flair.nii.gz", "seeds.mrk.json", "boxes.mrk.json", "cases.csv", "results.csv", "outlines.png"]
    for name in [*names, *(f"{each}.seg.nrrd" for each in ("truth", "labelled", *NAMES))]:
        check_free(out / name, options.overwrite)
    trials = try_all(scan, prompts, made.truth)
    pictures = []
    for trial in trials:
        if trial.result is None:
            raise GliomaSegError(f"{trial.method} failed: {getattr(trial.dice, 'reason', '')}")
        write_result(trial.result, out / f"{trial.method}.seg.nrrd", overwrite=True)
        pictures.append(axial(scan, [truth, *trial.result.segments], f"{trial.method}  Dice {trial.dice:.2f}"))
    with writing(out / "outlines.png", overwrite=True) as scratch:
        side_by_side(pictures).save(scratch)
    write_table(out / "results.csv", as_rows(trials), overwrite=True)
    write_scan(scan, out / names[0], overwrite=True)
    write_points(prompts.seeds, out / names[1], overwrite=True)
    write_boxes(list(prompts.boxes), out / names[2], overwrite=True)
    assert prompts.labelled
    for name, each in ("truth", truth), ("labelled", replace(truth, mask=prompts.labelled)):
        write_result(Result((each,), scan.grid), out / f"{name}.seg.nrrd", overwrite=True)
    row = dict(zip(("image", "seeds", "boxes"), names, strict=False)) | {
        kind: f"{kind}.seg.nrrd" for kind in ("labelled", "truth")
    }
    write_table(out / "cases.csv", [{"case": "phantom", "sequence": "flair"} | row], overwrite=True)
    print_table(*as_table(trials))
    print(f"See {out / 'outlines.png'}")


def _read_inputs(options: Namespace) -> tuple[Scan, Prompts]:
    files = {kind: getattr(options, kind) for kind in PROMPT_COLUMNS if getattr(options, kind)}
    others = {name: Path(file) for name, file in pairs(options.also, "--also").items()}
    series, ignore_source = options.series or "", options.ignore_source
    case = Case("", options.image, sequence_of(options), files, others, series, ignore_source=ignore_source)
    seeds, exclude, corners = (
        _parse_coordinates(options, name, count) for name, count in (("seed", 3), ("not_tumour", 3), ("box", 6))
    )
    if options.lps and not (len(seeds) or len(exclude) or len(corners)):
        print_flags(["--lps was not used, as it applies only to typed coordinates; a file states its own system."])
    scan = case.scan()
    prompts = case.prompts(PROMPT_COLUMNS, scan)
    return scan, replace(
        prompts,
        seeds=np.concatenate([prompts.seeds, seeds]),
        exclude=np.concatenate([prompts.exclude, exclude]),
        boxes=[*prompts.boxes, *map(Box.between, corners[::2], corners[1::2])],
    )


def _parse_coordinates(options: Namespace, name: str, count: int) -> Array:
    """Typed coordinates, as rows in RAS."""
    points = []
    for text in map(" ".join, getattr(options, name)):
        numbers = [part for part in re.split(r"[\s,;()\[\]]+", text.replace("−", "-")) if part]
        if len(numbers) != count or not all(
            re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", each) for each in numbers
        ):
            raise GliomaSegError(
                f"--{name.replace('_', '-')} cannot be '{text}'; give {count} numbers, with a point for decimals."
            )
        points.append(numbers)
    return np.array(points, float).reshape(-1, 3) @ (LPS_TO_RAS if options.lps else np.eye(3))

"""The one way from a scan and its prompts to a result."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from GliomaSegLib import __version__
from GliomaSegLib.appearance import sequence_flags
from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.libraries import require
from GliomaSegLib.mask import Mask
from GliomaSegLib.method import Job, Method, Progress, silent
from GliomaSegLib.methods import method_named
from GliomaSegLib.models import Model, load_model
from GliomaSegLib.placement import place_on_grid
from GliomaSegLib.plausibility import flag_implausible
from GliomaSegLib.prompts import Prompts
from GliomaSegLib.result import Result, Segment
from GliomaSegLib.scan import Scan

NOTHING_FOUND = "No tumour found."

# Spares each click the registration and the normalisation. No value refers to its key, so entries expire.
_prepared_scans: WeakKeyDictionary[Scan, dict[tuple[str, ...], Scan]] = WeakKeyDictionary()


def segment(
    scan: Scan,
    method: str = "guided",
    prompts: Prompts | None = None,
    *,
    settings: Mapping[str, object] | None = None,
    model: Model | str | Path | None = None,
    gpu: bool = False,
    progress: Progress = silent,
) -> Result:
    """Segment the tumour. The result's flags name any prompt or further sequence that the method does not take.

    `progress(fraction, message)` is called between steps, and may raise `Cancelled`. With `gpu`, networks run on CUDA
    if torch finds it. Bad input raises `GliomaSegError`.
    """
    selected, all_prompts = method_named(method), prompts or Prompts()
    prompts = all_prompts.select(selected.prompts)
    if missing := selected.missing(prompts.given()):
        raise GliomaSegError(missing)
    prompts = _place_masks(prompts, scan)
    prompts.check(scan.grid)
    stored = model_for(selected, model)
    sequences = select_sequences(scan.sequences, selected, stored)
    for library in selected.libraries:
        require(library)
    resolved_settings = selected.resolve(settings)
    progress(0, "Reading the scan")
    input_scan = _prepare_scan(scan, sequences)
    job = Job(input_scan, prompts, resolved_settings, stored, gpu, progress)
    placed = [
        replace(part, mask=Mask.union([part.mask], scan.grid), source=scan.identity) for part in selected.run(job)
    ]
    result = Result(
        tuple(part for part in placed if part.mask),
        scan.grid,
        provenance(selected, job.settings, stored) | {"sequence": scan.sequence},
    )
    unused_sequences = list(scan.sequences)
    for sequence in sequences:
        unused_sequences.remove(sequence)
    mask = result.segments[0].mask if len(result.segments) == 1 else result.mask  # spares a copy on each click
    flags = [
        *input_scan.flags,
        *sequence_flags(input_scan),
        *prompts.flags,
        *flag_unused_inputs(selected.name, sorted(all_prompts.given() - prompts.given()), unused_sequences),
        *job.flags,
        *(flag_implausible(mask, input_scan) if result.segments else [NOTHING_FOUND]),
    ]
    progress(1, "Done")
    return replace(result, flags=tuple(flags))


def flag_unused_inputs(method_name: str, prompt_kinds: Sequence[str], sequences: Sequence[str]) -> list[str]:
    """Return a flag for the unused `prompt_kinds` and one for the unused further `sequences`, where there are any."""
    return [
        f"These {description} were not used, as {method_name} does not take them: {', '.join(names)}."
        for description, names in (("prompts", prompt_kinds), ("further sequences", sequences))
        if names
    ]


def warm_up(scan: Scan, method: str = "guided", gpu: bool = False) -> None:
    """Do ahead of time what the first run on a scan would spend most on."""
    selected = method_named(method)
    sequence_flags(scan)
    for library in selected.libraries:
        require(library)
    model = model_for(selected, None)
    if model and selected.is_network:
        from GliomaSegLib.networks.runner import runner

        runner(model, gpu)(np.zeros((1, model.details["channels"], 32, 32, 32), np.float32))


def model_for(method: Method, model: Model | str | Path | None) -> Model | None:
    if not method.trainer:
        if model:
            raise GliomaSegError(f"{method.name} learns from the scan itself and takes no model; leave the model out.")
        return None
    return model if isinstance(model, Model) else load_model(method.name, model)


def provenance(method: Method, settings: Mapping[str, Any], model: Model | None) -> dict[str, Any]:
    identity = {"name": model.name, "digest": model.digest} if model else None
    return {"method": method.name, "settings": dict(settings), "model": identity, "version": __version__}


def select_sequences(available: Sequence[str], method: Method, model: Model | None) -> tuple[str, ...]:
    """Return the largest of the model's input combinations that is `available`, in channel order.

    The primary sequence comes first in both. Raise GliomaSegError if no combination is available.
    """
    combinations = model.inputs if model else [[sequence] for sequence in method.sequences]
    matches = [
        (primary, *others)
        for primary, *others in combinations
        if primary == available[0] and set(others) <= set(available[1:])
    ]
    if matches:
        return max(matches, key=len)
    expected = " or ".join(" with ".join(combination) for combination in combinations)
    owner = f"The model {model.name}" if model else method.name
    raise GliomaSegError(f"{owner} works from {expected}, but got {' with '.join(available)}; give it what it needs.")


def register_sequences(scan: Scan) -> Scan:
    """Return `scan` with each further sequence rigidly registered to it, and their flags added to its own.

    A sequence that cannot be registered stays where its header puts it, and is flagged.
    """
    if not scan.others:
        return scan
    from GliomaSegLib.analysis.registration import align_scan

    others, flags = [], list(scan.flags)
    for other in scan.others:
        flags += other.flags
        try:
            others.append(align_scan(other, scan))
        except GliomaSegError:
            others.append(other)
            flags.append(
                f"The {other.sequence} scan cannot be registered to the {scan.sequence} scan, so it was used where "
                "its header puts it; check that both show the same head."
            )
    return replace(scan, others=tuple(others), flags=tuple(flags))


def _place_masks(prompts: Prompts, scan: Scan) -> Prompts:
    """Return `prompts` with its masks placed on `scan`, and a flag for each that the scan's edge clips."""
    for kind, name in ("labelled", "The labelled slice"), ("mask", "The mask to refine"):
        if mask := getattr(prompts, kind):
            placed = place_on_grid(Result((Segment(name, mask),), mask.grid), scan.grid, name)
            flags = (*prompts.flags, *(f"{name}: {flag}" for flag in placed.flags))
            changes: dict[str, Any] = {kind: placed.segments[0].mask, "flags": flags}
            prompts = replace(prompts, **changes)
    return prompts


def _prepare_scan(scan: Scan, sequences: tuple[str, ...]) -> Scan:
    """Return `scan` with only the further scans in `sequences`, in that order and registered."""
    if not scan.others:
        return scan
    cache = _prepared_scans.setdefault(scan, {})
    if sequences not in cache:
        others = tuple(scan.others[scan.sequences[1:].index(sequence)] for sequence in sequences[1:])
        cache[sequences] = register_sequences(replace(scan, others=others))
    return cache[sequences]

"""Every method that the prompts allow, ranked against one reference."""

from dataclasses import dataclass
from time import perf_counter

from GliomaSegLib.analysis.compare import compare
from GliomaSegLib.analysis.values import Undefined, Value, shown, unshown
from GliomaSegLib.errors import Cancelled, GliomaSegError
from GliomaSegLib.mask import Mask
from GliomaSegLib.method import Progress, silent, within
from GliomaSegLib.methods import NAMES, method_named
from GliomaSegLib.notices import warn_about_input
from GliomaSegLib.pipeline import segment
from GliomaSegLib.plausibility import flag_implausible
from GliomaSegLib.prompts import Prompts
from GliomaSegLib.result import Result
from GliomaSegLib.scan import Scan


@dataclass(frozen=True)
class Trial:
    method: str = shown("Method")
    dice: Value = shown("Dice", 3)
    hd95_mm: Value = shown("HD95 (mm)")
    volume_ml: Value = shown("Volume (ml)", 2)
    seconds: float = shown("Seconds", 2)
    flags: str = shown("Flags")
    result: Result | None = unshown(in_json=False)


def try_all(
    scan: Scan, prompts: Prompts, reference: Mask, gpu: bool = False, progress: Progress = silent
) -> list[Trial]:
    """The best comes first. A method that refuses the case comes last, with its reason."""
    names = [name for name in NAMES if not method_named(name).missing(prompts.given())]
    used_kinds = {kind for name in names for kind in method_named(name).prompts}
    if unused := sorted(prompts.given() - used_kinds):
        warn_about_input([f"These prompts were not used, as no method takes them alone: {', '.join(unused)}."])
    warn_about_input(f"Reference: {flag}" for flag in flag_implausible(reference, scan))
    trials = []
    for index, name in enumerate(names):
        start, method_progress = perf_counter(), within(progress, index / len(names), (index + 1) / len(names))
        try:
            result = segment(scan, name, prompts.select(method_named(name).prompts), gpu=gpu, progress=method_progress)
        except Cancelled:
            raise
        except GliomaSegError as error:
            failed = Undefined("it failed")
            trials.append(Trial(name, Undefined(str(error)), failed, failed, 0.0, "", None))
            continue
        seconds, compared = perf_counter() - start, compare(result.mask, reference)
        trials.append(
            Trial(name, compared.dice, compared.hd95_mm, compared.result_ml, seconds, " ".join(result.flags), result)
        )
    return sorted(trials, key=lambda trial: -trial.dice if isinstance(trial.dice, float) else 1)

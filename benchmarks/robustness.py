"""Dice lost when a scan is worse than the training scans: python -m benchmarks.robustness LIST ... [--model FILE ...]

Only the patients that `gliomaseg train` holds out by default are used, so give models that were trained without them.
"""

from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from benchmarks.accuracy import Example
from benchmarks.markdown import print_table
from GliomaSegLib import Grid, Mask, Scan, segment
from GliomaSegLib.analysis.compare import dice
from GliomaSegLib.cohort.cases import read_cases
from GliomaSegLib.geometry import resample
from GliomaSegLib.methods import NAMES, method_named
from GliomaSegLib.models import read_model
from GliomaSegLib.training.plan import Plan


def upright(scan: Scan) -> Scan:
    return Scan(scan.head.scaled(), scan.head.grid, scan.sequence)


def biased(scan: Scan, random: np.random.Generator) -> Scan:
    """Twice as bright on one side of the head as on the other, 150 mm away."""
    direction = random.normal(size=3)
    slope = direction / np.linalg.norm(direction) * np.log(2) / 150
    return replace(scan, voxels=scan.voxels * np.exp(scan.grid.along(slope, -slope @ scan.grid.corners_ras().mean(0))))


def noisy(scan: Scan, random: np.random.Generator) -> Scan:
    """Rician, a tenth of the brain's intensity."""
    real, imaginary = 0.1 * random.standard_normal((2, *scan.grid.shape), np.float32)
    return replace(scan, voxels=np.hypot(scan.voxels + real, imaginary))


def respaced(scan: Scan, spacing_mm: tuple[float, ...]) -> Scan:
    """Where the new spacing is 0, the old one stays."""
    factor = np.where(spacing_mm, spacing_mm / scan.grid.spacing_mm, 1)
    grid = Grid(tuple(np.ceil(scan.grid.shape / factor).astype(int)), scan.grid.affine @ np.diag([*factor, 1]))
    averaged = ndimage.uniform_filter(scan.voxels, np.maximum(1, factor.round()).astype(int))
    return Scan(resample(averaged, scan.grid, grid, order=1), grid, scan.sequence)


def cut_off(scan: Scan, truth: Mask) -> Scan:
    """Only the slices within 10 mm of the tumour are kept."""
    slab = scan.grid.region(scan.grid.to_index(truth.grid.corners_ras()), 10)[:1] + (slice(None),) * 2
    return Scan(scan.voxels[slab], scan.grid.crop(slab), scan.sequence)


CHANGES: dict[str, Callable[[Scan, Example], Scan]] = {
    "Mean Dice": lambda scan, _: scan,
    "Bias field": lambda scan, each: biased(scan, each.random()),
    "Noise": lambda scan, each: noisy(scan, each.random()),
    "6 mm slices": lambda scan, _: respaced(scan, (6, 0, 0)),
    "0.4 mm pixels": lambda scan, _: respaced(scan, (0, 0.4, 0.4)),
    "Cut off": lambda scan, each: cut_off(scan, each.truth),
}


def rows(lists: list[Path], models: list[Path], names: list[str]) -> Iterator[list[object]]:
    cases = [case for listing in lists for case in read_cases(listing)]
    held_out = Plan().held_out(case.patient for case in cases)
    stored = {each.method: each for each in map(read_model, models)}
    if "guided" in stored:
        stored.setdefault("unet", stored["guided"])  # it also learnt to work without prompts
    scores: dict[str, list[float]] = {name: [] for name in names}
    for case in (case for case in cases if case.patient in held_out):
        original = case.scan()
        example = Example(case, original, case.truth(original.grid))
        for change in CHANGES.values():
            scan = change(upright(original), example)
            for name in names:
                kinds = " ".join(method_named(name).needs[:1])
                prompts = example.prompts(kinds)
                if kinds == "labelled":  # a slice of the changed scan, not of the original
                    prompts = replace(example, truth=Mask.union([example.truth], scan.grid)).prompts(kinds, "usual")
                scores[name].append(dice(segment(scan, name, prompts, model=stored.get(name)).mask, example.truth))
    for name in names:
        clean, *changed = np.reshape(scores[name], (-1, len(CHANGES))).mean(0)
        yield [f"`{name}`", clean, *(f"{each - clean:+.3f}" for each in changed)]


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("lists", type=Path, nargs="+")
    parser.add_argument("--model", type=Path, action="append", default=[])
    parser.add_argument("--method", action="append", choices=NAMES)
    options = parser.parse_args()
    print_table("Robustness", ["Method", *CHANGES], rows(options.lists, options.model, options.method or list(NAMES)))

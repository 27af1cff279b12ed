"""Rebuild the accuracy tables: python -m benchmarks.accuracy DATA [TABLE ...]

DATA holds the case lists, named `<collection>-<sequence>-<split>.csv`.
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.markdown import print_table
from GliomaSegLib import Mask, Prompts, Result, Scan, compare, read_mask, segment, split_core
from GliomaSegLib.analysis.compare import dice
from GliomaSegLib.appearance import sequence_flags
from GliomaSegLib.cohort.cases import Case, read_cases
from GliomaSegLib.methods.lbp import RED_NAME
from GliomaSegLib.report.plots import lines
from GliomaSegLib.simulate import correction, healthy_twin, prompts_for

LISTS = ("lgg-flair", "brats-flair", "brats-t1c")
LOW_GRADE = ("brats-lgg-flair", "brats-lgg-t1c")
CLICKS = 5


@dataclass(frozen=True, eq=False)
class Example:
    case: Case
    scan: Scan
    truth: Mask

    def prompts(self, kinds: str, style: str = "") -> Prompts:
        """The list's own prompts, unless a style asks for simulated ones."""
        if style or "outlines" in kinds:
            return prompts_for(self.truth, kinds.split(), self.random(), style or "usual")
        return self.case.prompts(kinds.split(), self.scan.grid)

    def random(self) -> np.random.Generator:
        return np.random.default_rng(list(self.case.name.encode()))

    @cache  # noqa: B019
    def run(self, method: str, kinds: str = "", style: str = "", recipe: str = "", model: Path | None = None) -> Result:
        settings = {"recipe": recipe} if recipe else {}
        return segment(self.scan, method, self.prompts(kinds, style), settings=settings, model=model)


@cache
def examples(listing: Path) -> list[Example]:
    scans = [(case, case.scan()) for case in read_cases(listing)]
    return [Example(case, scan, case.truth(scan.grid)) for case, scan in scans]


def test_cases(options: Namespace, name: str) -> list[Example]:
    return examples(options.data / f"{name}-test.csv")


def scores(options: Namespace, name: str, *run: Any) -> Any:
    return np.array([dice(each.run(*run).mask, each.truth) for each in test_cases(options, name)])


def methods(options: Namespace) -> None:
    runs = [
        ("guided", "seeds"), ("guided", "boxes"), ("unet", ""), ("lbp", "seeds"), ("roi-svm", "boxes"), ("roi-svm", "outlines"),
        ("ls-svm", "boxes"), ("ls-svm", "boxes labelled"), ("texture-svm", "labelled"), ("texture-svm", "labelled boxes"),
    ]  # fmt: skip
    rows = (
        [f"`{m}`", kinds or "none", *(scores(options, name, m, kinds).mean() for name in LISTS + LOW_GRADE)]
        for m, kinds in runs
    )
    print_table("Mean Dice", ["Method", "Prompt", *LISTS, *LOW_GRADE], rows)


def clicks(options: Namespace) -> None:
    curves = {}
    for name in LISTS:
        table = np.zeros((len(test_cases(options, name)), CLICKS))
        for row, each in zip(table, test_cases(options, name), strict=True):
            prompts = each.prompts("seeds")
            for n in range(CLICKS):
                mask = segment(each.scan, "guided", prompts).mask
                row[n] = dice(mask, each.truth)
                if click := correction(mask, each.truth, each.scan.grid):
                    added: dict[str, Any] = {click[0]: np.vstack([getattr(prompts, click[0]), click[1]])}
                    prompts = replace(prompts, **added)
        curves[name] = (list(range(1, CLICKS + 1)), table.mean(0).tolist())
    print_table(
        "Mean Dice by clicks",
        ["List", *map(str, range(1, CLICKS + 1))],
        ([name, *y] for name, (_, y) in curves.items()),
    )
    if options.plot:
        options.plot.write_bytes(lines(curves, "Clicks", "Mean Dice"))


def sloppy(options: Namespace) -> None:
    runs = [(m, "boxes", style) for m in ("guided", "roi-svm", "ls-svm") for style in ("loose", "tight", "off-centre")]
    rows = (
        [
            f"`{m}`",
            f"{style} {kinds}",
            *(f"{(scores(options, n, m, kinds, style) - scores(options, n, m, kinds)).mean():+.3f}" for n in LISTS),
        ]
        for m, kinds, style in [("guided", "seeds", "edge"), *runs]
    )
    print_table("Change in mean Dice", ["Method", "Prompt", *LISTS], rows)


def papers(options: Namespace) -> None:
    def mean(name: str, *run: Any) -> str:
        return f"{scores(options, name, *run).mean():.3f}"

    def over_half(name: str, *run: Any) -> str:
        return f"{(scores(options, name, *run) > 0.5).mean():.0%}"

    def volume_error(name: str, *run: Any) -> str:
        errors = [abs(each.run(*run).mask.volume_ml / each.truth.volume_ml - 1) for each in test_cases(options, name)]
        return f"{np.median(errors):.1%}"

    table: list[tuple[str, str, str, str, Callable[..., str], str]] = [
        ("roi-svm", "outlines", "brats-flair", "Dice", mean, "0.877"),
        ("roi-svm", "outlines", "brats-lgg-flair", "Dice", mean, "0.868"),
        ("ls-svm", "boxes", "brats-t1c", "Dice, from other cases", mean, "0.70"),
        ("ls-svm", "boxes labelled", "brats-t1c", "Dice, from the same case", mean, "0.878"),
        ("lbp", "seeds", "brats-flair", "median volume error", volume_error, "under 10%"),
        ("lbp", "seeds", "brats-t1c", "Dice", mean, "none given"),
        ("texture-svm", "labelled", "lgg-flair", "patients with Dice over 0.5", over_half, "61%"),
    ]
    rows = [
        [f"`{m}`", f"{what}, `{name}`", paper, figure(name, m, kinds, "", "paper"), figure(name, m, kinds)]
        for m, kinds, name, what, figure, paper in table
    ]
    as_written = (
        mean("lgg-flair", "unet", "", "", "", options.paper_unet) if options.paper_unet else "give --paper-unet"
    )
    rows.append(["`unet`", "Dice, `lgg-flair`", "0.82", as_written, mean("lgg-flair", "unet", "")])
    print_table("The papers", ["Method", "Figure", "The paper", "Its recipe, on our cases", "Our default"], rows)


def false_alarms(options: Namespace) -> None:
    def share(flags: list[bool]) -> str:
        return f"{sum(flags)} of {len(flags)}"

    def is_red(result: Result, seed: Any) -> bool:
        return any(each.name == RED_NAME and each.mask.holds(seed) for each in result.segments)

    def column(name: str) -> Iterator[str]:
        cases = test_cases(options, name)
        twins = [twin for each in cases if (twin := healthy_twin(each.scan, each.truth))]
        healthy = [(each.scan, point) for each in cases for point in _healthy_points(each, 3)]
        yield f"{np.mean([compare(each.run('unet', '').mask, each.truth).false_lesions for each in cases]):.2f}"
        yield share([not each.run("unet", "").mask for each in cases])
        yield f"{np.mean([len(segment(twin, 'unet').mask.lesions()) for twin in twins]):.2f} ({len(twins)} scans)"
        for places in (
            healthy,
            [(each.scan, each.scan.head.grid.to_ras([each.scan.head.centre[0], 3, 3])) for each in cases],
        ):
            yield share([segment(scan, "guided", Prompts(point)).mask.volume_ml > 5 for scan, point in places])
        yield share([is_red(each.run("lbp", "seeds"), each.prompts("seeds").seeds[0]) for each in cases])
        yield share([is_red(segment(scan, "lbp", Prompts(point)), point) for scan, point in healthy])
        other = {"flair": "t1c", "t1c": "flair"}
        for scans in (
            [each.scan for each in cases],
            [replace(each.scan, sequence=other[each.scan.sequence]) for each in cases],
        ):
            yield share([bool(sequence_flags(scan)) for scan in scans])

    titles = [
        "`unet`: false lesions per scan", "`unet`: no tumour found", "`unet`: false lesions per tumour-free scan",
        "`guided`: over 5 ml from a click on the healthy side", "`guided`: over 5 ml from a click in air",
        "`lbp`: red for a seed in the tumour", "`lbp`: red for a seed on the healthy side",
        "Flagged with the right sequence", "Flagged with the wrong sequence",
    ]  # fmt: skip
    print_table("False alarms", ["", *LISTS], zip(titles, *map(column, LISTS), strict=True))


def _healthy_points(example: Example, count: int) -> Any:
    """In brain tissue of the other hemisphere, 20 mm or more from the tumour."""
    head, tumour = example.scan.head, example.truth.grid.to_ras(np.argwhere(example.truth.voxels)[::20])
    away = np.sign(head.centre[2] - head.grid.to_index(tumour.mean(0))[2])
    offsets_mm = example.random().uniform([-15, -55, 8], [40, 55, 50], (400, 3)) * [1, 1, away]
    points = head.grid.to_ras(np.round(head.centre + offsets_mm / head.grid.spacing_mm))
    image = head.scaled()
    usable = [p for p in points if head.grid.contains(p) and image[tuple(head.grid.nearest(p))] > 0.7]
    return [point for point in usable if np.linalg.norm(tumour - point, axis=1).min() > 20][:count]


def enhancing(options: Namespace) -> None:
    found = [
        dice(
            split_core(each.scan, each.truth)[0].mask,
            read_mask(each.case.files["truth"].with_name("t1c-enhancing.nii.gz")),
        )
        for each in test_cases(options, "brats-t1c")
    ]
    print_table("The enhancing part, from the true core", ["Mean Dice", "Median"], [[np.mean(found), np.median(found)]])


TABLES = {table.__name__: table for table in (methods, clicks, sloppy, papers, false_alarms, enhancing)}

if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("tables", nargs="*", choices=list(TABLES))
    parser.add_argument("--paper-unet", type=Path, help="a model trained with --architecture paper")
    parser.add_argument("--plot", type=Path, help="where to write the plot of Dice against clicks")
    arguments = parser.parse_args()
    for chosen in arguments.tables or TABLES:
        TABLES[chosen](arguments)

"""The evaluation's page: what the papers show, with intervals."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from pathlib import Path

import numpy as np

from GliomaSegLib.evaluation.evaluate import Score
from GliomaSegLib.geometry import Array
from GliomaSegLib.report.page import Html, figure, table, tag, write_page
from GliomaSegLib.report.plots import bland_altman, box_plots

RESAMPLES = 2000
MEASURES = {"dice": "Dice", "precision": "Precision", "recall": "Recall", "accuracy": "Accuracy"}

type ByMethod = dict[str, list[Score]]


def mean_with_interval(values: Iterable[tuple[str, float]]) -> tuple[float, float, float]:
    """The mean of (patient, value) pairs and its 95% bootstrap interval. Whole patients are resampled."""
    totals: dict[str, Array] = defaultdict(lambda: np.zeros(2))
    for patient, value in values:
        totals[patient] += (value, 1)
    sums, random = np.array(list(totals.values())), np.random.default_rng(0)
    draws = np.array([sums[random.integers(len(sums), size=len(sums))].sum(0) for _ in range(RESAMPLES)])
    low, high = np.quantile(draws[:, 0] / draws[:, 1], [0.025, 0.975])
    return float(sums[:, 0].sum() / sums[:, 1].sum()), float(low), float(high)


def _defined(scores: Sequence[Score], measure: str) -> list[tuple[str, float]]:
    return [(each.patient, value) for each in scores if isinstance(value := getattr(each, measure), float)]


def _interval(values: list[tuple[str, float]], digits: int = 3) -> str:
    if not values:
        return "undefined (no case has a value)"
    return "{:.{n}f} ({:.{n}f} to {:.{n}f})".format(*mean_with_interval(values), n=digits)


def summary_table(scores: Sequence[Score]) -> tuple[list[str], list[list[str]]]:
    head = ["Method", "Prompt", "Cases", "Failed", *MEASURES.values(), "Median seconds"]
    return head, [
        [
            method,
            ", ".join(sorted({each.prompt for each in own})),
            str(len(own)),
            str(sum(bool(each.message) for each in own)),
            *(_interval(_defined(own, measure), 4 if measure == "accuracy" else 3) for measure in MEASURES),
            f"{np.median([each.seconds for each in own]):.2f}",
        ]
        for method, own in _by_method(scores).items()
    ]


def _by_method(scores: Sequence[Score]) -> ByMethod:
    return {
        method: [each for each in scores if each.method == method]
        for method in dict.fromkeys(each.method for each in scores)
    }


def write_summary(path: Path, scores: Sequence[Score], overwrite: bool) -> None:
    groups = _by_method(scores)
    spreads = {
        MEASURES[measure]: {
            method: np.array([value for _, value in _defined(own, measure)]) for method, own in groups.items()
        }
        for measure in ("dice", "precision", "recall")
    }
    volumes = {
        method: (np.array([each.volume_ml for each in own]), np.array([each.reference_ml for each in own]))
        for method, own in groups.items()
    }
    parts = [
        tag("p", "Means over cases, with 95% bootstrap intervals over patients. A failed run counts as an empty mask."),
        table(*summary_table(scores)),
        figure(box_plots(spreads), "Each case's score."),
        *_pairs(groups),
        tag("h2", "Volume agreement"),
        figure(bland_altman(volumes), "Bland–Altman plots: the mean difference and its 95% limits of agreement."),
        *(part for method, own in groups.items() for part in _details(method, own)),
    ]
    write_page(path, "Evaluation", parts, overwrite)


def _pairs(groups: ByMethod) -> Iterator[Html]:
    rows = []
    for first, second in combinations(groups, 2):
        gaps = [
            (a.patient, a.dice - b.dice)
            for a, b in zip(groups[first], groups[second], strict=True)
            if isinstance(a.dice, float) and isinstance(b.dice, float)
        ]
        rows.append([first, second, _interval(gaps), f"{sum(gap > 0 for _, gap in gaps)} of {len(gaps)}"])
    if rows:
        yield tag("h2", "Methods in pairs, on the same cases")
        yield table(["First", "Second", "Dice, first minus second", "First is better in"], rows)


def _details(method: str, scores: list[Score]) -> Iterator[Html]:
    def total(name: str) -> str:
        return f"{sum(getattr(each, name) for each in scores):,}"

    yield tag("h2", method)
    rows = [
        ["Tumour in the reference", total("true_positive"), total("false_negative")],
        ["Not tumour in the reference", total("false_positive"), total("true_negative")],
    ]
    yield table(["Confusion matrix, in voxels", "Outlined", "Not outlined"], rows)
    ranked = sorted(((each.dice, each) for each in scores if isinstance(each.dice, float)), key=lambda pair: -pair[0])
    chosen = zip(("Best", "Median", "Worst"), (0, len(ranked) // 2, -1), strict=True) if ranked else ()
    cards = [
        figure(ranked[n][1].picture, f"{title}: {ranked[n][1].case}, Dice {ranked[n][0]:.3f}") for title, n in chosen
    ]
    yield tag("div", *cards, class_="cards")
    yield tag("p", "The reference is green and the result red.")
    for score in scores:
        if note := f"{score.message} {score.flags}".strip():
            yield tag("p", f"{score.case}: {note}", class_="flag")

"""Plots, as PNG bytes."""

import io
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

import numpy as np

from GliomaSegLib.geometry import Array
from GliomaSegLib.libraries import require


def _axes(count: int = 1, width: float = 6.4) -> list[Any]:
    rows = -(-count // 3)
    figure = require("matplotlib.figure").Figure(figsize=(width, 3.2 * rows), layout="constrained")
    axes = [figure.add_subplot(rows, min(count, 3), n + 1) for n in range(count)]
    for each in axes:
        each.grid(alpha=0.3)
    return axes


def _png(axes: Any) -> bytes:
    buffer = io.BytesIO()
    axes.figure.savefig(buffer, format="png", dpi=100, metadata={"Software": None})
    return buffer.getvalue()


def lines(
    series: Mapping[str, tuple[Sequence[Any], Sequence[float]]], x_label: str, y_label: str, from_zero: bool = False
) -> bytes:
    (axes,) = _axes()
    for name, (x, y) in series.items():
        axes.plot(x, y, marker="o", markersize=4, label=name)
    if isinstance(x[0], date):
        axes.figure.autofmt_xdate()
    else:
        axes.xaxis.get_major_locator().set_params(integer=True)
    axes.set(xlabel=x_label, ylabel=y_label)
    if from_zero:
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
    axes.legend()
    return _png(axes)


def learning_curve(points: Sequence[Mapping[str, float]]) -> bytes:
    """The first key of each point is its place along the curve."""
    x, *names = points[0]
    series = {
        name.replace("_", " "): ([point[x] for point in points], [point[name] for point in points]) for name in names
    }
    return lines(series, x, "")


def box_plots(values: Mapping[str, Mapping[str, Array]]) -> bytes:
    """A panel for each measure, with a box for each method."""
    panels = _axes(len(values), 10)
    for axes, (measure, by_method) in zip(panels, values.items(), strict=True):
        axes.boxplot(list(by_method.values()), tick_labels=list(by_method))
        axes.set(title=measure, ylim=(-0.02, 1.02))
        axes.tick_params("x", rotation=30)
    return _png(panels[0])


def bland_altman(volumes_ml: Mapping[str, tuple[Array, Array]]) -> bytes:
    """For each method, its volumes and the reference's: their difference against their mean."""
    panels = _axes(len(volumes_ml), min(10, 5 * len(volumes_ml)))
    for axes, (method, (found, wanted)) in zip(panels, volumes_ml.items(), strict=True):
        difference = found - wanted
        bias, spread = difference.mean(), 1.96 * np.std(difference, ddof=min(1, len(difference) - 1))
        axes.scatter((found + wanted) / 2, difference, s=14)
        for level, style in (bias, "-"), (bias - spread, "--"), (bias + spread, "--"):
            axes.axhline(level, color="grey", linestyle=style)
        axes.set(
            title=f"{method}: {bias:+.1f} ± {spread:.1f} ml",
            xlabel="Mean volume (ml)",
            ylabel="Method − reference (ml)",
        )
    return _png(panels[0])

"""The printable page for one case."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from GliomaSegLib.analysis.compare import compare, differences, select_comparable
from GliomaSegLib.analysis.disease import add_cavity, as_result, check_result, merge_flags
from GliomaSegLib.analysis.measure import Measurements, measure_result, merge_cavities
from GliomaSegLib.analysis.values import as_pairs, as_table
from GliomaSegLib.mask import Mask
from GliomaSegLib.placement import place_on_scan
from GliomaSegLib.report.page import Html, check_page_extension, figure, table, tag, write_page
from GliomaSegLib.report.pictures import png, three_planes
from GliomaSegLib.report.plots import lines
from GliomaSegLib.result import Result
from GliomaSegLib.scan import Scan
from GliomaSegLib.sequences import TITLES

if TYPE_CHECKING:
    from GliomaSegLib.analysis.followup import FollowUp

MOST_LISTED_LESIONS = 25


def write_report(
    path: str | Path,
    scan: Scan,
    result: Result,
    *,
    reference: Result | Mask | None = None,
    trend: "FollowUp | None" = None,
    criteria: str = "rano",
    leave_out: Result | Mask | None = None,
    patient: str = "",
    overwrite: bool = False,
) -> tuple[str, ...]:
    """Write the page, and return the flags that head it. It names nobody unless `patient` is given, and no file.

    Raises:
        GliomaSegError: If a mask belongs to another scan, or `reference` is of another structure.
    """
    check_page_extension(Path(path))
    result = add_cavity(check_result(result, scan), leave_out, scan)
    measured = measure_result(result, criteria)
    flags = list(measured.flags)
    parts = [
        figure(png(three_planes(scan, result.segments)), f"{TITLES[scan.sequence]}: axial, coronal and sagittal."),
        tag("p", *(_swatch(segment.name, segment.colour) for segment in result.segments)),
        *_describe_measurements(measured, merge_cavities(result) is not None),
    ]
    if reference is not None:
        reference = place_on_scan(as_result(reference), scan, "The reference")
        mask, reference_mask, comparison_flags = select_comparable(result, reference)
        flags += [f"Reference: {flag}" if flag in reference.flags else flag for flag in comparison_flags]
        parts += _comparison(scan, mask, reference_mask)
    if trend:
        flags += [f"Visit of {visit.date}: {flag}" for visit in trend.visits for flag in visit.flags]
        if all(scan.identity.matches(identity) is False for identity in trend.scan_identities):
            flags.append("The scan is none of the follow-up's visits; check that both are of the same patient.")
        parts += trend_parts(trend)
    unique_flags = merge_flags(flags)
    header = [tag("p", f"Patient: {patient}")] if patient else []
    header += [tag("p", flag, class_="flag") for flag in unique_flags]
    write_page(Path(path), "Tumour measurements", [*header, *parts, tag("h2", "Method"), _method(result)], overwrite)
    return unique_flags


def write_follow_up_page(path: Path, outcomes: Mapping[str, "FollowUp | str"], overwrite: bool = False) -> None:
    """Write each patient's follow-up, or the error that prevented it. A single patient is not named."""
    parts = []
    for patient, outcome in outcomes.items():
        if len(outcomes) > 1:
            parts.append(tag("h1", f"Patient {patient}"))
        parts += [tag("p", outcome, class_="flag")] if isinstance(outcome, str) else trend_parts(outcome)
    write_page(path, "Follow-up", parts, overwrite)


def _swatch(name: str, colour: tuple[float, ...]) -> Html:
    red, green, blue = (round(255 * part) for part in colour)
    return tag("span", tag("span", "■ ", style=f"color: rgb({red},{green},{blue})"), name, "\N{EM SPACE}")


def _describe_measurements(measured: Measurements, has_cavity: bool) -> Iterator[Html]:
    yield tag("h2", "Measurements")
    cavity = " The marked cavity is left out." if has_cavity else ""
    yield tag(
        "p",
        f"Total volume {measured.volume_ml:.2f} ml. Diameters are axial; measurable is by {measured.criteria}.{cavity}",
    )
    yield table(*as_table(measured.segments))
    yield table(*as_table(sorted(measured.lesions, key=lambda each: -each.volume_ml)[:MOST_LISTED_LESIONS]))
    if (rest := len(measured.lesions) - MOST_LISTED_LESIONS) > 0:
        yield tag("p", f"{rest} smaller lesions are counted above but not listed.")


def _comparison(scan: Scan, mask: Mask, reference: Mask) -> Iterator[Html]:
    pairs, parts = as_pairs(compare(mask, reference)), differences(mask, reference)
    yield tag("h2", "Comparison with the reference")
    yield table((), [left + right for left, right in zip(pairs[:8], pairs[8:], strict=True)])
    yield figure(png(three_planes(scan, parts.segments)), "Agreed in green, missed in blue, extra in red.")


def trend_parts(trend: "FollowUp") -> list[Html]:
    from GliomaSegLib.analysis.followup import TEXT_FIELDS

    reasons = [(visit.date, *row) for visit in trend.visits for row in visit.list_categories()]
    series = {"All lesions": ([each.date for each in trend.visits], [each.volume_ml for each in trend.visits])}
    return [
        tag("h2", f"Follow-up by {trend.criteria}"),
        figure(lines(series, "", "Volume (ml)", from_zero=True), "Volume over time."),
        table(*as_table(trend.visits, omit=TEXT_FIELDS)),
        table(("Date", "By", "Imaging", "Reason"), reasons),
        *(tag("p", f"{visit.date}: {flag}", class_="flag") for visit in trend.visits for flag in visit.flags),
        table(*as_table(trend.lesions)),
        *(tag("p", note) for note in trend.notes),
    ]


def _method(result: Result) -> Html:
    facts = result.provenance
    if "method" not in facts:
        return tag("p", "The segmentation does not say how it was made: by hand, or by another program.")
    model = "{name} ({digest})".format(**facts["model"]) if facts.get("model") else "none"
    settings = ", ".join(f"{name} {value}" for name, value in facts.get("settings", {}).items())
    made = f"{facts['method']}, GliomaSeg {facts.get('version')}; model {model}; {settings}."
    return tag("p", made, " Any later edits by hand are included.")

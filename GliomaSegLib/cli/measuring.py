"""The measure, followup, carry and report commands."""

import sys
from argparse import Namespace
from dataclasses import fields, replace
from typing import TYPE_CHECKING

from GliomaSegLib.analysis.disease import (
    find_unidentified,
    get_structure_mask,
    merge_unknown_segments,
    select_segments,
)
from GliomaSegLib.analysis.values import as_json, as_rows, as_table
from GliomaSegLib.cli.segmentation_input import read_reference, read_segmentation
from GliomaSegLib.cli.terminal import guard_output, print_flags, print_json, print_table, sequence_of
from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.io.images import read_scan
from GliomaSegLib.io.segmentations import check_name, read_result, write_result
from GliomaSegLib.io.tables import OUTPUT_EXTENSIONS, write_table
from GliomaSegLib.report.page import check_page_extension
from GliomaSegLib.result import Result
from GliomaSegLib.scan import Scan
from GliomaSegLib.sequences import sequence_named
from GliomaSegLib.terminology import get_default_structure

if TYPE_CHECKING:
    from GliomaSegLib.analysis.followup import FollowUp


def _read_inputs(options: Namespace) -> tuple[Result, Scan | None]:
    """Return the chosen segments with any cavity among the others, and the scan if `options.image` is given."""
    guard_output(options)
    scan = read_scan(options.image, options.sequence or "t1c", options.series) if options.image else None
    result, _ = read_segmentation(Namespace(**vars(options) | {"segment": []}), scan)
    result = select_segments(result, options.segment)
    return _merge_selected_labels(result, options) if options.enhancing else result, scan


def _merge_selected_labels(result: Result, options: Namespace) -> Result:
    """Return `result` with its unidentified segments as one tumour, if `options.segment` selected them."""
    return merge_unknown_segments(result) if options.segment and find_unidentified(result.segments) else result


def _read_cavity(options: Namespace, scan: Scan | None) -> Result | None:
    if not options.cavity:
        return None
    grid, identity = (scan.grid, scan.uids) if scan else (None, None)
    return read_result(options.cavity, grid, ignore_source=options.ignore_source, identity=identity)


def check_split_options(options: Namespace) -> None:
    """Raise GliomaSegError for a combination of --enhancing, --whole and --sequence that cannot work."""
    if options.whole and not options.enhancing:
        raise GliomaSegError("--whole only serves to split a core; add --enhancing.")
    if options.whole_image and not options.whole:
        raise GliomaSegError("--whole-image is the scan of a FLAIR mask; add that mask with --whole.")
    if options.whole_series and not options.whole_image:
        raise GliomaSegError("--whole-series chooses a series of --whole-image; add that option.")
    if options.enhancing and options.sequence and sequence_named(options.sequence) != "t1c":
        raise GliomaSegError(f"The enhancing part is found on contrast T1, not {options.sequence}; give that scan.")


def split(result: Result, scan: Scan | None, options: Namespace) -> Result:
    """Return `result` with its core split as --enhancing, --whole and --whole-image ask."""
    from GliomaSegLib.analysis.subregions import split_result
    from GliomaSegLib.appearance import looks_like

    check_split_options(options)
    if scan and not (options.sequence or result.provenance.get("sequence") or looks_like(scan.head) == "t1"):
        raise GliomaSegError(
            "The enhancing part is found on contrast T1, and the scan is not recognised as T1; "
            "give that scan, or add --sequence t1c if this is it."
        )
    whole_scan = read_scan(options.whole_image, "flair", options.whole_series) if options.whole_image else None
    whole = None
    if options.whole and scan:
        source = whole_scan or scan
        whole = read_result(options.whole, source.grid, ignore_source=options.ignore_source, identity=source.uids)
    return split_result(result, scan, whole, whole_scan)


def measure_one(options: Namespace) -> None:
    from GliomaSegLib.analysis.measure import Lesion, measure_result

    extension = options.out.suffix.lower() if options.out else ".csv"
    if extension not in (*OUTPUT_EXTENSIONS, ".nrrd"):
        raise GliomaSegError(
            f"{options.out.name} has the wrong ending; end it with .csv, .tsv or .xlsx for the lesions, "
            "or .seg.nrrd for the segments."
        )
    check_split_options(options)
    result, scan = _read_inputs(options)
    if options.enhancing:
        result = split(result, scan, options)
    measured = measure_result(result, options.criteria, _read_cavity(options, scan), scan)
    if extension == ".nrrd":
        write_result(result, options.out, options.overwrite)
    elif options.out:
        columns = [field.name for field in fields(Lesion) if field.metadata]
        write_table(options.out, as_rows(measured.lesions), columns, options.overwrite)
    print_flags(measured.flags)
    if options.json:
        print_json(measured)
        return
    for head, rows in as_table(measured.lesions), as_table(measured.segments):
        print_table(head, [*rows, [""] * len(head)])
    print(f"Total volume: {measured.volume_ml:.2f} ml. Measurable is by {measured.criteria}.")


def follow(options: Namespace) -> int:
    """Assess each patient of a list. In a list of many, one patient's failure does not stop the others."""
    from GliomaSegLib.analysis.visits import read_visit_list

    if options.out:
        check_page_extension(options.out)
    visit_list = read_visit_list(options.visits, options.sequence, options.baseline)
    guard_output(options, *visit_list.list_files())
    print_flags(visit_list.flags)
    has_many = len(visit_list.patients) > 1
    outcomes: dict[str, FollowUp | str] = {}
    for series in visit_list.patients:
        prefix = f"{series.patient}: " if has_many else ""
        try:
            trend = outcomes[series.patient] = series.assess(options.criteria, options.structure)
        except GliomaSegError as error:
            if not has_many:
                raise
            outcomes[series.patient] = str(error)
            print(f"gliomaseg: {prefix}{error}", file=sys.stderr)
        else:
            print_flags(f"{prefix}{visit.date}: {flag}" for visit in trend.visits for flag in visit.flags)
    if options.out:
        from GliomaSegLib.report.case import write_follow_up_page

        write_follow_up_page(options.out, outcomes, options.overwrite)
    if options.json:
        records = [
            as_json({"error": outcome} if isinstance(outcome, str) else outcome) for outcome in outcomes.values()
        ]
        named_records = [{"patient": patient} | record for patient, record in zip(outcomes, records, strict=True)]
        print_json({"patients": named_records} if has_many else records[0])
    else:
        for patient, outcome in outcomes.items():
            if has_many:
                print_table([f"Patient {patient}"], [])
            print(outcome) if isinstance(outcome, str) else _print_follow_up(outcome)
    return int(any(isinstance(outcome, str) for outcome in outcomes.values()))


def _print_follow_up(trend: "FollowUp") -> None:
    from GliomaSegLib.analysis.followup import TEXT_FIELDS

    print_table(*as_table(trend.visits, omit=TEXT_FIELDS))
    print("", *trend.describe_visits(), "", sep="\n")
    print_table(*as_table(trend.lesions))
    print("", f"By {trend.criteria}.", *trend.notes, "", sep="\n")


def carry_over(options: Namespace) -> None:
    from GliomaSegLib.analysis.propagation import carry_result

    check_name(options.out)
    guard_output(options)
    earlier = read_scan(options.earlier, options.sequence or "t1c", options.earlier_series)
    before = read_result(
        options.segmentation,
        earlier.grid,
        labels=options.labels,
        ignore_source=options.ignore_source,
        identity=earlier.uids,
    )
    before = _merge_selected_labels(select_segments(before, options.segment), options)
    earlier = replace(earlier, sequence=sequence_of(options, before.provenance.get("sequence")))
    later = read_scan(options.image, earlier.sequence, options.series)
    result = carry_result(before, earlier, later, model=options.model, gpu=options.gpu)
    write_result(result, options.out, options.overwrite)
    print_flags([*(f"Earlier mask: {flag}" for flag in before.flags), *result.flags])
    structure = get_default_structure(later.sequence)
    before_ml, after_ml = (get_structure_mask(masks, structure).volume_ml for masks in (before, result))
    print(f"{before_ml:.2f} ml before, {after_ml:.2f} ml now")
    print("The search for new lesions can miss small ones; read the scan.")


def report(options: Namespace) -> None:
    from GliomaSegLib.report.case import write_report

    check_page_extension(options.out)
    check_split_options(options)
    if not options.visits and (options.baseline or options.structure):
        raise GliomaSegError("--baseline and --structure apply to a follow-up; add --visits.")
    result, scan = _read_inputs(options)
    assert scan is not None
    if not options.sequence:
        scan = replace(scan, sequence=sequence_of(options, result.provenance.get("sequence")))
    trend = None
    if options.visits:
        from GliomaSegLib.analysis.visits import read_visit_list

        visit_list = read_visit_list(options.visits, scan.sequence, options.baseline)
        print_flags(visit_list.flags)
        trend = visit_list.find_patient(options.image).assess(options.criteria, options.structure)
    reference = read_reference(options, scan.grid, scan) if options.reference else None
    flags = write_report(
        options.out,
        scan,
        split(result, scan, options) if options.enhancing else result,
        reference=reference.only(options.reference_segment) if reference else None,
        trend=trend,
        criteria=options.criteria,
        leave_out=_read_cavity(options, scan),
        patient=options.patient,
        overwrite=options.overwrite,
    )
    print_flags(flags)

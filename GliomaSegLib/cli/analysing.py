"""The compare, radiomics and export commands."""

from argparse import Namespace
from dataclasses import replace

from GliomaSegLib.analysis.values import as_pairs, as_rows
from GliomaSegLib.cli.segmentation_input import ScanFile, read_reference, read_segmentation
from GliomaSegLib.cli.terminal import guard_output, print_csv, print_flags, print_json, print_table
from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.io.images import read_grid, read_scan, suffix_of
from GliomaSegLib.io.segmentations import check_name, read_result, write_result
from GliomaSegLib.io.tables import check_table_extension, write_table
from GliomaSegLib.mask import Mask
from GliomaSegLib.plausibility import IMPLAUSIBLE, flag_implausible
from GliomaSegLib.result import Result
from GliomaSegLib.scan import Scan
from GliomaSegLib.terminology import Structure


def compare_two(options: Namespace) -> None:
    from GliomaSegLib.analysis.compare import compare, differences, select_comparable

    guard_output(options)
    if options.out:
        check_name(options.out)
    if options.image:
        scan_file = ScanFile(options)
        result = scan_file.place_result(
            scan_file.read_result(options.segmentation, options.labels, options.ignore_source)
        )
        reference = scan_file.place_result(read_reference(options, scan_file.grid), "The reference")
    else:
        # Contours have no pixels of their own, so they take the reference's, as they do in the reverse order.
        is_dicom_against_volume = not suffix_of(options.segmentation) and suffix_of(options.reference)
        grid = read_grid(options.reference) if is_dicom_against_volume else None
        result = read_result(options.segmentation, grid, labels=options.labels, ignore_source=options.ignore_source)
        reference = read_reference(options, result.grid)
    mask, reference_mask, flags = select_comparable(result, reference, options.segment, options.reference_segment)
    flags = _add_plausibility_flags(flags, [mask, reference_mask])
    comparison = replace(compare(mask, reference_mask, options.tolerance, options.lesions), flags=flags)
    if options.out:
        write_result(differences(mask, reference_mask).with_flags(*flags), options.out, options.overwrite)
    print_flags(flags)
    print_json(comparison) if options.json else print_table((), as_pairs(comparison))


def features(options: Namespace) -> None:
    from GliomaSegLib.analysis.radiomics import radiomics

    guard_output(options)
    if options.out:
        check_table_extension(options.out)
    scan = read_scan(options.image, series=options.series)
    result, _ = read_segmentation(options, scan)
    records = radiomics(scan, result.segments, options.bins, options.voxel_mm)
    if not records:
        raise GliomaSegError("Every feature is undefined, because the segmentation has no segment; choose another.")
    if options.out:
        write_table(options.out, as_rows(records), overwrite=options.overwrite)
    print_flags(_add_plausibility_flags(result.flags, [_get_tumour_mask(result)], scan))
    if options.json:
        print_json(records)
    elif not options.out:
        print_csv(as_rows(records))


def convert(options: Namespace) -> None:
    from GliomaSegLib.io.export import export, format_of

    format_of(options.out, options.format)
    result, _ = read_segmentation(options)
    result = result.with_flags(*_add_plausibility_flags(result.flags, [_get_tumour_mask(result)]))
    export_flags = export(
        result, options.out, options.format, dicom=options.image, series=options.series, overwrite=options.overwrite
    )
    print_flags(result.flags + export_flags)


def _get_tumour_mask(result: Result) -> Mask:
    return replace(
        result, segments=tuple(each for each in result.segments if each.structure is not Structure.CAVITY)
    ).mask


def _add_plausibility_flags(flags: tuple[str, ...], masks: list[Mask], scan: Scan | None = None) -> tuple[str, ...]:
    if any(flag.startswith(IMPLAUSIBLE) for flag in flags):
        return flags
    return tuple(dict.fromkeys([*flags, *(flag for mask in masks for flag in flag_implausible(mask, scan))]))

"""Every command's arguments."""

import re
from argparse import Action, ArgumentParser, Namespace
from pathlib import Path
from typing import Any, NoReturn

from GliomaSegLib import __version__
from GliomaSegLib.cli.segment_arguments import add_reference_arguments, add_segment_arguments
from GliomaSegLib.methods import NAMES

METHODS = ", ".join(NAMES)


class Parser(ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # so that -12,30,4 is a value, not an option

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"gliomaseg: {message}; see '{self.prog} --help'.\n")


class StoreOnce(Action):
    """Stores an option's value, and refuses a second one, which argparse would let replace the first."""

    def __call__(
        self, parser: ArgumentParser, namespace: Namespace, values: Any, option_string: str | None = None
    ) -> None:
        if getattr(namespace, self.dest) not in (None, values):
            parser.error(f"{option_string} takes one file, but is given twice")
        setattr(namespace, self.dest, values)


def parser() -> Parser:
    root = Parser(prog="gliomaseg", description="Outline, measure and compare brain tumours on MRI. For research use.")
    root.add_argument("--version", action="version", version=__version__)
    commands = root.add_subparsers(required=True, metavar="COMMAND")
    for name, run, summary, *groups in COMMANDS:
        command = commands.add_parser(name, help=summary, description=summary)
        command.set_defaults(run=run)
        for group in groups:
            group(command)
        command.add_argument("--debug", action="store_true", help="show a traceback on failure")
    return root


def _out(what: str, required: bool = True) -> Any:
    def add(command: Parser) -> None:
        command.add_argument("--out", type=Path, required=required, help=what)
        command.add_argument("--overwrite", action="store_true", help="replace existing files, though never an input")

    return add


def _file(name: str, what: str, **options: Any) -> Any:
    return lambda command: command.add_argument(name, type=Path, action=StoreOnce, help=what, **options)


def _sequence(command: Parser) -> None:
    command.add_argument("--sequence", help="flair (outlines the whole tumour) or t1c (its core)")


def _series(command: Parser) -> None:
    command.add_argument("--series", help="the number or UID of a series in a DICOM folder")


def _json(command: Parser) -> None:
    command.add_argument("--json", action="store_true", help="print JSON")


def _running(command: Parser) -> None:
    command.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="a setting; see 'methods'")
    command.add_argument(
        "--gpu", action="store_true", help="run networks on CUDA; its start-up pays only on long lists"
    )


def _method(command: Parser) -> None:
    command.add_argument("--method", default="guided", help=f"{METHODS} (default: guided)")
    command.add_argument(
        "--model", type=Path, action=StoreOnce, help="a model from 'train', in place of the bundled one"
    )
    _running(command)


def _prompts(command: Parser) -> None:
    group = command.add_argument_group("prompts")
    for name, what in (
        ("seeds", "markups: 'tumour' points"),
        ("exclude", "markups: 'not tumour' points"),
        ("boxes", "markups: ROIs"),
        ("outlines", "markups: closed curves"),
        ("labelled", "a segmentation of one slice"),
        ("mask", "a segmentation to refine"),
    ):
        group.add_argument(f"--{name}", type=Path, action=StoreOnce, metavar="FILE", help=what)
    for name, metavar, what in (
        ("seed", "R,A,S", "a 'tumour' point in millimetres, as Slicer shows it"),
        ("not-tumour", "R,A,S", "a 'not tumour' point"),
        ("box", "R,A,S,R,A,S", "two opposite corners of a box"),
    ):
        group.add_argument(f"--{name}", action="append", nargs="+", default=[], metavar=metavar, help=what)
    group.add_argument("--lps", action="store_true", help="typed coordinates are LPS, as in DICOM")
    group.add_argument(
        "--also", action="append", default=[], metavar="SEQUENCE=FILE", help="for a multi-sequence model"
    )


def _enhancing(command: Parser) -> None:
    command.add_argument("--enhancing", action="store_true", help="on t1c, split off the enhancing part of the core")
    command.add_argument(
        "--whole",
        type=Path,
        action=StoreOnce,
        metavar="FILE",
        help="with --enhancing, a FLAIR mask; the rest is oedema",
    )
    command.add_argument(
        "--whole-image", type=Path, action=StoreOnce, metavar="FILE", help="the FLAIR scan of --whole, to register it"
    )
    command.add_argument("--whole-series", metavar="SERIES", help="as --series, for --whole-image")


def _add_source_argument(command: Parser) -> None:
    command.add_argument(
        "--ignore-source", action="store_true", help="accept a --mask, --labelled or --whole made on another scan"
    )


def _add_follow_up_arguments(command: Parser) -> None:
    command.add_argument(
        "--baseline", metavar="DATE", help="default: the list's baseline column, else the earliest visit"
    )
    command.add_argument(
        "--structure", type=str.lower, choices=("enhancing", "core", "whole"), help="default: one that every visit has"
    )


def _add_carry_arguments(command: Parser) -> None:
    command.add_argument("--earlier-series", metavar="SERIES", help="as --series, for the earlier scan")
    command.add_argument("--model", type=Path, action=StoreOnce, help="a guided model from 'train'")
    command.add_argument("--gpu", action="store_true", help="run networks on CUDA")


def _criteria(command: Parser) -> None:
    command.add_argument("--criteria", default="rano", type=str.lower, choices=("rano", "rano-bm"))


def _batch(command: Parser) -> None:
    command.add_argument("--workers", type=int, help="processes (default: one for each core that memory allows)")
    command.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask scheduler's workers")


def _train(command: Parser) -> None:
    command.add_argument("--method", required=True, help="any but texture-svm")
    command.add_argument("--seed", type=int, default=0)
    command.add_argument("--validation", type=float, default=0.17, metavar="SHARE", help="patients held out (0.17)")
    group = command.add_argument_group("networks")
    group.add_argument(
        "--from", dest="start_from", default="", metavar="MODEL", help="fine-tune this file, or 'bundled'"
    )
    group.add_argument("--steps", type=int, default=0, help="default: 6000, or 1000 when fine-tuning")
    group.add_argument("--rate", type=float, default=0, help="the peak learning rate")
    group.add_argument("--batch", type=int, default=0, help="examples in a step")
    group.add_argument(
        "--minutes", type=float, default=0, help="end the run after this time, if that comes before --steps"
    )
    group.add_argument(
        "--architecture",
        default="zoom",
        choices=("zoom", "multisequence", "paper"),
        help="multisequence: any subset of four sequences; paper: unet's 2D U-Net",
    )


def _pack(command: Parser) -> None:
    command.add_argument("--voxel-mm", type=float, default=0.9, help="finer voxels are averaged to this size (0.9)")


def _evaluate(command: Parser) -> None:
    command.add_argument("--method", action="append", required=True, help=f"{METHODS}; may be repeated")
    command.add_argument("--model", action="append", default=[], type=Path, help="a model for one of the methods")
    command.add_argument("--prompt", action="append", default=[], choices=("seeds", "boxes", "outlines", "labelled"))
    _running(command)


def _compare(command: Parser) -> None:
    add_reference_arguments(command)
    command.add_argument("--tolerance", type=float, default=1.0, metavar="MM", help="for surface Dice (1)")
    command.add_argument(
        "--lesions", default="glioma", choices=("glioma", "metastases"), help="BraTS lesion-wise rules"
    )


def _radiomics(command: Parser) -> None:
    command.add_argument("--bins", type=int, default=32, help="grey levels (32)")
    command.add_argument("--voxel-mm", type=float, default=0, help="resample to cubes of this size (default: do not)")


def _report(command: Parser) -> None:
    command.add_argument("--reference", type=Path, action=StoreOnce, help="a segmentation to compare with")
    add_reference_arguments(command)
    command.add_argument("--visits", type=Path, action=StoreOnce, help="the list of a follow-up")
    command.add_argument("--patient", default="", metavar="NAME", help="print this name on the page")


def _format(command: Parser) -> None:
    command.add_argument("--format", choices=("nrrd", "nifti", "stl", "seg", "rtstruct"), help="default: by the ending")


IMAGE = _file("image", "a NIfTI, NRRD or MetaImage file, or a DICOM folder")
CASES = _file("cases", "a case list (.csv or .xlsx), or a folder in BraTS or BIDS layout")
SOURCES = _file("cases", "case lists with a truth column, BraTS folders, or packs", nargs="+")
SEGMENTATION = _file("segmentation", ".seg.nrrd, a label map, DICOM SEG or RTSTRUCT")
SCAN = _file("--image", "the scan")
CAVITY = _file("--cavity", "a resection cavity: it is left out, and its rim is not measurable")
EXPORT_HELP = "ending in .seg.nrrd, .nii.gz, .stl, .seg.dcm or .rt.dcm"
# fmt: off
COMMANDS: list[tuple[Any, ...]] = [
    ("demo", "segmenting:demo", "Run every method on a made-up head.", _out("a folder")),
    ("methods", "segmenting:methods", "List the methods, their prompts and their settings."),
    ("segment", "segmenting:segment_one", "Outline the tumour in one scan.",
     IMAGE, _sequence, _series, _method, _prompts, _enhancing, _add_source_argument, _out(EXPORT_HELP)),
    ("batch", "segmenting:segment_many", "Outline every case of a list; run it again to resume.",
     CASES, _sequence, _method, _batch, _out("a folder")),
    ("compare", "analysing:compare_two", "Compare a segmentation with a reference.",
     SEGMENTATION, _file("reference", "the segmentation to compare with"), SCAN, _series, add_segment_arguments, _compare, _json,
     _out("a .seg.nrrd of the agreed, missed and extra voxels", required=False)),
    ("try-all", "segmenting:try_all_methods", "Rank every method that the prompts allow against a reference.",
     IMAGE, _file("reference", "the manual segmentation"), _sequence, _series, add_segment_arguments, _prompts, _json),
    ("measure", "measuring:measure_one", "Give each lesion's volume and diameters.",
     SEGMENTATION, SCAN, _sequence, _series, add_segment_arguments, _enhancing, CAVITY, _criteria, _json,
     _out("a .csv or .xlsx of the lesions, or a .seg.nrrd of the measured segments", required=False)),
    ("radiomics", "analysing:features", "Give IBSI shape, first-order and texture features.",
     SEGMENTATION, _file("--image", "the scan", required=True), _series, add_segment_arguments, _radiomics, _json,
     _out("a CSV file", required=False)),
    ("followup", "measuring:follow", "Match lesions over dated scans; give the imaging part of a RANO assessment.",
     _file("visits", "a .csv or .xlsx with the columns date, image, sequence and mask; for many patients, patient"),
     _sequence, _criteria, _add_follow_up_arguments, _json, _out("a page with the plot and tables", required=False)),
    ("carry", "measuring:carry_over", "Outline a new scan from an earlier scan's mask, and search it for new lesions.",
     SEGMENTATION, _file("earlier", "the scan that it was drawn on"), _file("image", "the new scan"), _sequence,
     _series, add_segment_arguments, _add_carry_arguments, _out("a .seg.nrrd file")),
    ("report", "measuring:report", "Write a printable page for one case.",
     SEGMENTATION, _file("--image", "the scan", required=True), _sequence, _series, add_segment_arguments, _enhancing, CAVITY,
     _criteria, _report, _add_follow_up_arguments, _out("an .html file")),
    ("export", "analysing:convert", "Write a segmentation as NIfTI, STL, DICOM SEG or RTSTRUCT.",
     SEGMENTATION, _file("--image", "the scan; its DICOM folder for SEG and RTSTRUCT"), _series, add_segment_arguments, _format,
     _out(EXPORT_HELP)),
    ("train", "learning:train_model", "Train a model on your own cases; run it again to resume.",
     SOURCES, _sequence, _train, _out("the model file")),
    ("pack", "learning:pack", "Pack labelled cases into one small file to train from elsewhere.",
     SOURCES, _sequence, _pack, _out("an .npz file")),
    ("evaluate", "learning:evaluate_methods", "Score methods on labelled cases.",
     CASES, _sequence, _evaluate, _out("a folder")),
]
# fmt: on

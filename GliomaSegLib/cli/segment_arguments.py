"""The options of every command that reads a segmentation."""

from argparse import ArgumentParser

LABELS_HELP = "brats-2023, brats-2021, brats-paediatric, or a list such as 1=necrosis,2=oedema,4=enhancing"


def add_segment_arguments(command: ArgumentParser) -> None:
    command.add_argument(
        "--segment", action="append", default=[], metavar="NAME", help="a name, label value or structure (default: all)"
    )
    command.add_argument("--labels", help=f"the structure of each label: {LABELS_HELP}")
    command.add_argument(
        "--ignore-source", action="store_true", help="accept a segmentation that records another source scan"
    )


def add_reference_arguments(command: ArgumentParser) -> None:
    command.add_argument(
        "--reference-segment", action="append", default=[], metavar="NAME", help="default: the same structure"
    )
    command.add_argument("--reference-labels", metavar="LABELS", help="as --labels, for the reference")

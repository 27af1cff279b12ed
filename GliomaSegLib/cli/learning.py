"""The commands that need labelled cases."""

from argparse import Namespace
from dataclasses import fields
from pathlib import Path

from GliomaSegLib.cli.terminal import guard_output, pairs, print_flags, print_table, progress_bar
from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.training.plan import Plan

PACK_PRIVACY_NOTICE = (
    "The pack holds the images, with the face wherever a scan shows it, and the case names; treat it as patient data."
)


def train_model(options: Namespace) -> None:
    from GliomaSegLib.training.train import train

    guard_output(options, Path(options.start_from))
    choices = {each.name: getattr(options, each.name) for each in fields(Plan)}
    with progress_bar() as progress:
        model = train(
            options.cases,
            options.method,
            options.out,
            sequence=options.sequence,
            overwrite=options.overwrite,
            progress=progress,
            **choices,
        )
    print(f"Trained on {model.details['scans']} scans; wrote {options.out}")
    if (dice := model.details["validation_dice"]) is not None:
        print(f"Mean Dice on {model.details['held_out_scans']} held-out scans: {dice:.3f}")


def pack(options: Namespace) -> None:
    from GliomaSegLib.training.cases import write_pack
    from GliomaSegLib.training.train import pack_cases

    if options.out.suffix != ".npz" or not 0.3 <= options.voxel_mm <= 5:
        raise GliomaSegError("A pack ends in .npz and has voxels of 0.3 to 5 mm; correct that.")
    guard_output(options)
    with progress_bar() as progress:
        cases = pack_cases(options.cases, options.sequence, options.voxel_mm, progress)
    write_pack(cases, options.out, options.overwrite)
    print(f"Packed {len(cases)} scans into {options.out.stat().st_size / 1e6:.1f} MB")
    print_flags([PACK_PRIVACY_NOTICE])


def evaluate_methods(options: Namespace) -> int:
    from GliomaSegLib.evaluation.evaluate import evaluate
    from GliomaSegLib.evaluation.summary import summary_table

    passed_on = {name: getattr(options, name) for name in ("sequence", "gpu", "overwrite")}
    passed_on |= {"prompts": options.prompt, "settings": pairs(options.set, "--set"), "models": options.model}
    with progress_bar() as progress:
        scores = evaluate(options.cases, options.method, options.out, progress=progress, **passed_on)
    print_table(*summary_table(scores))
    print(f"See {options.out / 'evaluation.html'}")
    return int(any(score.message for score in scores))

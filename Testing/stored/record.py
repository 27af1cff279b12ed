"""Write the fixtures in `0.1.0/`. Runs only against the source of commit 68399aa; the tests do not import it.

    PYTHONPATH=OLD_CHECKOUT .venv/latest/bin/python Testing/stored/record.py files networks interface
    PYTHONPATH=OLD_CHECKOUT .venv/slicer/bin/python Testing/stored/record.py scene

Every input is a synthetic phantom. Models are xz-compressed afterwards, so they decompress to the bytes that 0.1.0 wrote.
"""

import contextlib
import json
import lzma
import re
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from snapshot import describe_commands, describe_outputs, describe_result, describe_signature

import GliomaSegLib as lib
from GliomaSegLib.cli.main import main
from GliomaSegLib.models import Model, read_model
from GliomaSegLib.phantom import TUMOUR_RAS, phantom

OLD_CHECKOUT = Path(lib.__file__).parents[1]
OUTPUT_DIRECTORY = Path(__file__).resolve().parent / "0.1.0"
# results.csv holds absolute paths, so the batch runs in a directory whose name says nothing about the machine.
BATCH_ROOT = Path("/tmp/gliomaseg-stored")
SEED = ["--seed", "28,12,14"]
BOX = ["--box", "0,-20,-12,56,44,40"]


def run_command(*arguments):
    assert main([*map(str, arguments), "--debug"]) == 0


def save_json(name, content):
    (OUTPUT_DIRECTORY / name).write_text(json.dumps(content, indent=1) + "\n", "utf-8")


def make_phantom(sequence, seed=0):
    """Return the scan and the truth of the phantom at half its resolution, in eight bits."""
    full = phantom(sequence, seed)
    voxels = full.scan.voxels[::2, ::2, ::2]
    grid = lib.Grid(voxels.shape, full.scan.grid.affine @ np.diag([2, 2, 2, 1]))
    truth = lib.Mask(full.truth.on(full.scan.grid)[::2, ::2, ::2], grid).trimmed()
    return lib.Scan((voxels // 8).astype(np.uint8), grid, sequence), truth


def save_phantom(name, sequence, seed=0):
    from GliomaSegLib.io.images import to_image
    from GliomaSegLib.io.segmentations import write_image

    scan, truth = make_phantom(sequence, seed)
    write_image(to_image(scan.voxels, scan.grid), Path(f"{name}.nii.gz"), overwrite=True)
    lib.write_result(lib.Result((lib.Segment("Reference", truth),), scan.grid), f"{name}-truth.seg.nrrd", True)


def store_model(name, method, prompt_arguments):
    """Store `<name>.npz` with the mask that it gives on the FLAIR phantom."""
    directory = OUTPUT_DIRECTORY / "models"
    directory.mkdir(exist_ok=True)
    (directory / f"{name}.npz.xz").write_bytes(lzma.compress(Path(f"{name}.npz").read_bytes()))
    scan_arguments = OUTPUT_DIRECTORY / "flair.nii.gz", "--sequence", "flair", *prompt_arguments
    output_arguments = "--out", directory / f"{name}.seg.nrrd", "--overwrite"
    run_command("segment", *scan_arguments, "--method", method, "--model", f"{name}.npz", *output_arguments)


def record_files():
    from GliomaSegLib.cohort.review import Review
    from GliomaSegLib.io.markups import write_boxes
    from GliomaSegLib.result import ENHANCING, RED
    from GliomaSegLib.training.cases import PackedCase, read_pack

    for name, sequence, seed in ("flair", "flair", 0), ("t1c", "t1c", 0), ("second", "flair", 1):
        save_phantom(name, sequence, seed)
    rows = [f"{name},{name}.nii.gz,flair,{name}-truth.seg.nrrd\n" for name in ("flair", "second")]
    Path("labelled.csv").write_text("".join(["case,image,sequence,truth\n", *rows]))
    run_command("pack", "labelled.csv", "--voxel-mm", 3, "--out", "pack.npz")
    guided_flair = "segment", "flair.nii.gz", "--sequence", "flair", *SEED
    run_command(*guided_flair, "--out", "plain.seg.nrrd")
    split_options = "--enhancing", "--whole", "plain.seg.nrrd"
    run_command("segment", "t1c.nii.gz", "--sequence", "t1c", *SEED, *split_options, "--out", "split.seg.nrrd")
    plain, core = lib.read_result("plain.seg.nrrd"), lib.read_mask("t1c-truth.seg.nrrd")
    segments = (*plain.segments, lib.Segment("Kärna, 2nd reading", core, RED, ENHANCING))
    lib.write_result(replace(plain, segments=segments, flags=("The lesion is doubtful.",)), "overlapping.seg.nrrd")
    segmentation_names = "plain.seg.nrrd", "split.seg.nrrd", "overlapping.seg.nrrd"
    for name in "flair.nii.gz", "t1c.nii.gz", "flair-truth.seg.nrrd", "pack.npz", *segmentation_names:
        shutil.copy(name, OUTPUT_DIRECTORY)
    # lbp's texture needs the full resolution to train on.
    full_cases = [PackedCase.pack(str(seed), phantom(seed=seed).scan, phantom(seed=seed).truth) for seed in (0, 1)]
    for method, prompt_arguments in ("lbp", SEED), ("roi-svm", BOX), ("ls-svm", BOX):
        lib.train(full_cases if method == "lbp" else "pack.npz", method, f"{method}.npz", validation=0)
        store_model(method, method, prompt_arguments)

    BATCH_ROOT.mkdir()
    for name in "flair.nii.gz", "second.nii.gz", "roi-svm.npz":
        shutil.copy(name, BATCH_ROOT)
    with contextlib.chdir(BATCH_ROOT):
        write_boxes([lib.Box.between([0, -20, -12], [56, 44, 40])], Path("box.mrk.json"))
        images = {"accepted": "flair", "corrected": "second", "open": "flair"}
        rows = [f"{case},{image}.nii.gz,flair,box.mrk.json\n" for case, image in images.items()]
        Path("cases.csv").write_text("".join(["case,image,sequence,boxes\n", *rows]))
        run_command(
            "batch", "cases.csv", "--method", "roi-svm", "--model", "roi-svm.npz", "--out", "out", "--workers", 0
        )
        review = Review("out")
        case_names = [row.case for row in review.rows]
        review.record(case_names.index("accepted"), None, accept=True)
        _, result = review.load(case_names.index("corrected"))
        correction = replace(result, segments=(replace(result.segments[0], mask=result.mask.without(core)),))
        review.record(case_names.index("corrected"), correction, accept=True)
    shutil.rmtree(OUTPUT_DIRECTORY / "batch", ignore_errors=True)
    shutil.move(BATCH_ROOT, OUTPUT_DIRECTORY / "batch")

    paths = sorted(OUTPUT_DIRECTORY.glob("*.seg.nrrd")) + sorted(OUTPUT_DIRECTORY.glob("batch/**/*.seg.nrrd"))
    pack = [
        {
            "patient": case.patient,
            "sequences": case.sequences,
            "shape": case.truth.shape,
            "spacing_mm": case.spacing_mm,
            "mean_intensity": float(case.scan().voxels.mean()),
            "truth_ml": case.unpack()[1].volume_ml,
        }
        for case in read_pack(Path("pack.npz"))
    ]
    results = {path.relative_to(OUTPUT_DIRECTORY).as_posix(): describe_result(lib.read_result(path)) for path in paths}
    save_json("files.json", {"segmentations": results, "pack": pack})


def make_sparse_network(method, architecture, input_count, active_count):
    """Return a model in which each layer has only `active_count` channels. The others get no gradient, and stay zero."""
    from GliomaSegLib.networks.torch_backend import Network

    network = Network(architecture, input_count)
    arrays = network.arrays()
    for index, layer in enumerate(network.layers):
        filters = arrays[f"layers.{index}.weight"].reshape(len(layer.weight), int(np.prod(layer.kernel)), -1)
        filters[active_count:] = 0
        if index:
            channel_count = filters.shape[2]
            follows_concatenation = architecture == "paper" and network.layers[index - 1].kernel == (2, 2)
            is_inactive = np.arange(channel_count) % (channel_count // (1 + follows_concatenation)) >= active_count
            filters[:, :, is_inactive] = 0
            filters *= np.sqrt(channel_count / np.count_nonzero(~is_inactive))
    return Model(method, [["flair"]], arrays, {"architecture": architecture, "channels": input_count})


def record_networks():
    import torch

    torch.manual_seed(0)
    for architecture, method, input_count, prompt_arguments, schedule in (
        ("zoom", "guided", 16, SEED, ("--steps", 200, "--batch", 2, "--rate", 0.01)),
        ("paper", "unet", 3, [], ("--steps", 150, "--batch", 2, "--rate", 0.002)),
    ):
        make_sparse_network(method, architecture, input_count, 8).save("start.npz", overwrite=True)
        options = "--method", method, "--from", "start.npz", "--validation", 0, *schedule
        run_command("train", OUTPUT_DIRECTORY / "pack.npz", *options, "--out", f"{architecture}.npz")
        assert read_model(Path(f"{architecture}.npz")).details["architecture"] == architecture
        store_model(architecture, method, prompt_arguments)


def describe_documented_calls(page, owner):
    """Return the signature of each call in the tables of `page`, limited to the parameters that the page names."""
    cells = re.findall(r"^\|(`.*?)\|", (OLD_CHECKOUT / "docs" / page).read_text("utf-8"), re.MULTILINE)
    calls = re.findall(r"`(\w+)\((.*?)\)`", " ".join(cells))
    calls += re.findall(r"(Visit)\((.*?)\)", " ".join(cells))
    signatures = {}
    for name, parameter_text in calls:
        actual = describe_signature(getattr(owner, name))
        documented = [part.strip() for part in re.sub(r"\[.*\]", "[]", parameter_text).split(",") if part.strip()]
        positional = [part for part in documented if part == "[]" or part.isidentifier()]
        positional = [actual["positional"][index] if part == "[]" else part for index, part in enumerate(positional)]
        keywords = [part.split("=")[0] for part in documented if "=" in part]
        if "…" in documented:
            keywords = actual["keywords"]
        keywords += ["overwrite"] * ("overwrite" in actual["keywords"] + actual["positional"])
        required = positional[: len(actual["required"])]
        keywords = [keyword for keyword in dict.fromkeys(keywords) if keyword not in positional]
        signatures[name] = {"positional": positional, "keywords": keywords, "required": required}
    return signatures


def record_interface():
    signatures = describe_documented_calls("python.md", lib)
    outputs = describe_outputs(OUTPUT_DIRECTORY)
    save_json("interface.json", {"signatures": signatures, "commands": describe_commands(), "outputs": outputs})


def record_scene():
    sys.path[:0] = [str(OLD_CHECKOUT / "Testing" / "slicer_layer")]
    from double import application

    application.boot()
    import slicer

    from GliomaSegUI.logic import GliomaSegLogic
    from GliomaSegUI.markups import CLASSES, addMarkup, setBox
    from GliomaSegUI.segments import resultOf
    from GliomaSegUI.volumes import addVolume

    user = application.User()
    outlining, assessing = user.panel.outlining, user.panel.assessing
    volumes = {"January": "flair", "Contrast": "t1c", "June": "flair"}
    volumes = {name: addVolume(make_phantom(sequence)[0], name) for name, sequence in volumes.items()}
    for name, date in ("January", "2026-01-10"), ("Contrast", ""), ("June", "2026-06-14"):
        user.choose(volumes[name])
        outlining.placing.adopt(addMarkup(CLASSES["seeds"], f"{name} seed", (0, 1, 0), [TUMOUR_RAS]))
        user.wait()
        assessing.date.text = date
        user.press("Add visit" if date else "Split core")
    user.select(outlining.methods, "ROI")
    box = addMarkup(CLASSES["boxes"], "June box", (0, 1, 0))
    setBox(box, lib.Box.between([0, -20, -12], [56, 44, 40]), None)
    outlining.placing.adopt(box)
    outlining.options.fields["generosity"].value = 0.4
    user.wait()
    user.press("Apply")
    nodes = slicer.util.getNodesByClass("vtkMRMLSegmentationNode")
    save_json("scene.json", {node.GetName(): describe_result(resultOf(node)) for node in nodes})
    save_json("logic.json", describe_documented_calls("slicer.md", GliomaSegLogic()))
    assert slicer.mrmlScene.WriteToMRB(str(Path("scene.mrb").absolute()))
    shutil.copy("scene.mrb", OUTPUT_DIRECTORY)


if __name__ == "__main__":
    assert not (OLD_CHECKOUT / "Testing" / "stored").exists(), "PYTHONPATH must name a checkout of commit 68399aa"
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    recorders = {
        "files": record_files,
        "networks": record_networks,
        "interface": record_interface,
        "scene": record_scene,
    }
    for step in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as working_directory, contextlib.chdir(working_directory):
            recorders[step]()

"""Time GliomaSeg beside its peers, in one run: python run.py benchmark [TABLE ...] [--cases LIST]"""

import json
import subprocess
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from timeit import repeat
from typing import Any

import numpy as np

import GliomaSegLib as lib  # noqa: N813
from benchmarks.markdown import print_table
from benchmarks.scans import LARGE, USUAL, made_up, on_grid, write_cases
from GliomaSegLib.cohort.cases import read_cases
from GliomaSegLib.io.tables import write_table
from GliomaSegLib.methods import NAMES, method_named
from GliomaSegLib.networks.runner import cuda_present

# A small process starts each command, because a child's peak memory begins at its parent's size.
LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
done = subprocess.run(sys.argv[1:], capture_output=True, text=True)
assert not done.returncode, done.stderr
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
print(time.perf_counter() - start, round(peak), (done.stdout.splitlines() or [""])[-1], sep="\\n")
"""


def launch(*command: object) -> tuple[float, int, str]:
    """A command's seconds, the peak megabytes of its largest process, and its last line."""
    done = subprocess.run(
        [sys.executable, "-c", LAUNCHER, *map(str, command)], stdout=subprocess.PIPE, text=True, check=True
    )
    seconds, megabytes, line, _ = done.stdout.split("\n")
    return float(seconds), int(megabytes), line


def gliomaseg(*arguments: object) -> tuple[float, int]:
    return launch(sys.executable, "-m", "GliomaSegLib", *arguments)[:2]


def best(action: Callable[[], Any], times: int = 3) -> float:
    return min(repeat(action, number=1, repeat=times))


def peers(options: Namespace) -> None:
    cases = read_cases(options.cases)
    theirs: dict[str, tuple[float, int]] = {}
    for name in "nninteractive", "segresnet":
        _, megabytes, line = launch(sys.executable, "-m", "benchmarks.peer_networks", name)
        theirs[name] = float(line), megabytes
    if options.slicer_python:
        _, megabytes, line = launch(options.slicer_python, "-m", "benchmarks.in_slicer", "grow", options.cases)
        theirs["grow"] = json.loads(line)["seconds"], megabytes
    titles = {"nninteractive": "nnInteractive, one pass", "segresnet": "SegResNet, one pass", "grow": "Grow from seeds"}
    pairs = [
        ("guided", "seeds", "nninteractive"),
        *((name, "boxes", "grow") for name in ("guided", "roi-svm", "ls-svm")),
    ]

    def rows() -> Iterator[list[object]]:
        for method, kind, peer in [*pairs, ("lbp", "seeds", "grow"), ("unet", "", "segresnet")]:
            for extra in [[], *[["--gpu"]] * (method_named(method).is_network and cuda_present())]:
                folder = Path(mkdtemp(dir=options.scratch))
                listed = [
                    {"case": n, "image": case.image, "sequence": case.sequence}
                    | ({kind: case.files[kind]} if kind else {})
                    for n, case in enumerate(cases)
                ]
                write_table(folder / "list.csv", listed)
                seconds, megabytes = gliomaseg(
                    "batch", folder / "list.csv", "--method", method, "--out", folder / "out", *extra
                )
                each = seconds / len(cases)
                against = (
                    [titles[peer], *theirs[peer], f"{theirs[peer][0] / each:.1f}×"]
                    if peer in theirs
                    else ["not timed"] * 4
                )
                yield [f"`{method}` {kind} {' '.join(extra)}".strip(), each, megabytes, *against]

    print_table(
        f"Seconds a case, over {len(cases)} cases", ["Ours", "Seconds", "MB", "Peer", "Seconds", "MB", "Ratio"], rows()
    )


def panel(options: Namespace) -> None:
    if options.slicer_python:
        usual, large = (
            launch(options.slicer_python, "-m", "benchmarks.in_slicer", "panel", each)
            for each in sizes(options, options.cases)
        )
        rows = [[name, seconds, json.loads(large[2])[name]] for name, seconds in json.loads(usual[2]).items()]
        print_table("Median seconds in the panel", ["", "Usual", "Large"], [*rows, ["Peak MB", usual[1], large[1]]])


def sizes(options: Namespace, usual: Path | None = None) -> list[Path]:
    """A list with the first case at the usual size, and one with it at ten times the voxels."""
    for name, shape in ("usual", USUAL), ("large", LARGE):
        if not (options.scratch / name).exists():
            case = read_cases(options.cases)[0]
            scan = case.scan()
            scan = lib.Scan(scan.head.scaled() * 400, scan.head.grid, scan.sequence)
            write_cases(options.scratch / name, [on_grid(scan, case.truth(scan.grid), shape)])
    return [usual or options.scratch / "usual" / "cases.csv", options.scratch / "large" / "cases.csv"]


def _features(listing: Path) -> Iterator[tuple[str, Callable[[], Any] | None, list[object]]]:
    """Each feature's name, its Python call and its command."""
    sys.path.insert(0, str(Path(__file__).parents[1] / "Testing"))
    from samples import save_dicom

    (case,), folder = read_cases(listing), listing.parent
    scan, truth, image = case.scan(), case.files["truth"], case.image
    result, out = lib.read_result(truth), ["--overwrite", "--out"]
    for name in NAMES:
        kinds = method_named(name).needs[:1]
        prompts, given = (
            case.prompts(kinds, scan.grid),
            [part for kind in kinds for part in (f"--{kind}", case.files[kind])],
        )
        command = [
            "segment",
            image,
            "--sequence",
            scan.sequence,
            "--method",
            name,
            *given,
            *out,
            folder / f"{name}.seg.nrrd",
        ]
        yield f"`{name}`", lambda name=name, prompts=prompts: lib.segment(replace(scan), name, prompts), command  # type: ignore[misc]
    found = folder / "guided.seg.nrrd"
    yield "Compare", partial(lib.compare, lib.read_mask(found), result.mask), ["compare", found, truth]
    yield "Measure", partial(lib.measure, result.segments), ["measure", truth]
    yield "Radiomics", partial(lib.radiomics, scan, result.segments), ["radiomics", truth, "--image", image]
    visits = [{"date": f"2026-0{month}-01", "image": image, "mask": mask} for month, mask in ((1, truth), (6, found))]
    write_table(folder / "visits.csv", visits)
    later = lib.Scan(scan.voxels[4:, 9:], lib.Grid(scan.voxels[4:, 9:].shape, scan.grid.affine))
    yield (
        "Follow-up (Python: registration)",
        partial(lib.register, later, scan),
        ["followup", folder / "visits.csv", "--sequence", "flair"],
    )
    page = folder / "report.html"
    yield (
        "Report",
        partial(lib.write_report, page, scan, result, overwrite=True),
        ["report", truth, "--image", image, "--sequence", "flair", *out, page],
    )
    dicom = save_dicom(scan, folder / "dicom")
    command = [
        "segment",
        dicom,
        "--sequence",
        "flair",
        "--method",
        "roi-svm",
        "--boxes",
        case.files["boxes"],
        *out,
        found,
    ]
    yield "Reading DICOM", partial(lib.read_scan, dicom), command
    for title, path in ("DICOM SEG", folder / "a.seg.dcm"), ("RTSTRUCT", folder / "a.rt.dcm"):
        yield (
            f"Export {title}",
            partial(lib.export, result, path, dicom=dicom, overwrite=True),
            ["export", truth, "--image", dicom, *out, path],
        )
    for name, more in ("ls-svm", []), ("guided", ["--steps", 10]):
        yield (
            f"Train `{name}` {' '.join(map(str, more))}",
            None,
            ["train", listing, "--method", name, *more, *out, folder / "model.npz"],
        )


def features(options: Namespace) -> None:
    def rows() -> Iterator[list[object]]:
        for both in zip(*map(_features, sizes(options)), strict=True):
            commands = [gliomaseg(*command) for *_, command in both]
            calls = [best(call, 2) if call else "" for _, call, _ in both]
            yield [both[0][0], *calls, *(f"{seconds:.2f} ({megabytes} MB)" for seconds, megabytes in commands)]

    print_table("Seconds", ["", "Python, usual", "Python, large", "Command, usual", "Command, large"], rows())
    print(f"\ngliomaseg --help: {min(gliomaseg('--help')[0] for _ in range(3)):.3f} s")


def surfaces(options: Namespace) -> None:
    import surface_distance as peer

    def theirs(a: Any, b: Any) -> None:
        distances = peer.compute_surface_distances(a, b, scan.grid.spacing_mm)
        peer.compute_robust_hausdorff(distances, 95)
        peer.compute_average_surface_distance(distances)
        peer.compute_surface_dice_at_tolerance(distances, 1)
        peer.compute_dice_coefficient(a, b)

    times = []
    for case in read_cases(options.cases)[:6]:
        scan = case.scan()
        found, truth = (
            lib.segment(scan, "roi-svm", case.prompts(["boxes"], scan.grid)).array(),
            case.truth(scan.grid).on(scan.grid),
        )
        times.append(
            [
                best(partial(lib.compare, lib.Mask(found, scan.grid), lib.Mask(truth, scan.grid))),
                best(partial(theirs, found, truth)),
            ]
        )
    ours, others = np.mean(times, 0)
    print_table(
        "Seconds a pair",
        ["`compare`, all its metrics", "surface-distance", "Ratio"],
        [[ours, others, f"{others / ours:.1f}×"]],
    )


TABLES = {table.__name__: table for table in (peers, panel, surfaces, features)}

if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", choices=list(TABLES))
    parser.add_argument(
        "--cases", type=Path, help="a FLAIR list with seeds, boxes and truth (default: 16 made-up scans)"
    )
    parser.add_argument("--slicer-python", help="a Python with slicer-core, for Grow from seeds and the panel")
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch:
        arguments.scratch = Path(scratch)
        arguments.cases = arguments.cases or write_cases(arguments.scratch / "cases", made_up(16))
        for chosen in arguments.tables or TABLES:
            TABLES[chosen](arguments)

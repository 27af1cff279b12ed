import io
import os
import subprocess
import sys

import numpy as np
import pytest
from samples import BALL_ML, BALL_RAS, ROOT, ball_scan, ellipsoid, grid_of, head, load_rows, save_dicom, save_scan

from GliomaSegLib import Prompts, Result, Segment, read_mask, read_result, segment, write_result
from GliomaSegLib.cli.main import main
from GliomaSegLib.cli.terminal import print_csv
from GliomaSegLib.methods import NAMES
from GliomaSegLib.models import RESOURCES

BALL = ("segment", "ball.nii.gz", "--sequence", "flair", "--out", "out.seg.nrrd")


@pytest.fixture(autouse=True)
def ball(here):
    return save_scan(ball_scan(), "ball.nii.gz")


def python(code, **options):
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | options.pop("env", {})
    return subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, env=environment, check=False, **options
    )


def test_the_demo_runs_every_method(gliomaseg, here):
    gliomaseg("demo", "--out", "demo")
    assert {row["method"] for row in load_rows("demo/results.csv") if float(row["dice"]) > 0.9} == set(NAMES)
    assert (here / "demo/outlines.png").stat().st_size > 10_000
    gliomaseg("batch", "demo/cases.csv", "--method", "roi-svm", "--out", "again", "--workers", 0)
    assert read_result("again/phantom.seg.nrrd").digest == read_result("demo/roi-svm.seg.nrrd").digest
    assert read_result("demo/lbp.seg.nrrd").digest == segment(head().scan, "lbp", Prompts(head().prompts.seeds)).digest
    gliomaseg("demo", "--out", "demo", fails="already exists")


@pytest.mark.parametrize("typed", [["9", "-6", "4"], ["9,-6,4"], ["(9.0, −6, 4)"], ["-9,6,4", "--lps"]])
def test_typed_coordinates_give_the_mask_that_python_does(gliomaseg, typed):
    assert "Whole tumour" in gliomaseg(*BALL, "--seed", *typed)
    assert np.array_equal(
        read_mask("out.seg.nrrd").on(ball_scan().grid), segment(ball_scan(), "guided", Prompts([BALL_RAS])).array()
    )


def test_a_dicom_folder_and_a_typed_box(gliomaseg):
    save_dicom(ball_scan(), "study")
    gliomaseg("segment", "study", *BALL[2:], "--method", "ROI_SVM", "--box", "-6,-21,-11,24,9,19")
    assert read_mask("out.seg.nrrd").volume_ml == pytest.approx(BALL_ML, rel=0.1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "add a seed"),
        (["--seed", "500,0,0"], "Seed 1 at RAS [500.0, 0.0, 0.0] lies outside"),
        (["--seed", "9,5", "-6,0", "4,0"], "give 3 numbers"),
        (["--not-tumour", "9,-6,4"], "add a seed"),
        (["--seeds", "absent.mrk.json"], "check the path"),
        (["--seed", "9,-6,4", "--method", "unet"], "does not use seeds"),
        (["--seed", "9,-6,4", "--set", "generosity=9"], "from -1 to 1"),
        (["--seed", "9,-6,4", "--set", "speed=9"], "no setting 'speed'"),
        (["--seed", "9,-6,4", "--sequence", "t2"], "works from flair or t1c"),
        (["--seed", "9,-6,4", "--model", "ball.nii.gz"], "ball.nii.gz is damaged or not a GliomaSeg model"),
        (["--seed", "9,-6,4", "--model", RESOURCES / "Models" / "lbp.npz"], "is for lbp, not guided"),
        (["--seed", "9,-6,4", "--out", "out.png"], "end it with .seg.nrrd"),
        (["--seed", "9,-6,4", "--out", "out.seg.dcm"], "ball.nii.gz is not DICOM"),
        (["--seed", "9,-6,4", "--also", "t2=a.nii", "--also", "t2=b.nii"], "two values for t2"),
    ],
)
def test_bad_input_gets_one_sentence_and_no_file(gliomaseg, here, arguments, message):
    assert gliomaseg(*BALL, *arguments, fails=message).count("\n") == 1
    assert [file.name for file in here.iterdir()] == ["ball.nii.gz"]


def test_no_file_is_overwritten_unasked_and_no_input_at_all(gliomaseg, here):
    (here / "out.seg.nrrd").write_text("mine")
    gliomaseg(*BALL, "--seed", "9,-6,4", fails="already exists")
    assert (here / "out.seg.nrrd").read_text() == "mine"
    gliomaseg(*BALL, "--seed", "9,-6,4", "--overwrite")
    gliomaseg(*BALL, "--mask", here.absolute() / "out.seg.nrrd", "--overwrite", fails="also an input")


def test_a_full_disk_leaves_the_earlier_file(here):
    resource = pytest.importorskip("resource")
    (here / "out.seg.nrrd").write_text("earlier")
    code = f"import sys; from GliomaSegLib.cli.main import main; sys.exit(main({[*BALL, '--seed', '9,-6,4', '--overwrite']}))"
    done = python(code, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1500, 1500)))
    assert (done.returncode, "Cannot write" in done.stderr) == (1, True)
    assert (here / "out.seg.nrrd").read_text() == "earlier"


def test_help_imports_nothing_heavy():
    done = python(
        "import sys; from GliomaSegLib.cli.arguments import parser; parser().format_help(); print('numpy' in sys.modules)"
    )
    assert done.stdout == "False\n"


def test_without_the_runtime_the_classical_methods_work():
    done = python(
        "import sys; sys.modules['onnxruntime'] = None; from GliomaSegLib.cli.main import main\n"
        f"print([main([*{BALL}, '--seed', '9,-6,4', '--method', name]) for name in ('guided', 'lbp')])"
    )
    assert done.stdout.endswith("[1, 0]\n")
    assert "pip install 'onnxruntime'" in done.stderr


def test_a_first_run_needs_no_network_home_torch_slicer_or_qt(tmp_path):
    done = python(
        "import sys; opened = []\n"
        "sys.addaudithook(lambda event, _: event in ('socket.connect', 'socket.getaddrinfo') and opened.append(event))\n"
        "from GliomaSegLib.cli.main import main\n"
        "print(main(['demo', '--out', 'demo']), opened, {'torch', 'slicer', 'qt', 'vtk'} & set(sys.modules))",
        env={"HOME": str(tmp_path / "empty")},
    )
    assert done.stdout.endswith("0 [] set()\n")


@pytest.mark.parametrize("name", ["out.nii.gz", "out.seg.dcm", "out.rt.dcm"])
def test_segment_writes_export_formats(gliomaseg, name):
    save_dicom(ball_scan(), "study")
    gliomaseg("segment", "study", "--sequence", "flair", "--method", "lbp", "--seed", "9,-6,4", "--out", name)
    assert read_mask(name, grid=ball_scan().grid).volume_ml == pytest.approx(BALL_ML, rel=0.12)


def test_segment_reports_unused_sequence(here, capsys):
    assert main([*BALL, "--method", "lbp", "--seed", "9,-6,4", "--also", "t2=ball.nii.gz"]) == 0
    assert "further sequences were not used, as lbp does not take them: t2" in capsys.readouterr().err


def test_print_csv_writes_one_carriage_return_on_windows(monkeypatch):
    stream = io.TextIOWrapper(io.BytesIO(), newline="\r\n", write_through=True)
    monkeypatch.setattr(sys, "stdout", stream)
    print_csv([{"a": 1}])
    assert stream.buffer.getvalue() == b"a\r\n1\r\n"


@pytest.mark.parametrize(
    "statement", ["import GliomaSegLib.networks.onnx_backend", f"main([*{BALL}, '--seed', '9,-6,4'])"]
)
def test_telemetry_is_disabled_before_onnxruntime_loads(statement):
    # The finder stops the import, so that a failure of this test cannot queue an event either.
    process = python(
        "import os, sys; from GliomaSegLib.cli.main import main\n"
        "class Finder:\n"
        "    def find_spec(self, name, *_):\n"
        "        if name == 'onnxruntime':\n"
        "            print(os.environ['ORT_DISABLE_TELEMETRY'], flush=True); os._exit(0)\n"
        f"sys.meta_path.insert(0, Finder()); {statement}",
        env={"ORT_DISABLE_TELEMETRY": "0"},
    )
    assert process.stdout == "1\n"


def test_ignore_source_accepts_prompt_mask_of_another_scan(gliomaseg):
    foreign = Segment("Tumour", ellipsoid(grid_of()), source=head().scan.identity)
    write_result(Result((foreign,), grid_of()), "foreign.seg.nrrd")
    arguments = (*BALL, "--method", "ls-svm", "--labelled", "foreign.seg.nrrd")
    gliomaseg(*arguments, fails="--ignore-source")
    gliomaseg(*arguments, "--ignore-source")
    assert read_mask("out.seg.nrrd").volume_ml == pytest.approx(BALL_ML, rel=0.2)

import gc
import os
import shutil
import signal
import subprocess
import sys
import time
import tracemalloc
from dataclasses import replace

import pytest
from samples import BALL_RAS, ROOT, ball_scan, ellipsoid, load_rows, save_masks, save_rows, save_scan

from GliomaSegLib import batch, read_result, write_result
from GliomaSegLib.cohort.review import Review
from GliomaSegLib.cohort.workers import run_locally
from GliomaSegLib.io.markups import write_boxes
from GliomaSegLib.prompts import Box

BATCH = ("batch", "list.csv", "--method", "roi-svm", "--out", "out", "--workers", "0")


def listing(*names, **columns):
    return save_rows(
        "list.csv",
        [
            {"case": name, "image": "ball.nii.gz", "sequence": "flair", "boxes": "box.mrk.json"} | columns
            for name in names
        ],
    )


@pytest.fixture(autouse=True)
def inputs(here):
    save_scan(ball_scan(), "ball.nii.gz")
    write_boxes([Box(BALL_RAS, [30] * 3)], "box.mrk.json")


def stamps(folder):
    return {file.name: file.stat().st_mtime_ns for file in folder.glob("*.nrrd")}


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_a_bad_case_fails_alone_and_comes_first_for_review(gliomaseg, here):
    rows = load_rows(listing("good", "=cmd", "lost", "../escape", "GOOD", "<b>"))
    rows[2]["image"] = "absent.nii"
    save_rows("list.csv", rows)
    gliomaseg(*BATCH, fails="lost: ")
    results = load_rows("out/results.csv")
    assert [row["status"] for row in results] == ["done", "done", *["failed"] * 4]
    assert results[1]["case"] == "'=cmd"
    assert sorted(path.name for path in here.rglob("*.nrrd")) == ["=cmd.seg.nrrd", "good.seg.nrrd"]
    page = (here / "out/review.html").read_text("utf-8")
    assert page.index("&lt;b&gt;") < page.index("good.jpg")
    assert [row.case for row in Review("out").rows] == ["good", "=cmd"]


def test_exactly_the_changed_cases_are_redone(gliomaseg, here):
    rows = load_rows(listing("a", "b"))
    rows[1]["image"] = shutil.copy("ball.nii.gz", "b.nii.gz")
    save_rows("list.csv", rows)

    def redone(*more):
        before = stamps(here / "out")
        gliomaseg(*BATCH, *more)
        return sorted(name[0] for name, stamp in stamps(here / "out").items() if before.get(name) != stamp)

    assert redone() == ["a", "b"]
    (here / "ball.nii.gz").touch()
    assert redone() == []
    save_scan(ball_scan(balls=[(BALL_RAS, 8)]), "b.nii.gz")
    assert redone() == ["b"]
    assert redone("--set", "generosity=0.5", "--overwrite") == ["a", "b"]
    write_boxes([Box(BALL_RAS, [32] * 3)], "box.mrk.json", overwrite=True)
    assert redone("--set", "generosity=0.5") == ["a", "b"]


def test_an_edited_result_or_a_users_table_is_never_replaced(gliomaseg, here):
    listing("a")
    gliomaseg(*BATCH)
    result = read_result("out/a.seg.nrrd")
    edited = replace(result, segments=(replace(result.segments[0], mask=ellipsoid(result.grid, radii=4)),))
    write_result(edited, "out/a.seg.nrrd", overwrite=True)
    assert "not from this run" not in gliomaseg(*BATCH, fails="was edited")
    assert read_result("out/a.seg.nrrd").digest == edited.digest
    (here / "out/results.csv").write_text("my own table")
    gliomaseg(*BATCH, fails="results.csv already exists")


def test_an_output_cannot_be_an_input(gliomaseg):
    listing("a", mask=save_masks("out/a.seg.nrrd", mine=ellipsoid(ball_scan().grid)))
    gliomaseg(*BATCH, "--overwrite", fails="also an input")


def test_memory_stays_flat():
    sizes = []

    def note(*_):
        gc.collect(0)
        sizes.append(tracemalloc.get_traced_memory()[0])

    tracemalloc.start()
    batch(listing(*map(str, range(30))), "guided", "out", progress=note)
    tracemalloc.stop()
    assert sizes[-1] - sizes[5] < 5 * ball_scan().voxels.nbytes


def die_on_three(number):
    if number == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    return number**2


def test_a_workers_death_loses_only_its_own_item():
    assert dict(run_locally(die_on_three, range(7), 2)) == {n: None if n == 3 else n**2 for n in range(7)}


def test_500_cases_killed_twice_equal_an_unbroken_run(here):
    listing(*(f"case{n}" for n in range(500)))

    def start(out):
        command = [sys.executable, "-m", "GliomaSegLib", *BATCH[:4], "--out", out, "--workers", "2"]
        return subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(ROOT)}, stderr=subprocess.DEVNULL)

    for count in 60, 250:
        process = start("broken")
        while len(stamps(here / "broken")) < count:
            assert process.poll() is None
            time.sleep(0.05)
        process.kill()
        process.wait()
    assert [start(out).wait() for out in ("broken", "whole")] == [0, 0]
    assert contents(here / "broken") == contents(here / "whole")
    assert len(stamps(here / "whole")) == 500


def test_a_cluster_with_a_worker_killed_midway_equals_a_local_run(here):
    from dask.distributed import LocalCluster

    cases, killed = listing(*map(str, range(24))), []
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:

        def kill_one(fraction, _message):
            if fraction > 0.2 and not killed:
                killed.append(cluster.workers[0].pid)
                os.kill(killed[0], signal.SIGKILL)

        rows = batch(cases, "roi-svm", "cluster", scheduler=cluster.scheduler_address, progress=kill_one)
    assert killed
    assert rows == batch(cases, "roi-svm", "local")
    assert contents(here / "cluster") == contents(here / "local")

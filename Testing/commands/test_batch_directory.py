"""What a batch keeps, refuses and reports in its output directory."""

import logging
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from samples import BALL_RAS, ball_scan, load_rows, save_rows, save_scan

from GliomaSegLib import Box, GliomaSegError, Result, batch, pipeline
from GliomaSegLib.cohort import cluster
from GliomaSegLib.cohort.review import Review
from GliomaSegLib.io.markups import write_boxes
from GliomaSegLib.models import load_model
from GliomaSegLib.notices import InputWarning

RESULTS = Path("out/results.csv")


@pytest.fixture(autouse=True)
def input_files(here):
    save_scan(ball_scan(), "ball.nii.gz")
    write_boxes([Box(BALL_RAS, [30] * 3)], "box.mrk.json")


def run_batch(names=("a", "b"), columns=None, method="roi-svm", **options):
    cells = {"image": "ball.nii.gz", "sequence": "flair", "boxes": "box.mrk.json"} | (columns or {})
    return batch(save_rows("list.csv", [{"case": name} | cells for name in names]), method, "out", **options)


def read_outputs():
    return {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}


def save_other_model():
    model = load_model("roi-svm")
    replace(model, arrays={key: array * 1.01 for key, array in model.arrays.items()}).save("roi-svm.npz")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": {"sequence": "t1c"}}, "the sequence flair"),
        ({"method": "ls-svm"}, "the method roi-svm"),
        ({"settings": {"generosity": 0.5}}, "the setting generosity=0"),
        ({"model": "roi-svm.npz"}, "another model"),
    ],
)
def test_other_recipe_replaces_results_only_with_overwrite(options, message):
    save_other_model()
    run_batch()
    before = read_outputs()
    with pytest.raises(GliomaSegError, match=message):
        run_batch(**options)
    assert read_outputs() == before
    run_batch(**options, overwrite=True)
    assert read_outputs()[Path("out/a.seg.nrrd")] != before[Path("out/a.seg.nrrd")]


def test_results_of_earlier_version_are_kept(monkeypatch):
    save_other_model()  # stands for that version's bundled model
    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "__version__", "0.0.1")
        run_batch(model="roi-svm.npz")
    before = read_outputs()
    with pytest.warns(InputWarning, match="0.0.1 are kept"):
        run_batch()
    assert read_outputs() == before


def test_second_batch_is_refused_while_first_holds_lock():
    errors = []

    def start_second_batch(fraction, _message):
        if fraction == 0:
            with pytest.raises(GliomaSegError, match="Another batch is writing") as error:
                run_batch(["c"])
            errors.append(error)

    run_batch(progress=start_second_batch)
    assert len(errors) == 1
    assert [row["case"] for row in load_rows(RESULTS)] == ["a", "b"]


def test_rows_of_another_list_are_kept():
    run_batch(["a"])
    assert [row.case for row in run_batch(["b"])] == ["b"]
    assert sorted(row["case"] for row in load_rows(RESULTS)) == ["a", "b"]
    assert "a.jpg" in Path("out/review.html").read_text("utf-8")


@pytest.mark.parametrize("has_baseline", [True, False])
def test_user_columns_and_edits_survive_resume(has_baseline):
    run_batch(["007", "b"])
    first, second = load_rows(RESULTS)
    edited = [{"QC (Dr Müller)": "- good"} | first | {"case": "7"}, second | {"message": "seen", "volume_ml": "n/a"}]
    save_rows(RESULTS, edited)
    if not has_baseline:
        Path("out/review/results.json").unlink()
    for _ in range(2):
        run_batch(["007", "b", "c"])
        rows = load_rows(RESULTS)
        assert [row["QC (Dr Müller)"] for row in rows] == ["'- good", "", ""]
        assert (rows[0]["case"], rows[1]["message"], rows[1]["volume_ml"]) == ("007", "seen", "n/a")
    assert sorted(row.case for row in Review("out").rows) == ["007", "b", "c"]


def test_title_and_comment_lines_survive_resume():
    run_batch()
    RESULTS.write_text(f"sep=,\nStudy X\n{RESULTS.read_text()}# checked by AB\n")
    for _ in range(2):
        run_batch()
        first_cells = [line.split(",")[0] for line in RESULTS.read_text().splitlines()]
        assert first_cells == ["Study X", "case", "a", "b", "# checked by AB"]
    assert len(Review("out").rows) == 2


def test_recomputed_cell_moves_user_edit_to_new_column():
    run_batch()
    first, second = load_rows(RESULTS)
    save_rows(RESULTS, [first | {"volume_ml": "99"}, second])
    save_scan(ball_scan(balls=[(BALL_RAS, 7)]), "ball.nii.gz")
    expected_ml = run_batch()[0].volume_ml
    rows = load_rows(RESULTS)
    assert [float(row["volume_ml"]) for row in rows] == pytest.approx([expected_ml] * 2)
    assert [row["edited_volume_ml"] for row in rows] == ["99", ""]


def test_review_page_has_no_directories(tmp_path):
    (row,) = run_batch(["a"], {"image": "Jane Doe/absent.nii"})
    page = Path("out/review.html").read_text("utf-8")
    assert "Jane Doe" in row.message
    assert "absent.nii does not exist" in page
    assert "Jane Doe" not in page
    assert tmp_path.name not in page


def test_unused_columns_are_reported():
    with pytest.warns(InputWarning) as caught:
        rows = run_batch(columns={"seeds": "box.mrk.json", "image_T1-CE": "ball.nii.gz", "bxes": "x", "grade": "HGG"})
    assert [str(warning.message).rpartition(": ")[2] for warning in caught] == ["bxes.", "seeds, image_t1c."]
    assert [(row.status, row.flags) for row in rows] == [("done", "")] * 2


def test_empty_correction_is_saved_and_user_verdict_columns_are_kept():
    run_batch()
    review = Review("out")
    review.record(1, None, accept=True)
    save_rows(review.verdicts_file, [row | {"Reader": "AB"} for row in load_rows(review.verdicts_file)])
    review.record(0, Result((), ball_scan().grid), accept=True)
    reopened = Review("out")
    assert [reopened.verdict(index) for index in (0, 1)] == ["corrected", "accepted"]
    assert not reopened.load(0)[1].mask
    assert [row["Reader"] for row in load_rows(review.verdicts_file)] == ["AB", ""]


def start_cluster(worker_count):
    from dask.distributed import LocalCluster

    return LocalCluster(
        n_workers=worker_count,
        threads_per_worker=1,
        processes=False,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
    )


def test_cluster_without_workers_is_refused(monkeypatch):
    monkeypatch.setattr(cluster, "NO_WORKER_TIMEOUT_SECONDS", 1)
    with start_cluster(0) as local_cluster, pytest.raises(GliomaSegError, match="has had no worker"):
        run_batch(scheduler=local_cluster.scheduler_address)


def test_lost_scheduler_is_reported_without_traceback(monkeypatch, caplog):
    with start_cluster(1) as local_cluster:
        monkeypatch.setattr(logging.getLogger("distributed.client"), "handlers", [caplog.handler])

        def stop_scheduler(fraction, _message):
            if fraction > 0:
                local_cluster.close()

        with pytest.raises(GliomaSegError, match="stopped answering"):
            run_batch(map(str, range(40)), scheduler=local_cluster.scheduler_address, progress=stop_scheduler)
    assert not [record for record in caplog.records if record.name == "distributed.client" and record.exc_info]


def test_full_output_directory_is_refused_before_the_work(monkeypatch):
    usage, fractions = shutil.disk_usage("."), []
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=0))
    with pytest.raises(GliomaSegError, match="Cannot write"):
        run_batch(progress=lambda fraction, _: fractions.append(fraction))
    assert fractions == []

import os

import pytest
from samples import BALL_ML, BALL_RAS, ball_scan

from GliomaSegLib import Prompts, allowance, segment
from GliomaSegLib.cohort.workers import affordable_workers
from GliomaSegLib.networks.runner import runner

GIB = 1 << 30


@pytest.fixture(autouse=True)
def cgroup_root(tmp_path, monkeypatch):
    """A host with 64 CPUs, and a process in the cgroup job/step."""
    (tmp_path / "membership").write_text("4:memory:/job/step\n1:cpu,cpuacct:/job/step\n0::/job/step\n")
    monkeypatch.setattr(allowance, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(allowance, "CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    for name in [name for name in os.environ if name.startswith(("SLURM_", "OMP_"))]:
        monkeypatch.delenv(name)
    return tmp_path


def write_files(root, texts):
    for name, text in texts.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ({"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}, 3),
        ({"cpu,cpuacct/cpu.cfs_quota_us": "400000", "cpu,cpuacct/cpu.cfs_period_us": "100000"}, 4),
        ({"cpu,cpuacct/cpu.cfs_quota_us": "-1", "cpu,cpuacct/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_cgroup_quota_limits_threads(cgroup_root, texts, expected):
    write_files(cgroup_root, texts)
    assert allowance.get_thread_count() == expected


@pytest.mark.parametrize("name", ["job/memory.max", "memory/job/step/memory.limit_in_bytes"])
def test_cgroup_memory_limits_workers(cgroup_root, name):
    write_files(cgroup_root, {name: str(GIB)})
    assert (allowance.get_memory_bytes(), affordable_workers()) == (GIB, 1)


def test_slurm_allocation_limits_cpus_and_memory(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "4")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "256")
    assert (allowance.get_cpu_count(), allowance.get_memory_bytes()) == (4, GIB)


@pytest.mark.parametrize(("value", "expected"), [("2,1", 2), ("", 64), ("many", 64), ("0", 64), ("128", 64)])
def test_omp_num_threads_is_parsed(monkeypatch, value, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert allowance.get_thread_count() == expected


def test_network_runs_with_nested_omp_num_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2,1")
    runner.cache_clear()
    assert segment(ball_scan(), "guided", Prompts([BALL_RAS])).mask.volume_ml == pytest.approx(BALL_ML, rel=0.12)

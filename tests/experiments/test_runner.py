"""The runner, on a minimal notebook."""

import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nbformat
import psutil
import pytest
from distributed import Client
from nbformat.v4 import new_code_cell, new_notebook
from typer.testing import CliRunner

from protonbs.cli.main import app
from protonbs.experiments.presets import PRESETS, Run
from protonbs.experiments.reproduction import OutputDirectories
from protonbs.experiments.results import load_results
from protonbs.experiments.runner import execute_runs

NOTEBOOK_CODE = """
import json, os, pathlib, time
assert seed != 13, "invalid seed"
if pid_file and not os.path.exists(pid_file):
    pathlib.Path(pid_file + ".part").write_text(str(os.getpid()))
    os.rename(pid_file + ".part", pid_file)
    time.sleep(600)
values = {"gpu": os.environ.get("CUDA_VISIBLE_DEVICES"), "directory": results}
parameters = {"seed": seed, "pid_file": pid_file}
result = {"experiment": "toy", "parameters": parameters, "machine": {}, "data": "", "values": values}
pathlib.Path(results, f"toy-{seed}.json").write_text(json.dumps(result))
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "nbs" / "experiments").mkdir(parents=True)
    parameters = new_code_cell("seed = 0\npid_file = ''\nresults = None", metadata={"tags": ["parameters"]})
    nbformat.write(
        new_notebook(cells=[parameters, new_code_cell(NOTEBOOK_CODE)]), tmp_path / "nbs/experiments/toy.ipynb"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(PRESETS, "smoke", lambda: [Run("toy", {})])
    return OutputDirectories.for_preset("smoke")


def run_reproduce(*arguments):
    return CliRunner().invoke(app, ["reproduce", "--preset", "smoke", *arguments])


def test_failed_run_is_listed_and_completed_runs_are_skipped(project):
    first = run_reproduce("toy", "--seeds", "13", "1")
    assert first.exit_code == 1 and "seed=13\n  AssertionError: invalid seed" in first.stderr
    assert "invalid seed" in Path(first.stderr.split("See ")[1].strip()).read_text()
    (before,) = load_results(project.results)
    second = run_reproduce("toy", "--seeds", "1")
    assert second.exit_code == 0 and "1 of 1 runs are done already" in second.stdout
    assert load_results(project.results) == [before]  # another run would have had another directory


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["toy", "--set", "sead=1"], "'sead'"),
        (["toy", "--set", "seed"], "NAME=VALUE"),
        (["toy", "--seeds", "one"], "--seeds"),
        (["text_table_9"], "text_table_1"),
        (["--preset", "huge"], "smoke, cpu, long, paper"),
    ],
)
def test_invalid_argument_prevents_all_runs(project, arguments, message):
    result = run_reproduce(*arguments)
    assert result.exit_code == 2 and message in result.stderr and not project.results.exists()


def test_corrupt_result_file_is_named(project):
    project.results.mkdir(parents=True)
    (project.results / "toy-0.json").write_text('{"experiment": ')
    result = run_reproduce("toy")
    assert result.exit_code == 2 and "toy-0.json is not a result file" in result.stderr


def wait_for_file(path):
    for _ in range(1200):
        if path.exists() and (text := path.read_text()):
            return text
        time.sleep(0.1)
    raise TimeoutError(path)


@pytest.fixture
def cluster(tmp_path):
    """A scheduler's address, and a function that starts a worker. They see only directories of their own."""
    processes = []

    def start_process(name, *arguments, **environment):
        (directory := tmp_path / name).mkdir()
        local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [Path(sys.executable).with_name("dask"), *arguments, *local]
        environment = os.environ | {"TMPDIR": str(directory)} | environment
        processes.append(subprocess.Popen(command, cwd=directory, env=environment))
        return processes[-1]

    def start_worker(gpu):
        options = ["--nthreads", "1", "--resources", "slot=1", "--no-nanny"]
        return start_process(f"worker-{gpu}", "worker", address, *options, CUDA_VISIBLE_DEVICES=gpu)

    try:
        start_process("scheduler", "scheduler", "--port", "0", "--scheduler-file", "address.json")
        address = json.loads(wait_for_file(tmp_path / "scheduler" / "address.json"))["address"]
        yield address, start_worker
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_cluster_reschedules_run_of_killed_worker(project, cluster, tmp_path):
    address, start_worker = cluster
    pid_file = tmp_path / "pid_file"
    runs = [Run("toy", {"seed": seed, "pid_file": str(pid_file) if seed == 0 else ""}) for seed in (0, 13, 1)]
    with pytest.raises(ValueError, match="--resources slot=1"):
        execute_runs(runs, project.results, project.notebooks, address)
    workers = {gpu: start_worker(gpu) for gpu in "01"}
    with Client(address) as client:
        client.wait_for_workers(2, timeout=120)

    with ThreadPoolExecutor() as pool:
        running = pool.submit(execute_runs, runs, project.results, project.notebooks, address)
        kernel = psutil.Process(int(wait_for_file(pid_file)))
        (killed,) = [gpu for gpu, worker in workers.items() if worker.pid == kernel.ppid()]
        workers[killed].kill()
        kernel.send_signal(signal.SIGKILL)
        (failure,) = running.result(timeout=300)

    results = {result["parameters"]["seed"]: result["values"] for result in load_results(project.results)}
    (survivor,) = workers.keys() - {killed}
    assert set(results) == {0, 1} and "invalid seed" in failure
    assert results[0]["gpu"] == survivor and f"worker-{survivor}" in results[0]["directory"]

"""The benchmark suite, its profiler and its committed results."""

import pytest

from protonbs.core.hashing import hash_values
from protonbs.experiments.benchmarks.profiler import Profiler
from protonbs.experiments.benchmarks.suite import list_quality_runs, list_speed_runs
from protonbs.experiments.planning import find_project_directory, plan_runs, read_default_parameters
from protonbs.experiments.results import load_results

RESULTS_DIRECTORY = find_project_directory() / "data" / "results"


def test_failed_script_is_not_recorded():
    profiler = Profiler("any")
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        profiler.time_script("divide", "1 / 0")
    assert profiler.records == []


def test_committed_results_record_the_whole_parameters_cell():
    results = load_results(RESULTS_DIRECTORY)
    defaults = {name: read_default_parameters(name) for name in {result["experiment"] for result in results}}
    assert len(defaults) == 16
    for result in results:
        assert result["parameters"].keys() == defaults[result["experiment"]].keys()


def test_repeated_benchmark_replaces_its_committed_result():
    runs = plan_runs([*list_speed_runs(row_count=1000), *list_quality_runs()])
    expected = {f"{run.experiment}-{run.parameters['dataset']}-{hash_values(run.parameters)[:8]}" for run in runs}
    experiments = {run.experiment for run in runs}
    committed = {path.stem for name in experiments for path in RESULTS_DIRECTORY.glob(f"{name}-*.json")}
    assert committed and committed <= expected

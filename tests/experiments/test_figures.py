"""The notebooks in nbs/figures, on synthetic results."""

import copy
import io
import json

import matplotlib
import pandas as pd
import pytest

from protonbs.experiments.artifacts import Plot, create_panels
from protonbs.experiments.planning import find_project_directory, plan_runs
from protonbs.experiments.presets import PRESETS
from protonbs.experiments.results import ResultSet


def run_figure_notebook(name, results_directory, figures_directory=None):
    """Execute a notebook's code in this process, and return its namespace."""
    namespace = {}
    for cell in json.loads((find_project_directory() / "nbs" / "figures" / f"{name}.ipynb").read_bytes())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), namespace)
        if "parameters" in cell["metadata"].get("tags", []):
            namespace |= {"results": results_directory, "figures": figures_directory}
    return namespace


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    return run_figure_notebook("text_tables", tmp_path_factory.mktemp("empty"))


@pytest.fixture(scope="module")
def claims(tmp_path_factory):
    return run_figure_notebook("claims", tmp_path_factory.mktemp("empty"))


@pytest.fixture
def synthetic():
    """Results for the paper's grid, in which the loop beats projection by 1 point on average over seeds."""
    runs = plan_runs(run for run in PRESETS["paper"]() if "intelligibility" in run.studies)
    results = []
    for run in runs:
        seed = run.parameters["seed"]
        usage = {"prompt_tokens": 70, "output_tokens": 30, "samples": 4, "unusable": 1, "cached": seed}
        shared = usage | {"cosines": [0.9, 1.0], "searched_count": 2, "seconds": 8 + seed}
        methods = {
            "paper": shared | {"accuracy": 87.5 + seed, "lengths": [40, 60], "copy_count": 1},
            "nearest": shared | {"accuracy": 89, "lengths": [100, 300], "training_rows": [7, 7]},
        }
        values = {"row_counts": [9, 9], "learned_accuracy": 90, "prototype_count": 2, "replaced_indices": [0, 1]}
        result = {"experiment": run.experiment, "parameters": run.parameters, "data": "aaaaaa"}
        results.append(result | {"values": values | {"methods": methods}, "machine": {"device": "CPU", "threads": 1}})
    return ResultSet(runs, results)


def build_table_1(tables, result_set):
    return tables["build_comparison_table"](result_set, "intelligibility", "Table 1", "length")


def select_imdb_with_bert(table):
    rows = pd.DataFrame(table.rows)
    return rows[rows.Data.str.startswith("IMDB") & (rows.Encoder == "BERT")]


def get_verdicts(claims, result_set):
    return [row["Verdict"] for row in claims["build_text_claims"](result_set).rows]


@pytest.mark.parametrize("name", ["text_figures", "image_results", "text_benchmarks", "speed_benchmarks"])
def test_notebook_accepts_empty_results(name, tmp_path):
    run_figure_notebook(name, tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_table_without_results_lists_pending_runs(tables):
    table = build_table_1(tables, tables["result_set"])
    assert select_imdb_with_bert(table).Learned.tolist() == ["90.51 ± 0.16", "not run"]
    assert "Not run yet: 6 of 6 runs" in table.note


def test_table_has_errors_intervals_and_published_values(tables, claims, synthetic):
    table = build_table_1(tables, synthetic)
    assert select_imdb_with_bert(table)[["Source", "Seeds", "Δ written", "Length, written"]].to_numpy().tolist() == [
        ["paper", 3, "+0.00", "73"],
        ["here", 6, "+0.00 ± 0.76", "50 ± 0"],
    ]
    cost = select_imdb_with_bert(tables["build_cost_table"](synthetic))
    assert cost[["Tokens", "Seconds"]].to_numpy().tolist() == [["50 ± 0", "4.0"]]
    verdicts = [(row["Verdict"], row["For it"]) for row in claims["build_text_claims"](synthetic).rows]
    assert verdicts == [("held", "15 of 15")] * 2 + [("not tested yet", "")] * 6


def test_sampled_prototypes_give_no_evidence_on_accuracy(tables, claims, synthetic):
    for result in synthetic.results:
        result["values"]["prototype_count"] = 9
    row = select_imdb_with_bert(build_table_1(tables, synthetic)).iloc[1]
    assert (row.Learned, row["Δ written"]) == ("90.00 ± 0.00", "not run")
    assert get_verdicts(claims, synthetic)[:2] == ["held", "not tested yet"]


def test_percent_shorter_stays_below_100(claims, synthetic):
    results = [result for result in synthetic.results if "/bert" in result["parameters"]["encoder"]]
    for result in results:
        result["values"]["methods"]["paper"]["lengths"] = [
            {"imdb": 10, "amazon": 60}.get(result["parameters"]["dataset"], 150)
        ]
    assert (
        claims["build_text_claims"](ResultSet(synthetic.runs, results)).rows[0]["Here"]
        == "% shorter: +78 (-586 to +99)"
    )


@pytest.mark.parametrize(
    ("check", "expected"),
    [
        ({"concepts": 85, "preferred": 80}, ["held", "not tested yet"]),
        ({"concepts": 50, "preferred": 95}, ["not tested yet", "held"]),
    ],
)
def test_judge_counts_only_on_questions_that_it_passed(claims, synthetic, check, expected):
    judge = {"request_count": 9, "concepts_generated": 4, "concepts_projected": 5, "generated_preferred": 50}
    for result in synthetic.results:
        result["values"]["judge"] = judge
    assert get_verdicts(claims, synthetic)[-2:] == ["not tested yet"] * 2
    [run] = plan_runs(run for run in PRESETS["paper"]() if "judge_check" in run.studies)
    result = {"experiment": run.experiment, "parameters": run.parameters, "data": "a", "values": check}
    assert get_verdicts(claims, ResultSet([*synthetic.runs, run], [*synthetic.results, result]))[-2:] == expected


@pytest.mark.parametrize(
    ("win_count", "loss_count", "expected"), [(6, 4, "inconclusive"), (600, 400, "held"), (400, 600, "did not hold")]
)
def test_image_verdict_must_hold_over_seeds_and_images(claims, win_count, loss_count, expected):
    runs = [run for run in plan_runs(PRESETS["long"]()) if run.parameters.get("recipe") == "default"]
    results = []
    for run in runs:
        win_bit, loss_bit = "10" if run.parameters["reconstruction"] else "01"
        is_correct = win_bit * win_count + loss_bit * loss_count
        values = {"class_count": 2, "is_correct": is_correct, "accuracy": 100 * is_correct.count("1") / len(is_correct)}
        results.append({"experiment": run.experiment, "parameters": run.parameters, "data": "a", "values": values})
    assert claims["build_image_claims"](ResultSet(runs, results)).rows[0]["Verdict"] == expected


def test_other_settings_and_other_data_are_not_averaged_in(tables, synthetic):
    unplanned = copy.deepcopy(synthetic.results)
    for result in unplanned:
        result["parameters"]["epochs"] += 1
        result["values"]["learned_accuracy"] = 0
    expected = build_table_1(tables, synthetic)
    assert build_table_1(tables, ResultSet(synthetic.runs, synthetic.results + unplanned)) == expected
    mixed = [
        result | {"data": "bbbbbb"} if result["parameters"]["seed"] == 5 else result for result in synthetic.results
    ]
    rows = select_imdb_with_bert(build_table_1(tables, ResultSet(synthetic.runs, mixed)))[1:]
    assert rows[["Data", "Seeds"]].to_numpy().tolist() == [["IMDB (data aaaaaa)", 5], ["IMDB (data bbbbbb)", 1]]


def test_setfit_column_shows_its_longest_fit(tmp_path):
    records = [
        {"system": "SetFit", "task": "fit", "items": 100, "seconds": 50 * step, "gb": 1, "steps": step, "accuracy": 80}
        for step in (1, 3)
    ]
    result = {"experiment": "speed_tasks", "parameters": {"dataset": "amazon"}, "data": ""}
    result |= {"machine": {"device": "CPU", "threads": 1}, "values": {"training_row_count": 100, "records": records}}
    (tmp_path / "speed_tasks-amazon.json").write_text(json.dumps(result))
    run_figure_notebook("speed_benchmarks", tmp_path, tmp_path / "figures")
    tasks, checkpoints = ((tmp_path / "figures" / f"speed_{name}.md").read_text() for name in ("tasks", "setfit"))
    assert "| 150 s (1.0)" in tasks and "| 50 s" not in tasks
    assert "| 50.0" in checkpoints and "| 150.0" in checkpoints


DRAWERS = {
    "line": lambda axes, value: axes.plot([1, value]),
    "bar": lambda axes, value: axes.bar([0], [value]),
    "error bar": lambda axes, value: axes.bar([0], [1], yerr=[value]),
    "band": lambda axes, value: axes.fill_between([0, 1], 0, value),
    "image": lambda axes, value: axes.imshow([[1, value]]),
    "text": lambda axes, value: axes.text(0, 0, str(value)),
    "arrow": lambda axes, value: axes.annotate("", (value, 0), (0, 0), arrowprops={}),
}


def create_plot(element, value):
    figure, [[axes]] = create_panels(1, 1)
    DRAWERS[element](axes, value)
    return Plot("Title", figure)


@pytest.mark.parametrize("element", DRAWERS)
def test_content_hash_depends_on_plotted_data(element):
    first, same, changed = (create_plot(element, value).content_hash for value in (2, 2, 2.001))
    assert first == same != changed


def test_content_hash_is_independent_of_font_rendering():
    hashes = set()
    images = set()
    for settings in ({}, {"font.family": "DejaVu Serif", "text.antialiased": False}):
        with matplotlib.rc_context(settings):
            plot = create_plot("line", 2)
            plot.figure.savefig(buffer := io.BytesIO(), format="rgba")
        hashes.add(plot.content_hash)
        images.add(buffer.getvalue())
    assert len(hashes) == 1 and len(images) == 2

"""`protonbs reproduce`, its presets, and the committed results and artifacts."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from typer.testing import CliRunner

from protonbs.cli.main import app
from protonbs.experiments.planning import ARTIFACT_NOTEBOOKS, find_pending_runs, plan_runs, select_targets
from protonbs.experiments.presets import PRESETS
from protonbs.experiments.reproduction import OutputDirectories
from protonbs.experiments.results import ResultSet, load_results

ROOT = Path(__file__).parents[2]


def read_artifact(path):
    """Return a table's text, or the hash of the plotted data in a figure's metadata."""
    if path.suffix in (".md", ".tex"):
        return path.read_text("utf-8")
    (content_hash,) = re.findall(rb"content-sha256:([0-9a-f]{64})", path.read_bytes())
    return content_hash


def test_smoke_preset_fills_every_table_and_figure(tmp_path):
    result = CliRunner().invoke(app, ["reproduce", "--preset", "smoke", "--out", str(tmp_path)])
    assert result.exit_code == 0, result.output
    assert find_pending_runs(plan_runs(PRESETS["smoke"]()), load_results(tmp_path / "results")) == []
    for name in ARTIFACT_NOTEBOOKS:
        suffixes = sorted(path.suffix for path in (tmp_path / "figures").glob(f"{name}.*"))
        assert suffixes == ([".pdf", ".png"] if "figure" in name else [".md", ".tex"])
    for path in (tmp_path / "figures").glob("*.md"):
        assert not any(marker in path.read_text() for marker in ("No results", "Not run", " nan", "+nan")), path.name


def test_committed_artifacts_match_results_and_need_no_torch(tmp_path):
    (tmp_path / "results").symlink_to(ROOT / "data" / "results")
    for module in ("torch", "datasets"):  # PYTHONPATH also applies to the notebooks' kernels
        (tmp_path / f"{module}.py").write_text(f"raise RuntimeError('{module} was imported')")
    environment = os.environ | {"PROTONBS_DATA": "", "PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT)])}
    script = "from protonbs.cli.main import app; app()"
    command = [sys.executable, "-c", script, "reproduce", "--figures-only", "--out", tmp_path]
    subprocess.run(command, check=True, env=environment)
    built, committed = (
        {path.name: read_artifact(path) for path in directory.glob("*_*.*")}
        for directory in (tmp_path / "figures", ROOT / "figures")
    )
    assert len(built) > 2 * len(ARTIFACT_NOTEBOOKS)
    assert built == committed, "run protonbs reproduce --figures-only"


def test_only_cpu_preset_has_committed_results():
    results = load_results(ROOT / "data" / "results")
    cpu_runs, paper_runs = (plan_runs(PRESETS[preset]()) for preset in ("cpu", "paper"))
    assert find_pending_runs(cpu_runs, results) == [] and find_pending_runs(paper_runs, results) == paper_runs


def test_paper_preset_lists_its_grid_and_checks_prerequisites(tmp_path, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    command = ["reproduce", "--preset", "paper", "--out", str(tmp_path)]
    listed, refused = (CliRunner().invoke(app, command + options) for options in (["--dry-run"], []))
    assert listed.exit_code == 0 and listed.stdout.count("to do  text_grounding") == 6 * 5 * 6
    assert refused.exit_code == 2 and "a CUDA GPU" in refused.stderr and "ANTHROPIC_API_KEY" in refused.stderr
    assert list(tmp_path.iterdir()) == []


def test_seeds_and_overrides_neither_duplicate_runs_nor_modify_committed_files():
    def list_runs(*options):
        return CliRunner().invoke(app, ["reproduce", "image_accuracy", "--dry-run", *options])

    lines = list_runs("--preset", "long", "--seeds", "3").stdout.splitlines()
    assert len({line.split("  (about")[0] for line in lines}) == len(lines) > 10
    assert "done " in list_runs().stdout
    assert OutputDirectories.for_preset("cpu", has_overrides=True).figures.is_relative_to(ROOT / "build")
    assert "must be a number" in list_runs("--set", "epochs=ten").stderr


def test_judge_override_changes_only_judged_runs_and_check():
    original = plan_runs(PRESETS["cpu"]())
    overridden = plan_runs(PRESETS["cpu"](), overrides={"judge": "openai:other", "judged": 5})
    changed = [run for run in overridden if run not in original]
    assert len(changed) == 6 + 1 and select_targets(["text_figure_5"], overridden)[0] == changed


def test_committed_results_of_real_data_contain_no_texts():
    results = load_results(ROOT / "data" / "results", "text_grounding")
    assert results and not any('"text' in json.dumps(result["values"]) for result in results)


def test_configuration_is_independent_of_requested_studies():
    result_set = ResultSet.load()
    one_study, two_studies = (
        {result["configuration"] for result in result_set.get_results(*studies)}
        for studies in (["accuracy_gap"], ["accuracy_gap", "intelligibility"])
    )
    assert one_study and one_study < two_studies

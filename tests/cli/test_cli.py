import io
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pandas as pd
import pytest
from cli_runner import run_cli
from huggingface_hub import RepoUrl

from protonbs import load
from protonbs.core import estimator
from protonbs.text import classifier as classifier_module
from protonbs.text.optimization import searches


@pytest.fixture(scope="module")
def workspace(tmp_path_factory, tiny_encoder, train):
    """A directory with tickets.csv, and the model fitted on its shorter text column."""
    directory = tmp_path_factory.mktemp("cli")
    rows = pd.DataFrame(
        {"id": [f"{n:03}" for n in range(60)], "Subject": train.text[:60].str[:25], "Body": train.text[:60]}
    )
    rows.assign(Team=train.label).to_csv(directory / "tickets.csv", index=False, sep=";")
    options = ["--encoder", tiny_encoder, "--search", "nearest", "--epochs", 1, "--prototypes-per-class", 2]
    result = run_cli(
        "fit", directory / "tickets.csv", "--out", directory / "model", "--text-column", "subject", *options
    )
    assert "Label column: 'Team'" in result.stderr and "Held-out accuracy" in result.stdout
    return directory


@pytest.fixture
def model(workspace, tmp_path):
    return shutil.copytree(workspace / "model", tmp_path / "model")


def test_help_imports_no_heavy_library():
    script = "import sys, protonbs.cli.main; assert not {'torch', 'pandas', 'numpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert "--text-column" in run_cli("fit", "--help").stdout


def test_invalid_file_is_reported_before_torch_is_imported(tmp_path):
    (tmp_path / "empty.csv").touch()
    script = "import sys; sys.modules['torch'] = None; from protonbs.cli.main import app; app()"
    arguments = ["fit", tmp_path / "empty.csv", "--out", tmp_path / "model"]
    result = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    assert result.returncode == 2 and "no rows" in result.stderr


def test_edit_commands_and_rewrite_take_read_options(model, train, tmp_path):
    path = tmp_path / "renamed.csv"
    pd.DataFrame({"Said": train.text[:60], "First": train.label[:60], "Second": train.label[:60]}).to_csv(
        path, index=False
    )
    for arguments in (
        ["set-prototype", model, 0, "A new text.", "--data", path],
        ["add-prototype", model, "billing", "Another text.", "--data", path],
        ["remove-prototype", model, 1, "--data", path],
        ["rewrite", model, path, "--overwrite"],
    ):
        assert "--label-column" in run_cli(*arguments, exit_code=2).stderr
        assert "Label column: 'Second'" in run_cli(*arguments, "--label-column", "Second").stderr


def test_predict_keeps_every_row_and_uses_the_column_of_the_fit(workspace, tmp_path):
    table = pd.read_csv(workspace / "tickets.csv", sep=";", dtype=str).assign(probability="mine")
    table.loc[2, "Subject"] = None
    table.to_csv(tmp_path / "new.csv", index=False)
    result = run_cli("predict", workspace / "model", tmp_path / "new.csv")
    output = pd.read_csv(io.StringIO(result.stdout), dtype=str)
    pd.testing.assert_frame_equal(output[table.columns], table)
    assert output.iloc[2, -4:].isna().all() and "no text: row 4" in result.stderr
    classifier, rows = load(workspace / "model"), output.drop(2)
    assert list(rows.predicted_label) == list(classifier.predict(rows.Subject))
    explanation = classifier.explain(rows.Subject[0])
    assert float(rows.probability_2[0]) == pytest.approx(explanation.probability, abs=1e-4)
    assert int(rows.prototype[0]) == explanation.contributions.query("label == @explanation.label").prototype.iloc[0]


@pytest.mark.parametrize(
    ("suffix", "read"),
    {
        "xlsx": lambda path: pd.read_excel(path, engine="openpyxl", dtype={"id": str}),
        "parquet": pd.read_parquet,
        "jsonl": lambda path: pd.read_json(path, lines=True, dtype={"id": str}),
        "tsv": lambda path: pd.read_csv(path, sep="\t", dtype={"id": str}),
    }.items(),
)
def test_each_output_format(workspace, tmp_path, suffix, read):
    run_cli("predict", workspace / "model", workspace / "tickets.csv", "--out", tmp_path / f"out.{suffix}")
    output = read(tmp_path / f"out.{suffix}")
    assert output.shape == (60, 12) and output.id[7] == "007" and output.probability.between(0, 1).all()


def test_predict_keeps_every_line_of_a_text_file(workspace, tmp_path, train):
    (tmp_path / "texts.txt").write_text("\n".join(train.text[:30]))
    output = pd.read_csv(io.StringIO(run_cli("predict", workspace / "model", tmp_path / "texts.txt").stdout))
    assert list(output.iloc[:, 0]) == list(train.text[:30])


def test_explain_takes_a_text_or_a_file(workspace, tmp_path):
    (tmp_path / "one.txt").write_text("My parcel is late.")
    output = run_cli("explain", workspace / "model", "My parcel is late.").stdout
    assert (
        "because it looks like" in output
        and output == run_cli("explain", workspace / "model", tmp_path / "one.txt").stdout
    )


def test_edits_are_saved(workspace, model):
    assert (
        "Accuracy on 60 texts"
        in run_cli("set-prototype", model, 0, "A new text.", "--data", workspace / "tickets.csv").stdout
    )
    run_cli("add-prototype", model, "BILLING", "Another text.")
    run_cli("remove-prototype", model, 1)
    table = load(model).prototypes_
    assert (table.text[0], table.label.iloc[-1], table.text.iloc[-1]) == ("A new text.", "billing", "Another text.")
    assert "A new text. (user)" in run_cli("prototypes", model).stdout
    for arguments in (
        ["rewrite", model, workspace / "tickets.csv"],
        ["fit", workspace / "tickets.csv", "--out", model, "--text-column", "Body"],
    ):
        assert "--overwrite" in run_cli(*arguments, exit_code=2).stderr
    assert "(user)" not in run_cli("rewrite", model, workspace / "tickets.csv", "--overwrite").stdout
    assert "A new text. (user)" in run_cli("undo", model).stdout


def test_dry_run_lists_changed_rows_and_saves_nothing(workspace, model):
    before = (model / "protonbs.json").read_bytes()
    rows = pd.read_csv(workspace / "tickets.csv", sep=";")
    index = (load(model).predict(rows.Subject) != rows.Team).idxmax()
    arguments = [rows.Team[index], rows.Subject[index], "--data", workspace / "tickets.csv", "--dry-run"]
    assert f"row {index + 2}, fixed" in run_cli("add-prototype", model, *arguments).stdout
    assert (model / "protonbs.json").read_bytes() == before


def test_prototypes_are_listed_without_torch(model):
    script = "import sys; sys.modules['torch'] = None; from protonbs.cli.main import app; app()"
    output = subprocess.run([sys.executable, "-c", script, "prototypes", model], capture_output=True, text=True).stdout
    assert (
        "Macro-F1" in output and "too few rows to tell" in output and load(model).prototypes_.text[0].strip() in output
    )


def test_prototype_sheet_round_trip(model, tmp_path):
    run_cli("prototypes", model, "--out", path := tmp_path / "sheet.csv")
    path.write_text(path.read_text() + ",billing,The fee is wrong.\n")
    assert "The fee is wrong. (user)" in run_cli("import-prototypes", model, path).stdout


def test_audit_names_the_row_the_suggested_label_and_its_prototype(train, tmp_path):
    rows = train[:120].copy()
    rows.loc[120] = ["I was charged twice on my credit card for one invoice.", "delivery"]
    rows.to_csv(tmp_path / "rows.csv", index=False)
    run_cli("audit", tmp_path / "rows.csv", "--out", tmp_path / "audit.xlsx")
    sheet = pd.read_excel(tmp_path / "audit.xlsx").set_index("row")
    assert 122 in sheet.index[:5] and sheet.suggested_label[122] == "billing"
    assert rows.text[rows.label == "billing"].str.contains(sheet.prototype_text[122][:15], regex=False).any()


def test_failed_llm_never_replaces_a_model(workspace, model, tiny_encoder, make_fake_llm, monkeypatch):
    monkeypatch.setattr(searches, "resolve_llm", lambda _: make_fake_llm(lambda _: [""]))
    before = (model / "protonbs.json").read_bytes()
    options = ["--text-column", "Body", "--encoder", tiny_encoder, "--epochs", 1, "--overwrite"]
    run_cli("fit", workspace / "tickets.csv", "--out", model, *options, exit_code=3)
    assert (model / "protonbs.json").read_bytes() == before


def test_user_errors_exit_with_a_message_and_modify_no_file(workspace, model, tmp_path):
    data, before = workspace / "tickets.csv", (workspace / "tickets.csv").read_bytes()
    for message, arguments in {
        "not a protonbs model": ["fit", data, "--out", workspace, "--text-column", "Body"],
        "search is 'best'": ["fit", data, "--out", model, "--text-column", "Body", "--search", "best"],
        "free text": ["fit", data, "--out", model, "--text-column", "Body", "--label-column", "id"],
        "would replace the input": ["predict", model, data, "--out", data],
        "Cannot write": ["predict", model, data, "--out", tmp_path / "out.pdf"],
        "no protonbs.json": ["explain", tmp_path, "a text"],
        "no prototype 99": ["remove-prototype", model, 99],
        "must end in .html": ["report", model, "--out", data],
    }.items():
        assert message in run_cli(*arguments, exit_code=2).stderr
    assert data.read_bytes() == before and len(load(model).classes_) == 6


def test_a_failed_llm_still_leaves_a_model(workspace, tmp_path, tiny_encoder, make_fake_llm, monkeypatch):
    monkeypatch.setattr(searches, "resolve_llm", lambda _: make_fake_llm(lambda _: [""]))
    result = run_cli(
        "fit",
        workspace / "tickets.csv",
        "--out",
        tmp_path / "model",
        "--text-column",
        "Body",
        "--encoder",
        tiny_encoder,
        "--epochs",
        1,
        exit_code=3,
    )
    assert "protonbs rewrite" in result.stderr and set(load(tmp_path / "model").prototypes_.source) == {"excerpt"}


@pytest.mark.parametrize(
    ("error", "exit_code"), [(KeyboardInterrupt(), 130), (OSError(28, "No space left on device"), 1)]
)
def test_interrupted_fit_leaves_no_model(workspace, tmp_path, tiny_encoder, monkeypatch, error, exit_code):
    def raise_error(*_):
        raise error

    monkeypatch.setattr(classifier_module.TextClassifier, "_write_model", raise_error)
    options = ["--text-column", "Body", "--encoder", tiny_encoder, "--search", "nearest", "--epochs", 1]
    run_cli("fit", workspace / "tickets.csv", "--out", tmp_path / "model", *options, exit_code=exit_code)
    assert list(tmp_path.iterdir()) == []


def test_pushing_is_private_and_loading_takes_a_hub_id(model, tmp_path, monkeypatch):
    created = {}
    hub = SimpleNamespace(
        create_repo=lambda name, **options: created.update(options) or RepoUrl(f"https://huggingface.co/{name}"),
        repo_info=lambda name: SimpleNamespace(private=name != "someone/public"),
        upload_folder=lambda repo_id, folder_path, **_: shutil.copytree(folder_path, tmp_path / "hub" / repo_id),
    )
    monkeypatch.setattr(estimator, "HfApi", lambda token: hub)
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda name, **_: tmp_path / "hub" / name)
    with pytest.raises(ValueError, match="private=False"):
        load(model).push_to_hub("someone/public")
    assert not (tmp_path / "hub").exists()
    load(model).push_to_hub("someone/tickets")
    assert created["private"] and "library_name: protonbs" in (tmp_path / "hub/someone/tickets/README.md").read_text()
    pd.testing.assert_frame_equal(load("someone/tickets").prototypes_, load(model).prototypes_)


def test_commands_extend_a_model_with_numeric_classes(make_text_classifier, train, tmp_path):
    rows = train[:60].assign(label=lambda rows: pd.factorize(rows.label)[0])
    old_rows = rows[rows.label != 5]
    make_text_classifier().fit(old_rows.text, old_rows.label).save(model := tmp_path / "model")
    rows.to_csv(tmp_path / "rows.csv", index=False)
    assert "mix strings and numbers" in run_cli("add-class", model, "jobs", "my order", exit_code=2).stderr
    run_cli("add-class", model, 10, "my order")
    run_cli("update", model, tmp_path / "rows.csv")
    assert load(model).classes_.tolist() == [0, 1, 2, 3, 4, 5, 10]
    result = run_cli("set-review-threshold", model, 0.01, tmp_path / "rows.csv", "--dry-run")
    assert "Dry run" in result.stderr

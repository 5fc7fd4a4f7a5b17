import io
import shutil

import datasets
import pandas as pd
import pytest
from cli_runner import run_cli

from protonbs import load, load_folder
from protonbs.data.read_options import ReadRequest
from protonbs.data.tables import Table


@pytest.fixture(scope="module")
def run_fit(tiny_backbone):
    def run_fit(data, out, *extra_options, exit_code=0):
        options = ["--backbone", tiny_backbone, "--epochs", 2, "--prototypes-per-class", 2]
        return run_cli("fit", data, "--out", out, *options, *extra_options, exit_code=exit_code)

    return run_fit


@pytest.fixture(scope="module")
def workspace(tmp_path_factory, shapes, run_fit):
    """A directory with images/CLASS/N.png, and the model fitted on it."""
    directory = tmp_path_factory.mktemp("images")
    for row in shapes[:16].itertuples():
        (directory / "images" / row.label).mkdir(parents=True, exist_ok=True)
        row.picture.save(directory / "images" / row.label / f"{row.Index}.PNG")
    (directory / "images" / "empty").mkdir()
    (directory / "images" / "notes.txt").write_text("Taken in spring.")
    result = run_fit(directory / "images", directory / "model")
    assert "'empty' has no image files" in result.stderr and "Held-out accuracy" in result.stdout
    return directory


@pytest.fixture(scope="module")
def image_table(workspace):
    with pytest.warns(UserWarning, match="empty|notes.txt"):
        return load_folder(workspace / "images")


def test_every_image_source_gives_the_same_model(workspace, image_table, run_fit, tmp_path, monkeypatch):
    relative = [str(path.relative_to(workspace)).replace("/", "\\") for path in image_table.picture]
    pd.DataFrame({"No.": range(16), "Kind": image_table.label, "Scan": relative}).to_csv(
        workspace / "list.csv", sep=";", index=False
    )
    stored = [{"bytes": path.read_bytes(), "path": None} for path in image_table.picture]
    rows = datasets.Dataset.from_dict({"image": stored, "label": list(image_table.label)})
    rows = rows.cast_column("image", datasets.Image())
    rows.to_parquet(tmp_path / "rows.parquet")
    pd.DataFrame({"data": [row["bytes"] for row in stored], "kind": image_table.label}).to_parquet(
        tmp_path / "raw.parquet"
    )
    monkeypatch.setattr(datasets, "load_dataset", lambda name, split: rows)
    for data in (workspace / "list.csv", tmp_path / "rows.parquet", tmp_path / "raw.parquet", "someone/shapes"):
        run_fit(data, tmp_path / "model")
        assert load(tmp_path / "model").prototypes_.equals(load(workspace / "model").prototypes_)
        assert len(run_cli("predict", workspace / "model", data).stdout.splitlines()) == 17


def test_images_are_recognised_without_an_option(workspace):
    (workspace / "bare.csv").write_text("photo,kind\na.jpg,x\nb.jpg,x\nc.jpg,y\nd.jpg,y\n")
    for data in ("images", "bare.csv"):
        result = run_cli("fit", workspace / data, "--out", workspace / "unused", "--search", "excerpt", exit_code=2)
        assert "--search does not apply to images" in result.stderr


def test_predict_keeps_the_row_of_an_unreadable_image(workspace, image_table, tmp_path):
    for name, path in [("a.png", image_table.picture[0]), ("c.png", image_table.picture[5])]:
        shutil.copy(path, tmp_path / name)
    (tmp_path / "b.png").write_text("broken")
    result = run_cli("predict", workspace / "model", tmp_path)
    output = pd.read_csv(io.StringIO(result.stdout))
    assert list(output.file) == ["a.png", "b.png", "c.png"] and "row 2" in result.stderr and "b.png" in result.stderr
    assert list(output.predicted_label.dropna()) == list(load(workspace / "model").predict(image_table.picture[[0, 5]]))
    assert output.predicted_label[0] in run_cli("predict", workspace / "model", tmp_path / "a.png").stdout
    assert "None of the images" in run_cli("predict", workspace / "model", tmp_path / "b.png", exit_code=2).stderr


def test_explain_report_and_remove(workspace, image_table, tmp_path):
    model = shutil.copytree(workspace / "model", tmp_path / "model")
    assert (
        "looks like prototype"
        in run_cli("explain", model, image_table.picture[0], "--out", tmp_path / "why.html").stdout
    )
    run_cli("report", model, workspace / "images", "--out", tmp_path / "report.html")
    assert all("data:image/jpeg" in (tmp_path / name).read_text() for name in ("why.html", "report.html"))
    assert "Accuracy on 16 images" in run_cli("remove-prototype", model, 0, "--data", workspace / "images").stdout
    assert len(load(model).prototypes_) == len(load(workspace / "model").prototypes_) - 1


def test_user_errors_exit_with_a_message(workspace, run_fit, tmp_path):
    broken = shutil.copytree(workspace / "images", tmp_path / "broken")
    (broken / "disc" / "bad.jpg").write_text("broken")
    assert "bad.jpg" in run_fit(broken, tmp_path / "model", exit_code=2).stderr and not (tmp_path / "model").exists()
    assert "more than one directory deep" in run_fit(workspace, tmp_path / "model", exit_code=2).stderr
    (tmp_path / "texts.csv").write_text("text\nWhere is my parcel?\n")
    for arguments, message in [
        (("explain", workspace / "model", "some words"), "No such file"),
        (("set-prototype", workspace / "model", 0, "words"), "Only text models"),
        (("rewrite", workspace / "model", workspace / "images"), "Only text models"),
        (("predict", workspace / "model", tmp_path / "texts.csv"), "No column looks like the image"),
    ]:
        assert message in run_cli(*arguments, exit_code=2).stderr


def test_a_table_with_images_and_prose_is_ambiguous(tmp_path):
    lines = [f"{row}.jpg,{'xy'[row % 2]},Seen by the lake on day {row}" for row in range(8)]
    (tmp_path / "both.csv").write_text("\n".join(["photo,kind,notes", *lines]))
    assert (
        "--picture-column or" in run_cli("fit", tmp_path / "both.csv", "--out", tmp_path / "model", exit_code=2).stderr
    )


def test_predict_finds_images_at_any_depth_and_by_any_name(workspace, image_table, tmp_path):
    names = [" lead.png", "2024/05/06/07/deep.png", "back\\slash.png"]
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(image_table.picture[0], tmp_path / name)
        (tmp_path / name).with_suffix(".txt").write_text("A caption.")
    output = pd.read_csv(io.StringIO(run_cli("predict", workspace / "model", tmp_path).stdout))
    assert list(output.file) == names and output.predicted_label.notna().all()


def test_class_directories_that_differ_in_case_or_composition_are_one_class(image_table, tmp_path):
    for number, name in enumerate(["Caf\u00e9", "cafe\u0301", "Gull"]):
        (tmp_path / name).mkdir(exist_ok=True)
        shutil.copy(image_table.picture[0], tmp_path / name / f"{number}.png")
    with pytest.warns(UserWarning, match="Merged"):
        assert load_folder(tmp_path).label.nunique() == 2


def test_a_column_called_text_wins_over_images_even_if_it_starts_with_a_blank(tmp_path):
    (tmp_path / "both.csv").write_text("photo,text,label\na.jpg,,x\nb.jpg,Late,x\nc.jpg,Broken,y\nd.jpg,Lost,y\n")
    assert Table(str(tmp_path / "both.csv"), ReadRequest()).infer_input_type() == "text"

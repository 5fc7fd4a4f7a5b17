import openpyxl
import pandas as pd
import pytest


@pytest.fixture
def sheet_path(text_classifier, tmp_path):
    text_classifier.set_prototype(1, "=SUM(A1) is on my screen.")
    text_classifier.export_prototypes(tmp_path / "prototypes.xlsx")
    return tmp_path / "prototypes.xlsx"


@pytest.mark.parametrize("suffix", ["xlsx", "csv"])
def test_unchanged_sheet_is_no_edit(text_classifier, sheet_path, suffix):
    text_classifier.export_prototypes(path := sheet_path.with_suffix(f".{suffix}"))
    with pytest.raises(ValueError, match="no changes"):
        text_classifier.import_prototypes(path)


def test_all_changes_apply_as_one_edit(text_classifier, sheet_path, held_out):
    sheet = pd.read_excel(sheet_path)
    delivery = sheet.index[sheet.label == "delivery"]
    sheet.loc[0, "text"] = "I cannot log in."
    sheet.loc[2, "label"] = "Billing"
    sheet = pd.concat(
        [sheet.drop([1, *delivery]), pd.DataFrame({"label": ["delivery"], "text": ["My parcel is late."]})]
    )
    sheet[::-1].to_csv(path := sheet_path.with_suffix(".csv"), sep=";", index=False)
    edit_count = len(text_classifier.model_.edit_ids)
    report = text_classifier.import_prototypes(path, held_out.text, held_out.label)
    actual = text_classifier.prototypes_
    assert sorted(zip(actual.label, actual.text, strict=True)) == sorted(
        zip(sheet.label.str.lower(), sheet.text, strict=True)
    )
    assert report.after == text_classifier.score(held_out.text, held_out.label)
    assert len(text_classifier.model_.edit_ids) == edit_count + 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda sheet: sheet[sheet.label != "billing"], "last one of the class billing"),
        (lambda sheet: sheet.replace("billing", "payments"), "last one of the class billing"),
        (lambda sheet: sheet.drop(columns="id"), "no column 'id'"),
        (lambda sheet: sheet.assign(label=sheet.label.mask(sheet.index == 3)), "Row 5 .* no label"),
        (lambda sheet: sheet.assign(text="The same text."), "already has the text"),
    ],
)
def test_invalid_sheet_changes_nothing(text_classifier, sheet_path, change, message):
    model = text_classifier.model_
    change(pd.read_excel(sheet_path)).to_csv(path := sheet_path.with_suffix(".csv"), index=False)
    with pytest.raises(ValueError, match=message):
        text_classifier.import_prototypes(path)
    assert text_classifier.model_ is model


def test_stale_sheet_is_refused(text_classifier, sheet_path):
    text_classifier.add_prototype("billing", "Added after the export.")
    with pytest.raises(ValueError, match="write a new sheet"):
        text_classifier.import_prototypes(sheet_path)


def test_image_sheet_shows_patches_and_removes_a_deleted_row(make_image_classifier, shapes, tmp_path):
    classifier = make_image_classifier().fit(shapes.picture, shapes.label)
    expected = classifier.prototypes_[["row", "cell"]][1:].reset_index(drop=True)
    classifier.export_prototypes(path := tmp_path / "prototypes.xlsx")
    workbook = openpyxl.load_workbook(path)
    assert len(workbook.active._images) == len(classifier.prototypes_)
    workbook.active.delete_rows(2)
    workbook.save(path)
    classifier.import_prototypes(path)
    assert classifier.prototypes_[["row", "cell"]].equals(expected)

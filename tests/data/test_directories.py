import pytest
from data_files import LABELS, ROWS, TEXTS, open_table, read_columns, save_rows, save_text

from protonbs import load_folder


def create_files(directory, *names):
    for name in names:
        save_text(directory / name, "")
    return directory


def test_class_directories_inside_splits(tmp_path):
    create_files(tmp_path, "README.txt", "train/cat/1.jpg", "train/dog/2.jpg", "valid/dog/3.jpg", "test/cat/4.jpg")
    assert read_columns(tmp_path) == ([tmp_path / "train/cat/1.jpg", tmp_path / "train/dog/2.jpg"], ["cat", "dog"])
    assert read_columns(tmp_path, sheet="test") == ([tmp_path / "test/cat/4.jpg"], ["cat"])
    with pytest.warns(UserWarning, match="Split: 'train'"):
        assert list(load_folder(tmp_path).label) == ["cat", "dog"]
    assert list(load_folder(tmp_path, split="valid").picture) == [tmp_path / "valid/dog/3.jpg"]
    assert len(list(open_table(tmp_path, is_labelled=False))) == 4
    with pytest.raises(ValueError, match=r"no split 'dev' among \['test', 'train', 'valid'\]"):
        load_folder(tmp_path, split="dev")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("_classes.csv", "filename, cat, dog\n1.jpg, 1, 0\n2.jpg, 0, 1\n"),
        ("metadata.jsonl", '{"file_name": "1.jpg", "label": "cat"}\n{"file_name": "2.jpg", "label": "dog"}'),
    ],
)
def test_labels_in_a_table_beside_the_images(tmp_path, name, content):
    create_files(tmp_path, "train/1.jpg", "train/2.jpg", "valid/3.jpg")
    save_text(tmp_path / "train" / name, content)
    assert read_columns(tmp_path) == ([tmp_path / "train/1.jpg", tmp_path / "train/2.jpg"], ["cat", "dog"])
    with pytest.warns(UserWarning, match="Split|Labels"):
        assert list(load_folder(tmp_path).label) == ["cat", "dog"]


def test_split_names_never_become_classes(tmp_path):
    with pytest.raises(ValueError, match="one directory per class"):
        read_columns(create_files(tmp_path, "train/1.jpg", "test/2.jpg"))


def test_train_can_be_a_class(tmp_path):
    assert read_columns(create_files(tmp_path, "bus/1.jpg", "train/2.jpg"))[1] == ["bus", "train"]


def test_splits_that_are_tables(tmp_path):
    save_rows(tmp_path / "train.csv", ROWS)
    save_rows(tmp_path / "test.csv", ROWS[:2])
    assert read_columns(tmp_path) == (TEXTS, LABELS)


def test_split_words_inside_names(tmp_path):
    create_files(tmp_path / "a", "seg_train/cat/1.jpg", "seg_test/dog/2.jpg", "train_ids.txt", "test_ids.txt")
    assert read_columns(tmp_path / "a")[1] == ["cat"]
    create_files(tmp_path / "b", "bullet_train/1.jpg", "test_tube/2.jpg")
    assert read_columns(tmp_path / "b")[1] == ["bullet_train", "test_tube"]


def test_mail_files_without_a_suffix(tmp_path):
    save_text(tmp_path / "faulty/1", "From: a@example.com\nSubject: Kettle\n\nIt leaks.")
    save_text(tmp_path / "faulty/2", "Subject: a note\n\nIt leaks.")
    assert read_columns(tmp_path, label_column="label")[0] == ["Kettle\n\nIt leaks.", "Subject: a note\n\nIt leaks."]

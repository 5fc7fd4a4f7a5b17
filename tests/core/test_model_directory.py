"""No save, crash or concurrent process loses a user's work."""

import copy
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import pytest
import safetensors.torch
from safetensors import SafetensorError

from protonbs import TextClassifier, load
from protonbs.core.files import write_atomically
from protonbs.core.history import record_history, restore_previous_version
from protonbs.loading import change_saved_model

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(scope="module")
def fitted_classifier(tiny_encoder, train):
    return TextClassifier(tiny_encoder, search="nearest", epochs=1).fit(train.text[:60], train.label[:60])


@pytest.fixture
def classifier(fitted_classifier):
    return copy.copy(fitted_classifier)


@pytest.fixture
def directory(classifier, tmp_path):
    classifier.save(tmp_path / "models" / "model")
    return tmp_path / "models" / "model"


def list_user_texts(directory):
    return set(load(directory).prototypes_.query("source == 'user'").text)


def test_save_refuses_to_discard_edits_unless_overwrite(classifier, directory):
    first, second = load(directory), load(directory)
    first.add_prototype("billing", "My card was refused.")
    first.save(directory)
    second.remove_prototype(0)
    for stale in (second, classifier):
        with pytest.raises(FileExistsError, match="overwrite=True"):
            stale.save(directory)
    assert list_user_texts(directory) == {"My card was refused."}
    classifier.save(directory, overwrite=True)
    assert not list_user_texts(directory)


def test_edits_of_a_format_1_model_are_protected_and_can_be_continued(classifier, tmp_path):
    directory = shutil.copytree(FIXTURES / "text-default-format-1", tmp_path / "model")
    with pytest.raises(FileExistsError, match="edits"):
        classifier.save(directory)
    change_saved_model(directory, lambda model: model.add_prototype("billing", "My card was refused."))
    assert list_user_texts(directory) == {"I cannot sign in.", "My card was refused."}
    restore_previous_version(directory)
    assert (directory / "protonbs.json").read_bytes() == (FIXTURES / "text-default-format-1/protonbs.json").read_bytes()


def test_concurrent_edits_are_all_saved(directory):
    texts = ["My card was refused.", "The fee is wrong.", "Send the invoice."]
    barrier = Barrier(len(texts))

    def add_text(text):
        attempts = []

        def edit(model):
            if not attempts:
                barrier.wait(60)  # every thread has loaded the same version
            attempts.append(model.add_prototype("billing", text))

        change_saved_model(directory, edit)

    with ThreadPoolExecutor(len(texts)) as pool:
        list(pool.map(add_text, texts))
    assert list_user_texts(directory) == set(texts)
    assert list(directory.parent.iterdir()) == [directory]


KILLED_SAVE = """
import os, pathlib, sys
from protonbs.core.model_directory import replace_model_directory

kill = lambda *_: os.kill(os.getpid(), 9)
pathlib.Path.replace = kill
with replace_model_directory(sys.argv[1]) as directory:
    (directory / "protonbs.json").write_text("partial")
    if sys.argv[2] == "while writing":
        kill()
"""


@pytest.mark.parametrize("moment", ["while writing", "between renames"])
def test_killed_save_leaves_a_model_that_loads(classifier, directory, moment):
    assert subprocess.run([sys.executable, "-c", KILLED_SAVE, directory, moment]).returncode == -signal.SIGKILL
    assert directory.exists() == (moment == "while writing")
    assert load(directory).prototypes_.equals(classifier.prototypes_)
    assert list(directory.parent.iterdir()) == [directory]


def test_replacing_keeps_permissions(classifier, directory, tmp_path):
    (output := tmp_path / "out.csv").touch()
    modes = {directory: 0o700, directory / "protonbs.json": 0o600, output: 0o600}
    for path, mode in modes.items():
        path.chmod(mode)
    classifier.save(directory)
    with write_atomically(output) as temporary_path:
        temporary_path.write_text("new")
    assert {path: path.stat().st_mode & 0o777 for path in modes} == modes


def test_full_disk_while_copying_the_encoder_is_an_os_error(classifier, directory, monkeypatch):
    def fail(*_, **__):
        raise SafetensorError("I/O error: No space left on device (os error 28)")

    monkeypatch.setattr("transformers.modeling_utils.safe_save_file", fail)
    with pytest.raises(OSError, match="No space left"):
        classifier.save(directory)
    assert len(load(directory).classes_) == 6


def test_out_of_memory_is_not_reported_as_damage(directory, monkeypatch):
    def fail(_):
        raise RuntimeError("DefaultCPUAllocator: can't allocate memory")

    monkeypatch.setattr(safetensors.torch, "load", fail)
    with pytest.raises(RuntimeError, match="allocate memory"):
        load(directory)


def test_undo_walks_back_and_keeps_no_old_version_in_the_model_directory(classifier, directory):
    change_saved_model(directory, lambda model: model.set_prototype(0, "A secret text."))
    change_saved_model(directory, lambda model: model.set_prototype(0, "A harmless text."))
    assert not any(b"A secret text." in path.read_bytes() for path in directory.rglob("*.*"))
    (directory / "notes.txt").write_text("mine")
    restore_previous_version(directory)
    assert list_user_texts(directory) == {"A secret text."}
    restore_previous_version(directory)
    assert load(directory).prototypes_.equals(classifier.prototypes_) and (directory / "notes.txt").exists()
    with pytest.raises(ValueError, match="nothing to undo"):
        restore_previous_version(directory)


def test_undo_handles_a_recurring_version_and_ignores_other_directories(classifier, directory, tmp_path):
    texts = ["The first edit.", "The second edit."]
    for text in texts:
        change_saved_model(directory, lambda model, text=text: model.add_prototype("billing", text))
        with record_history(directory):  # as a deterministic `fit --overwrite` does
            classifier.save(directory, overwrite=True)
    classifier.save(tmp_path / "other")
    with pytest.raises(ValueError, match="nothing to undo"):
        restore_previous_version(tmp_path / "other")
    for expected in ({texts[1]}, set(), {texts[0]}, set()):
        restore_previous_version(directory)
        assert list_user_texts(directory) == expected
    with pytest.raises(ValueError, match="nothing to undo"):
        restore_previous_version(directory)


def test_undo_of_a_missing_model_creates_no_directory(tmp_path):
    with pytest.raises(FileNotFoundError, match="not a protonbs model"):
        restore_previous_version(tmp_path / "missing" / "model")
    assert not (tmp_path / "missing").exists()

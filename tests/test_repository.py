"""The notebooks are the source of truth."""

import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted(path for path in (ROOT / "nbs").rglob("*.ipynb") if ".ipynb_checkpoints" not in path.parts)


def read_modules(root):
    return {path.relative_to(root): path.read_text() for path in (root / "protonbs").rglob("*.py")}


def test_the_package_is_exactly_the_export(tmp_path):
    shutil.copytree(ROOT / "nbs", tmp_path / "nbs")
    (tmp_path / "protonbs").mkdir()
    for name in ("settings.ini", "protonbs/__init__.py"):
        shutil.copy(ROOT / name, tmp_path / name)
    subprocess.run([Path(sys.executable).with_name("nbdev_export")], cwd=tmp_path, check=True)
    exported, committed = read_modules(tmp_path), read_modules(ROOT)
    assert len(exported) > 20
    assert [path for path in exported | committed if exported.get(path) != committed.get(path)] == [], "run make export"


PAPERMILL_NOTEBOOKS = [
    path
    for path in NOTEBOOKS
    if path.parent.name in ("experiments", "figures") and "default_exp" not in path.read_text()
]


@pytest.mark.parametrize("path", PAPERMILL_NOTEBOOKS, ids=lambda path: path.stem)
def test_experiments_keep_their_parameters_tag(path):
    assert sum("parameters" in cell.metadata.get("tags", []) for cell in nbformat.read(path, 4).cells) == 1


def test_notebooks_stay_small():
    assert [path.name for path in NOTEBOOKS if path.stat().st_size > 200_000] == []


def test_importing_the_package_loads_nothing_heavy():
    script = (
        "import sys, protonbs; assert 'torch' not in sys.modules; protonbs.load; assert 'fastcore' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)

"""The built package works in a new environment that holds only its base dependencies, away from the checkout."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def run_command(*command, cwd):
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, cwd=cwd, env=inherited, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def collect_distributions(requirements, extra="", distributions=None):
    """The installed distributions that these requirements lead to."""
    distributions = {} if distributions is None else distributions
    for requirement in map(Requirement, requirements):
        if requirement.marker is None or requirement.marker.evaluate({"extra": extra}):
            for option in {"", *requirement.extras}:
                if (requirement.name, option) not in distributions:
                    distributions[requirement.name, option] = distribution(requirement.name)
                    collect_distributions(distributions[requirement.name, option].requires or [], option, distributions)
    return distributions.values()


def create_environment(directory, *install):
    venv.create(directory, symlinks=True)
    run_command(
        sys.executable, "-m", "pip", "--python", directory / "bin" / "python", "install", "-q", *install, cwd=directory
    )
    return directory / "bin"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    shutil.copytree(ROOT / "protonbs", source / "protonbs")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    run_command(sys.executable, "-m", "build", "--wheel", "--no-isolation", cwd=source)
    return next(source.glob("dist/*.whl"))


@pytest.fixture(scope="module")
def base_environment(wheel, tmp_path_factory):
    """The wheel, with its dependencies linked from this environment: installing torch again would take minutes."""
    directory = tmp_path_factory.mktemp("base_environment")
    bin_directory = create_environment(directory, "--no-deps", wheel)
    packages = sysconfig.get_path("purelib", "venv", {"base": directory})
    installed = {
        file.parts[0]: package for package in collect_distributions(PROJECT["dependencies"]) for file in package.files
    }
    for name in installed.keys() - {"..", "__pycache__"}:
        Path(packages, name).symlink_to(installed[name].locate_file(name))
    return bin_directory


def fit_from_file(bin_directory, train, directory, *options):
    train.to_csv(directory / "messages.csv", index=False)
    stdout = run_command(bin_directory / "protonbs", "fit", "messages.csv", "--out", "model", *options, cwd=directory)
    assert "billing" in stdout and (directory / "model" / "README.md").exists()
    explanation = run_command(bin_directory / "protonbs", "explain", "model", "I was charged twice.", cwd=directory)
    assert "because it looks like" in explanation


IMPORT_ALL_SCRIPT = """
import importlib, pkgutil, sys
import protonbs
from protonbs.text.remote_llms import resolve_llm

assert protonbs.__file__.startswith(sys.prefix)
for module in pkgutil.walk_packages(protonbs.__path__, "protonbs."):
    if not module.name.startswith("protonbs.experiments."):
        importlib.import_module(module.name)
classifier, sample = protonbs.load("model"), protonbs.load_sample()[:20]
assert "<html" in protonbs.report(classifier, sample.text, sample.label)

from protonbs.experiments.baselines.setfit import SetFitBaseline
from protonbs.experiments.benchmarks.suite import list_quality_runs, run_benchmarks

optional_calls = [(resolve_llm, f"{name}:any") for name in ("openai", "anthropic", "vllm")]
optional_calls += [(SetFitBaseline, "any"), (run_benchmarks, list_quality_runs())]
for function, argument in optional_calls:
    try:
        function(argument)
    except ImportError as error:
        print(error)
"""


def test_the_wheel_needs_no_extra_and_names_each_missing_one(base_environment, train, tiny_encoder, tmp_path):
    fit_from_file(base_environment, train, tmp_path, "--encoder", tiny_encoder, "--search", "excerpt", "--epochs", "1")
    extras = re.findall(
        r"pip install '\.\[(\w+)\]'", run_command(base_environment / "python", "-c", IMPORT_ALL_SCRIPT, cwd=tmp_path)
    )
    assert extras == ["openai", "anthropic", "vllm", "bench", "reproduce"]
    assert set(extras) < PROJECT["optional-dependencies"].keys()


@pytest.mark.skipif(not os.environ.get("PROTONBS_TEST_INSTALL"), reason="takes minutes: run make test-install")
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_real_install_runs_the_readme(source, wheel, train, tmp_path):
    target = wheel if source == "wheel" else f"git+{ROOT.as_uri()}"
    bin_directory = create_environment(tmp_path / "environment", "-c", ROOT / "constraints.txt", target)
    fit_from_file(bin_directory, train, tmp_path, "--search", "excerpt")
    example = "\n".join(re.findall(r"(?ms)^``` ?python\n(.*?)^```", (ROOT / "README.md").read_text()))
    assert "-> billing" in run_command(bin_directory / "python", "-c", example, cwd=tmp_path)

# Each target makes .venv first if it is missing.
PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= $(shell uv python find --system $(PYTHON_VERSION) 2> /dev/null || echo python$(PYTHON_VERSION))
ROWS ?= 2000
ONLY ?=
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
export HF_HUB_DISABLE_TELEMETRY := 1
# A dependency without a wheel fails at once instead of compiling.
INSTALL := $(BIN)/python -m pip install -q --only-binary=:all:

.PHONY: demo lab test test-notebooks test-pytest lint export bench measure readme test-vllm test-install reproduce subsets docs

demo: .venv/.installed
	@$(BIN)/python -c "from protonbs.cli.demo import run_demo; run_demo()"

lab: .venv/.installed
	$(BIN)/jupyter lab --ip 127.0.0.1 --LabApp.news_url=None --LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate nbs

# The test models are small, so processes use the cores better than threads do.
test: .venv/.installed
	OMP_NUM_THREADS=1 $(MAKE) --jobs 2 --keep-going --output-sync test-notebooks test-pytest

test-notebooks: .venv/.installed
	cache=$$(mktemp -d); PROTONBS_CACHE=$${PROTONBS_CACHE:-$$cache} nbdev_test --n_workers 0; status=$$?; rm -r $$cache; exit $$status

# The notebooks run in one process and finish last, so they get priority.
test-pytest: .venv/.installed
	nice -n 10 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

export: .venv/.installed
	$(BIN)/ruff format -q nbs tests
	$(BIN)/nbdev_clean
	$(BIN)/nbdev_export

# ONLY is a regular expression for names such as speed_tasks-amazon.
bench: .venv/.bench
	$(BIN)/python -c "from protonbs.experiments.benchmarks.suite import list_speed_runs, run_benchmarks; run_benchmarks(list_speed_runs($(ROWS), '$(ONLY)'))"

measure: .venv/.installed
	$(BIN)/python -c "from protonbs.experiments.benchmarks.suite import list_quality_runs, run_benchmarks; run_benchmarks(list_quality_runs())"

readme: .venv/.installed
	@command -v quarto > /dev/null || { echo "This needs Quarto on the PATH: https://quarto.org"; exit 1; }
	$(BIN)/nbdev_readme

reproduce: .venv/.installed
	$(BIN)/protonbs reproduce --preset $(or $(PRESET),cpu)

subsets: .venv/.installed
	$(BIN)/python -c "from protonbs.experiments.datasets.text_subsets import rebuild_subsets; rebuild_subsets('$(or $(OUT),build/data)')"

# Some pages are filled from the result files, which nbdev's cache in _proc does not watch.
docs: .venv/.installed
	@command -v quarto > /dev/null || { echo "This needs Quarto on the PATH: https://quarto.org"; exit 1; }
	rm -rf _proc
	$(BIN)/nbdev_docs --n_workers 0

# vLLM's wheel is built for CUDA, but its request and result types import anywhere.
test-vllm: .venv/.installed
	test -d .tools/vllm/vllm || $(INSTALL) --no-deps --target .tools/vllm -r tests/vllm-requirements.txt
	PYTHONPATH=.tools/vllm VLLM_NO_USAGE_STATS=1 pytest tests/text/test_vllm.py

# Real installs into new environments, from a wheel and from this repository's last commit.
test-install: .venv/.installed
	PROTONBS_TEST_INSTALL=1 $(BIN)/pytest tests/test_install.py

.venv/.bench: .venv/.installed
	$(INSTALL) -c constraints.txt -e '.[bench]'
	touch $@

.venv/.installed: pyproject.toml constraints.txt .python-version
	@$(BIN)/python -V 2> /dev/null | grep -qF "Python $(PYTHON_VERSION)." || { \
		$(PYTHON) -V > /dev/null 2>&1 || { \
			echo "Python $(PYTHON_VERSION) is required: run 'uv python install $(PYTHON_VERSION)' or get it from python.org."; exit 1; }; \
		$(PYTHON) -m venv --clear .venv; }
	$(INSTALL) -c constraints.txt -e '.[dev]'
	touch $@

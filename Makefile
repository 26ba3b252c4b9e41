PYTHON ?= python$(shell cat .python-version)
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
# By default xdist starts the files with few tests last, but here those are the slowest.
PYTEST := pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder
SLURM_PACKAGES := slurm-wlm munge iproute2

.PHONY: install demo test test-fast test-newest test-windows test-slurm

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x .venv/bin/python || $(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	.venv/bin/python -m pipeline.demo demo
	.venv/bin/dvc repro
	@.venv/bin/python -c "import json, pipeline.tables as t; t.print_metrics(json.load(open('artifacts/metrics.json')))"
	cd demo && vidrec run recordings --labels bouts.csv
	cd demo/classroom && vidrec run recordings --labels bouts.csv --boxes desks.csv
	cd demo/classroom && vidrec predict recordings/lesson0.mp4 --out coded

test: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports --no-cache
	.venv/bin/$(PYTEST)

# Needs no network, and omits the tests that train a model or take over a second.
test-fast: install
	HF_HUB_OFFLINE=1 .venv/bin/$(PYTEST) -m "not slow and not network"

# Ignores constraints.txt, to test the newest release of each dependency.
test-newest:
	$(PYTHON) -m venv --clear .venv-newest
	.venv-newest/bin/python -m pip install --quiet --editable '.[dev]'
	.venv-newest/bin/$(PYTEST)

# Runs the Windows wheels under Wine.
test-windows:
	tests/platforms/run_under_wine.sh -m pytest tests/platforms/test_windows.py

# Runs a one-node Slurm in a network namespace. Needs root access.
test-slurm: install
	dpkg -s $(SLURM_PACKAGES) >/dev/null 2>&1 || \
	  { apt-get update -qq && apt-get install -y -qq --no-install-recommends $(SLURM_PACKAGES); }
	.venv/bin/pytest tests/platforms/test_slurm.py

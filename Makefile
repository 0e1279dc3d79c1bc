# Each target sets up its own environment. Only Python 3.11 or later and make are needed.
PYTHON ?= python3
DEV := .venv/bin
INSTALL := $(DEV)/uv pip install --quiet --compile-bytecode --python $(DEV)/python
# Without cached bytecode, each test process would compile the hosts afresh.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint bench load dashboards support-table phoenix constraints

demo: .venv-demo/installed
	.venv-demo/bin/otelmw demo

test: .venv/installed
	$(DEV)/pytest -n auto --junitxml=.cache/results.xml

lint: .venv/installed
	$(DEV)/ruff check .
	$(DEV)/ruff format --check .
	$(DEV)/mypy
	$(DEV)/lint-imports

bench: .venv/installed
	$(DEV)/python -m benchmarks

load: .venv/installed
	$(DEV)/python -m benchmarks.load

dashboards: .venv/installed
	$(DEV)/python -m dashboards.generate

phoenix: .venv/installed
	PYTHON=$(DEV)/python tests/dashboards/phoenix.sh

support-table: .venv/installed
	-$(DEV)/pytest -n auto --junitxml=.cache/results.xml tests/conformance
	$(DEV)/python -m tests.conformance.table .cache/results.xml

constraints: .venv/installed
	$(DEV)/uv pip compile --quiet --no-header --no-annotate --extra dev pyproject.toml > constraints.txt

.venv-demo/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install --quiet --constraint constraints.txt --editable .
	touch $@

# uv installs the hosts in seconds, where pip takes minutes.
.venv/installed: pyproject.toml constraints.txt tests/automatic/neighbours.txt
	$(PYTHON) -m venv .venv
	$(DEV)/pip install --quiet --constraint constraints.txt uv
	$(INSTALL) --constraint constraints.txt --editable ".[dev]"
	$(INSTALL) --no-deps --target .venv/neighbours --requirement tests/automatic/neighbours.txt
	touch $@

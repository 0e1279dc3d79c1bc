# Each target sets up its own environment. Only Python 3.11 or later and make are needed.
PYTHON ?= python3
DEV := .venv/bin

.PHONY: demo test lint bench load dashboards support-table phoenix constraints

demo: .venv-demo/installed
	.venv-demo/bin/otelmw demo

test: .venv/installed
	$(DEV)/pytest -n auto

lint: .venv/installed
	$(DEV)/ruff check .
	$(DEV)/ruff format --check .
	$(DEV)/mypy
	$(DEV)/lint-imports

.venv-demo/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install --quiet --constraint constraints.txt --editable .
	touch $@

# uv installs the hosts in seconds, where pip takes minutes.
.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(DEV)/pip install --quiet --constraint constraints.txt uv
	$(DEV)/uv pip install --quiet --python $(DEV)/python --constraint constraints.txt --editable ".[dev]"
	touch $@

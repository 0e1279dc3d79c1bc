# Each target sets up its own environment. Only Python 3.11 or later and make are needed.
PYTHON ?= python3
DEV := .venv/bin
LLAMA_SERVER ?= .cache/live/llama/bin/llama-server
INSTALL := $(DEV)/uv pip install --quiet --compile-bytecode --python $(DEV)/python
# Without cached bytecode, each test process would compile the hosts afresh.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-long lint matrix host-suites bench load live dashboards support-table phoenix constraints

demo: .venv-demo/installed
	.venv-demo/bin/otelmw demo

test: .venv/installed
	$(DEV)/pytest -n auto -m "not long" --junitxml=.cache/results.xml

test-long: .venv/installed
	$(DEV)/pytest -n auto -m long --junitxml=.cache/results-long.xml

lint: .venv/installed
	$(DEV)/ruff check .
	$(DEV)/ruff format --check .
	$(DEV)/mypy
	$(DEV)/lint-imports

matrix: .venv/installed .cache/python314
	$(DEV)/python -m tests.matrix

host-suites: .venv/installed
	$(DEV)/python -m tests.host_suites

bench: .venv/installed
	$(DEV)/python -m benchmarks

load: .venv/installed
	$(DEV)/python -m benchmarks.load

live: .venv/installed .cache/live/model.gguf $(LLAMA_SERVER)
	LLAMA_SERVER=$(LLAMA_SERVER) LLAMA_MODEL=.cache/live/model.gguf $(DEV)/pytest tests/live/agreement.py

dashboards: .venv/installed
	$(DEV)/python -m dashboards.generate

phoenix: .venv/installed
	PYTHON=$(DEV)/python tests/dashboards/phoenix.sh

support-table: .venv/installed
	-$(DEV)/pytest -n auto --junitxml=.cache/results.xml tests/conformance
	$(DEV)/python -m tests.conformance.table .cache/results.xml

constraints: .venv/installed
	$(DEV)/uv pip compile --quiet --no-header --no-annotate --extra dev pyproject.toml > constraints.txt
	for each in tests/matrix/oldest-*.in; do \
		$(DEV)/uv pip compile --quiet --no-header --no-annotate pyproject.toml $$each > $${each%.in}.txt; \
	done

.cache/python314:
	micromamba create -y -q -p $(CURDIR)/$@ -c conda-forge python=3.14

.cache/live/llama/bin/llama-server:
	micromamba create -y -q -p $(CURDIR)/.cache/live/llama -c conda-forge "llama.cpp=9222=cpu*"

.cache/live/model.gguf: tests/live/convert.py tests/live/requirements.txt | .venv/installed
	mkdir -p .cache/live
	HF_HUB_DISABLE_TELEMETRY=1 $(DEV)/uv run --quiet --no-project --isolated --python $(DEV)/python \
		--with-requirements tests/live/requirements.txt python tests/live/convert.py $@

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

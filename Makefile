PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-lowest lint

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/scatterscope demo --out scatterscope-demo --overwrite

# One thread for each of two workers: the tests are many small jobs.
test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2

# Each direct dependency at the lower bound that pyproject.toml states. OVERRIDE may replace one,
# as in OVERRIDE=torch==2.13.0.
LOWEST := .venv-lowest
test-lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	$(PYTHON) tests/lowest_versions.py $(OVERRIDE) > $(LOWEST)/constraints.txt
	$(LOWEST)/bin/python -m pip install --quiet --constraint $(LOWEST)/constraints.txt \
		--editable ".[all,test]"
	OMP_NUM_THREADS=1 $(LOWEST)/bin/pytest --numprocesses 2

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

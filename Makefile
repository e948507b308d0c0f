# Each target makes the virtual environment that it needs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
FUZZ_SECONDS ?= 120

.PHONY: demo lint test test-full fuzz bench docs

demo: $(VENV)/.all
	@$(BIN)/probe demo

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Most tests wait on brokers and workers, so more processes than cores still help.
test: $(VENV)/.dev
	$(BIN)/pytest -n 3

test-full: $(VENV)/.dev
	$(BIN)/pytest -n 2 -m 'full or not full'
	$(MAKE) fuzz

fuzz: $(VENV)/.fuzz
	$(BIN)/python -m tests.fuzz $(FUZZ_SECONDS)

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks

docs: $(VENV)/.dev
	$(BIN)/python -m scripts.reference
	$(BIN)/python -m scripts.pictures

# The stem is the name of an extra.
$(VENV)/.%: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q --disable-pip-version-check -e '.[$*]'
	@touch $@

# Each target makes the virtual environment that it needs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LOWEST := .venv-lowest
FUZZ_SECONDS ?= 120

.PHONY: demo lint test test-full test-lowest test-install test-tools fuzz bench docs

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

test-full: $(VENV)/.dev test-tools
	$(BIN)/pytest -n 2 -m 'full or not full'
	$(MAKE) test-lowest fuzz

# The tests of `make test`, on the oldest Python and libraries that pyproject.toml allows.
# The generated pages are left out, since each click words its help a little differently.
test-lowest: $(VENV)/.dev test-tools
	PATH="$(abspath $(BIN)):$$PATH" scripts/install-lowest $(LOWEST)
	$(LOWEST)/bin/pytest -n 3 -k 'not generated_page'

# Installs both distributions outside the checkout, and runs them.
test-install: $(VENV)/.dev
	$(BIN)/pytest -n 2 -m full tests/test_install.py

test-tools:
	scripts/install-test-tools --full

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

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP_INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo plain test test-gpu lint docs packaging lowest benchmark

demo: $(VENV)/.installed-plot
	$(BIN)/tabgrove demo

# The demo and every family, in an environment of their own that lacks torch.
plain:
	$(MAKE) demo $(VENV)-plain/.installed-plain VENV=$(VENV)-plain
	$(VENV)-plain/bin/python -m pytest --numprocesses 2 tests/plain tests/test_every_family.py \
	  tests/contract/test_modelfile.py tests/test_pickles.py -k "not pytorch-tabnet"

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4

# On a GPU if there is one, and otherwise in Triton's interpreter.
test-gpu: $(VENV)/.installed-interpreter
	$(BIN)/python -m pytest --numprocesses 2 tests/gpu --ignore tests/gpu/test_failed_capture.py
	$(BIN)/python -m pytest tests/gpu/test_failed_capture.py

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.installed-dev
	$(BIN)/mkdocs build --strict
	$(BIN)/python -m pytest --numprocesses 2 tests/manual

packaging: $(VENV)/.installed-dev
	bash .ci/packaging $(abspath $(BIN)/python)

lowest:
	bash .ci/lowest

# make benchmark DATA=folder [ARGS="suite --model node"]
ARGS ?= suite
benchmark: $(VENV)/.installed-benchmarks
	$(BIN)/python benchmarks/run.py $(ARGS) --data $(DATA)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP_INSTALL) --editable ".[$*]"
	touch $@

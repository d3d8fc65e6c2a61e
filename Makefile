PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint notebooks

demo: .venv/.core
	$(BIN)/rankrefine demo

# Compiling is most of the work, so the two workers share it and optimise less.
test: .venv/.with-test
	JAX_COMPILATION_CACHE_DIR=$(CURDIR)/.cache/jax XLA_FLAGS=--xla_backend_optimization_level=1 \
		$(BIN)/pytest -q -n 2 --dist loadfile

lint: .venv/.with-test .venv/.with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# `make notebooks SAVE=1` also writes the outputs into them.
notebooks: .venv/.with-notebooks
	PATH="$(CURDIR)/$(BIN):$$PATH" jupyter execute $(if $(SAVE),--inplace) notebooks/*.ipynb

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

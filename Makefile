PYTHON ?= python3
BIN := .venv/bin
LOWEST := .cache/lowest

.PHONY: demo test test-slow lint lowest notebooks

demo: .venv/.with-chem
	$(BIN)/rankrefine demo

# Compiling is most of the work, so the two workers share it and optimise less.
test: CHOSEN := not slow
test-slow: CHOSEN := slow
test test-slow: .venv/.with-test
	JAX_COMPILATION_CACHE_DIR=$(CURDIR)/.cache/jax XLA_FLAGS=--xla_backend_optimization_level=1 \
		OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile -m "$(CHOSEN)"

lint: .venv/.with-test .venv/.with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The demo, and the quick tests that reach every dependency, with each at its lower bound.
# tests/cli runs the command twice on one cache.
lowest: $(LOWEST)/.installed
	rm -rf $(LOWEST)/demo
	$(LOWEST)/bin/rankrefine demo --folder $(LOWEST)/demo
	XLA_FLAGS=--xla_backend_optimization_level=1 $(LOWEST)/bin/pytest -q \
		tests/release tests/data tests/judges tests/cli tests/test_package.py \
		"tests/test_docs.py::test_the_examples_run[README.md]" rankrefine_jax/_models/paper \
		tests/numerics/test_plumbing.py tests/numerics/test_compiling.py \
		tests/models/calibrated/test_infer.py::test_the_gradient_in_the_predictions_is_right_in_float32 \
		tests/models/paper/test_refine.py::test_one_step_settles_nearly_all_ordinary_queries

# `make notebooks SAVE=1` also writes the outputs into them.
notebooks: .venv/.with-notebooks
	PATH="$(CURDIR)/$(BIN):$$PATH" jupyter execute $(if $(SAVE),--inplace) notebooks/*.ipynb

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

$(LOWEST)/.installed: pyproject.toml .ci/lowest.py
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/python .ci/lowest.py > $(LOWEST)/constraints.txt
	$(LOWEST)/bin/python -m pip install --quiet --constraint $(LOWEST)/constraints.txt --editable ".[test]"
	touch $@

# Each target makes its own virtual environment, and makes it again when pyproject.toml changes.
PYTHON ?= python3

.PHONY: demo test test-gpu lint scikit-learn-tests scipy-tests fuzz bench bench-gpu oldest

demo: .venv-demo/installed
	.venv-demo/bin/python examples/digits.py
	.venv-demo/bin/python examples/report.py

test: .venv-test/installed
	$(MAKE) --jobs 2 lint $(if $(ARGS),,scikit-learn-tests scipy-tests)
	.venv-test/bin/pytest -n 2 --dist worksteal $(ARGS)

# On a card if there is one, and otherwise under Triton's interpreter.
test-gpu: .venv-gpu/installed
	.venv-gpu/bin/pytest tests/gpu $(ARGS)

lint: .venv-test/installed
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy
	.venv-test/bin/lint-imports

scikit-learn-tests: .venv-test/installed
	.venv-test/bin/pytest -q -rfE -p scikit_learn_suite

scipy-tests: .venv-test/installed
	.venv-test/bin/pytest -q -rfE -p scipy_suite

fuzz: .venv-test/installed
	NUMBA_BOUNDSCHECK=1 VICINAL_CASES=5000 .venv-test/bin/pytest -n 2 tests/search tests/test_spatial.py $(ARGS)

bench: .venv-bench/installed
	.venv-bench/bin/python -m benchmarks $(ARGS)

bench-gpu: .venv-bench-gpu/installed
	.venv-bench-gpu/bin/python -m benchmarks gpu $(ARGS)

# Tests on the oldest releases that pyproject.toml allows, installed from a wheel. Run it after changing a floor.
OLDEST_TESTS ?= tests/tables tests/cli tests/storage tests/plot tests/selection tests/bounds/test_suspects.py \
	tests/classify tests/search/test_pairwise.py tests/out_of_core/test_search.py tests/density/test_estimators.py tests/editing/test_prototypes.py tests/test_voronoi.py

oldest: .venv-oldest/installed
	.venv-oldest/bin/uv pip install --quiet --python .venv-oldest --no-deps --reinstall .
	.venv-oldest/bin/pytest $(OLDEST_TESTS)

.venv-oldest/installed: pyproject.toml
	$(PYTHON) -m venv --clear .venv-oldest
	.venv-oldest/bin/python -m pip install --quiet uv
	.venv-oldest/bin/uv pip install --quiet --python .venv-oldest --resolution lowest-direct --requirements pyproject.toml \
		--extra dask "imbalanced-learn>=0.14" "pandas>=2.2.2" "pytest>=8"
	touch $@

.venv-test/installed: EXTRAS = [test]
.venv-gpu/installed: EXTRAS = [gpu,test]
.venv-bench/installed: EXTRAS = [bench]
.venv-bench-gpu/installed: EXTRAS = [bench,gpu]

.venv-%/installed: pyproject.toml
	$(PYTHON) -m venv --clear .venv-$*
	.venv-$*/bin/python -m pip install --quiet --editable ".$(EXTRAS)"
	touch $@

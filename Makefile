# Each target makes its own virtual environment, and makes it again when pyproject.toml changes.
PYTHON ?= python3

.PHONY: demo test test-gpu lint manual-tests scikit-learn-tests scipy-tests fuzz bench bench-gpu wheel oldest

demo: .venv-demo/installed
	.venv-demo/bin/python examples/digits.py
	.venv-demo/bin/python examples/report.py

# The suite and the benchmarks run from a wheel, as users do. With ARGS, tests run from the sources, and none is built.
FROM_WHEEL = PYTHONPATH="$(CURDIR)/$(<D)"

ifdef ARGS
test: lint
	.venv-test/bin/pytest -n 2 --dist worksteal $(ARGS)
else
test: .venv-test/wheel/built
	$(MAKE) --jobs 2 lint manual-tests scikit-learn-tests scipy-tests
	$(FROM_WHEEL) .venv-test/bin/pytest -n 2 --dist worksteal --ignore tests/test_manual.py
endif

# On a card if there is one, and otherwise under Triton's interpreter.
test-gpu: .venv-gpu/installed
	.venv-gpu/bin/pytest tests/gpu $(ARGS)

lint: .venv-test/installed
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy
	.venv-test/bin/lint-imports

manual-tests: .venv-test/wheel/built
	$(FROM_WHEEL) .venv-test/bin/pytest -q -p prebuilt_only tests/test_manual.py

scikit-learn-tests: .venv-test/wheel/built
	$(FROM_WHEEL) .venv-test/bin/pytest -q -rfE -p scikit_learn_suite

scipy-tests: .venv-test/wheel/built
	$(FROM_WHEEL) .venv-test/bin/pytest -q -rfE -p scipy_suite

fuzz: .venv-test/installed
	NUMBA_BOUNDSCHECK=1 VICINAL_CASES=5000 .venv-test/bin/pytest -n 2 tests/search tests/test_spatial.py $(ARGS)

bench: .venv-bench/wheel/built
	$(FROM_WHEEL) .venv-bench/bin/python -m benchmarks $(ARGS)

# A wheel to distribute, in dist/, with kernels for every vector level of this platform.
wheel: .venv-test/installed
	VICINAL_LEVELS=all .venv-test/bin/python -m pip wheel --no-deps --no-build-isolation --wheel-dir dist .

bench-gpu: .venv-bench-gpu/installed
	.venv-bench-gpu/bin/python -m benchmarks gpu $(ARGS)

# Tests on the oldest releases that pyproject.toml allows, installed from a wheel. Run it after changing a floor.
OLDEST_TESTS ?= tests/test_manual.py tests/tables tests/cli tests/storage tests/plot tests/selection tests/classify \
	tests/bounds/test_suspects.py tests/runtime/test_compiling.py tests/search/test_exactness.py \
	tests/search/test_metrics.py tests/search/test_pairwise.py tests/out_of_core/test_search.py \
	tests/out_of_core/test_cluster.py tests/density/test_estimators.py tests/density/test_parzen.py \
	tests/editing/test_prototypes.py tests/test_voronoi.py

oldest: .venv-oldest/wheel/built
	$(FROM_WHEEL) .venv-oldest/bin/python -m vicinal compile
	$(FROM_WHEEL) .venv-oldest/bin/pytest -n 2 --dist worksteal $(OLDEST_TESTS)

.venv-oldest/installed: pyproject.toml
	$(PYTHON) -m venv --clear .venv-oldest
	.venv-oldest/bin/python -m pip install --quiet uv
	.venv-oldest/bin/uv pip install --quiet --python .venv-oldest --resolution lowest-direct --only-binary :all: \
		--requirements pyproject.toml --extra dask \
		"hatchling>=1.27" "imbalanced-learn>=0.14" "openpyxl>=3.1" "pandas>=2.2.2" "pytest>=8" "pytest-xdist>=3.5"
	touch $@

.venv-test/installed: EXTRAS = [test]
.venv-gpu/installed: EXTRAS = [gpu,test]
.venv-bench/installed: EXTRAS = [bench]
.venv-bench-gpu/installed: EXTRAS = [bench,gpu]

.venv-%/installed: pyproject.toml
	$(PYTHON) -m venv --clear .venv-$*
	.venv-$*/bin/python -m pip install --quiet --editable ".$(EXTRAS)"
	touch $@

SOURCES := $(shell find src backend -name __pycache__ -prune -o -type f -print)

.venv-test/wheel/built .venv-bench/wheel/built .venv-oldest/wheel/built: %/wheel/built: %/installed $(SOURCES)
	rm -rf $(@D)
	VICINAL_LEVELS=host $*/bin/python -m pip install --quiet --no-deps --no-build-isolation --target $(@D) .
	touch $@

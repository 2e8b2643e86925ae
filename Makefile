# Each target makes its own virtual environment, and makes it again when pyproject.toml changes.
PYTHON ?= python3

.PHONY: demo test fuzz bench

demo: .venv-demo/installed
	.venv-demo/bin/python examples/digits.py
	.venv-demo/bin/python examples/report.py

test: .venv-test/installed
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy
	.venv-test/bin/lint-imports
	.venv-test/bin/pytest -n 2 --dist worksteal $(ARGS)
	$(if $(ARGS),,.venv-test/bin/pytest -q -rfE -p scikit_learn_suite)

fuzz: .venv-test/installed
	NUMBA_BOUNDSCHECK=1 VICINAL_CASES=5000 .venv-test/bin/pytest -n 2 tests/search $(ARGS)

bench: .venv-bench/installed
	.venv-bench/bin/python -m benchmarks $(ARGS)

.venv-test/installed: EXTRAS = [test]
.venv-bench/installed: EXTRAS = [bench]

.venv-%/installed: pyproject.toml
	$(PYTHON) -m venv --clear .venv-$*
	.venv-$*/bin/python -m pip install --quiet --editable ".$(EXTRAS)"
	touch $@

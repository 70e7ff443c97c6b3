PYTHON ?= python3
# Packages are installed uncompiled, which is quick. Without a cache, each of the many processes
# that the tests start would compile them again.
unexport PYTHONDONTWRITEBYTECODE

BIN := $(CURDIR)/.venv/bin
PIP := $(BIN)/python -m pip install --quiet --no-compile
WITH_R := PATH="$(BIN):$$PATH" bash .ci/with-r
# Two workers with one BLAS thread each are quicker than one with two.
PYTEST := OPENBLAS_NUM_THREADS=1 $(WITH_R) pytest -q -n 2 --dist worksteal

TABLE_TESTS := $(addprefix tests/,classical comparing data formula metrics partitioned results storage \
	fitting/test_tables.py test_competing.py test_histories.py)
# These are simulations, whose time goes on numbers and not on tables.
NOT_TABLES := $(addprefix --ignore=tests/,data/test_rounding.py storage/test_format_1.py \
	$(addprefix results/test_,analysis.py changing_effects.py confounded.py shared_answers.py))

.PHONY: demo test test-pandas3 test-floors lint docs lock

demo: .venv/package
	$(BIN)/python vignettes/demo.py build/demo

test: .venv/tools
	$(PYTEST)

# pandas 3 and the last lifelines that allows it, laid over the same environment. It runs the tests
# that read or make tables.
test-pandas3: .venv/tools
	$(PIP) --upgrade --no-deps --target .venv/pandas3 "pandas==3.*" lifelines==0.30.0
	PYTHONPATH=$(CURDIR)/.venv/pandas3 $(PYTEST) $(TABLE_TESTS) $(NOT_TABLES) \
		-k "not (worker_is_restarted or simulation or is_followed or jackknife or smooth_terms_are or in_blocks)"

test-floors: .venv/package
	rm -rf build/floors
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir build/floors .
	$(BIN)/python .ci/floors.py > build/floors/constraints.txt
	$(PYTHON) -m venv build/floors/venv
	cd build/floors && venv/bin/pip install --quiet --no-compile -c constraints.txt *.whl polars
	cd build/floors && MPLBACKEND=Agg venv/bin/python $(CURDIR)/tests/installed.py $(CURDIR)/README.md

lint: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(WITH_R) Rscript -e 'found <- lintr::lint_dir("r_bridge/svcr/R"); print(found); quit(status = length(found) > 0)'

docs: .venv/tools
	TQDM_DISABLE=1 $(WITH_R) sphinx-build -q -W --keep-going -c docs -d build/doctrees . build/site
	@echo "Open build/site/docs/index.html"

lock:
	$(BIN)/python -m pip freeze --exclude-editable | grep -v '^rpy2' > requirements.lock

.venv/package: pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(PIP) -c requirements.lock -e .
	touch $@

.venv/tools: .venv/package
	$(PIP) -c requirements.lock -e ".[test,lint,docs]"
	touch $@

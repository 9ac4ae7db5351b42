PYTHON ?= python3
NEWEST_PYTHON ?= 3.15
VENV = .venv
UV = .venv-uv/bin/uv

.PHONY: demo test test-slow test-newest test-lowest lint bench
.SECONDARY:

demo: .venv-demo/installed
	.venv-demo/bin/somstream demo $(ARGS)

test: compile$(VENV)
	$(VENV)/bin/pytest --numprocesses auto --dist loadfile -m "not slow" $(ARGS)

test-slow: .venv/installed-slow
	.venv/bin/pytest --numprocesses auto --maxschedchunk 1 -m slow $(ARGS)

# Once, and not in each process of the tests.
compile%: %/installed
	$*/bin/python -c "from somstream.models import warm_up; warm_up()"

# The C and Node clients, the pages' scripts and the recipes do not depend on the versions of Python or its
# libraries. The docs' examples and the long streams take minutes, and repeat calls that other tests make.
RUN_ONCE = clients pages deploy test_docs.py examples models/test_som_streams.py
test-newest: RUN_ONCE += models/monitor/test_following.py models/monitor/test_states.py
test-newest test-lowest: test-%:
	$(MAKE) test VENV=.venv-$* ARGS="$(RUN_ONCE:%=--ignore tests/%) $(ARGS)"

lint: .venv/installed
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports

bench: .venv-bench/installed
	.venv-bench/bin/python -m benchmarks.speed $(ARGS)

$(UV):
	$(PYTHON) -m venv .venv-uv
	.venv-uv/bin/python -m pip install --quiet uv

# The Python is conda-forge's if there is micromamba. Otherwise uv finds or downloads one.
.venv-newest/installed: pyproject.toml | $(UV)
	! command -v micromamba || micromamba create --quiet --yes --prefix "$(CURDIR)/.venv-python" \
		--override-channels --channel conda-forge python=$(NEWEST_PYTHON)
	PATH="$(CURDIR)/.venv-python/bin:$$PATH" $(UV) venv --quiet --clear --python $(NEWEST_PYTHON) $(@D)
	$(UV) pip install --quiet --compile-bytecode --python $(@D) --editable '.[test]'
	touch $@

# The lowest versions of what users install, with today's test tools.
.venv-lowest/installed: pyproject.toml | $(UV)
	$(UV) venv --quiet --clear --python $(PYTHON) $(@D)
	$(UV) pip compile --quiet --python $(@D) --resolution lowest-direct --output-file $(@D)/lowest.txt \
		--extra dask --extra mqtt --extra parquet --extra plots --extra postgres --extra sklearn pyproject.toml
	$(UV) pip install --quiet --compile-bytecode --python $(@D) --constraints $(@D)/lowest.txt --editable '.[test]'
	touch $@

# Apart, so that `make test` does not wait for Spark to install.
.venv/installed-slow: .venv/installed
	.venv/bin/python -m pip install --quiet --editable '.[test-slow]'
	touch $@

.venv/installed: EXTRAS = [test,lint]
.venv-bench/installed: EXTRAS = [bench]

%/installed: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet --editable '.$(EXTRAS)'
	touch $@

PYTHON ?= python3

.PHONY: demo test test-slow lint bench

demo: .venv-demo/installed
	.venv-demo/bin/somstream demo $(ARGS)

test: .venv/installed
	.venv/bin/python -c "from somstream.models import warm_up; warm_up()"
	.venv/bin/pytest --numprocesses auto --dist loadfile -m "not slow" $(ARGS)

test-slow: .venv/installed
	.venv/bin/pytest --numprocesses auto -m slow $(ARGS)

lint: .venv/installed
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports

bench: .venv-bench/installed
	.venv-bench/bin/python -m benchmarks.speed $(ARGS)

.venv/installed: EXTRAS = [test,lint]
.venv-bench/installed: EXTRAS = [bench]

%/installed: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet --editable '.$(EXTRAS)'
	touch $@

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
PYTEST := pytest -q -n 3 --dist worksteal

export PATH := $(abspath $(BIN)):$(PATH):$(CURDIR)/.tools/bin
# Tests start hundreds of Python processes, and without bytecode each takes a second longer.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all lint format chaos mutants floors django-tasks matrix bench redis

demo: $(VENV)/.testing
	$(BIN)/rtq demo

test: $(VENV)/.dev redis
	$(BIN)/$(PYTEST) -m "not slow" $(ARGS)

test-all: test
	$(BIN)/$(PYTEST) -m slow $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	luacheck --quiet lua
	stylua --check lua

format: $(VENV)/.dev
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .
	stylua lua

chaos: $(VENV)/.dev redis
	$(BIN)/python -m tests.chaos.run $(ARGS)

mutants: $(VENV)/.dev redis
	$(BIN)/python -m tests.model.mutants $(ARGS)

# A short suite on the oldest release of each dependency that pyproject.toml allows.
floors: .tools/venv-floors/.installed redis
	$(<D)/bin/$(PYTEST) -p tests.support.old_click $(FLOOR_TESTS) $(ARGS)

# The backend for django.tasks, which needs Django 6, and so a newer Python than rtq does.
django-tasks: .tools/venv-django/.installed redis
	$(<D)/bin/pytest -q tests/integrations/test_django_tasks.py $(ARGS)

# The suite on newer servers and Pythons, from conda-forge. What differs between servers does not
# depend on the Python, so each run tries one of both.
matrix: .tools/redis .tools/valkey .tools/python-3.13 .tools/python-3.14
	RTQ_TEST_SERVER=$(CURDIR)/.tools/redis/bin/redis-server \
		$(MAKE) test-all PYTHON=.tools/python-3.13/bin/python VENV=.tools/venv-3.13
	RTQ_TEST_SERVER=$(CURDIR)/.tools/valkey/bin/valkey-server \
		$(MAKE) test-all PYTHON=.tools/python-3.14/bin/python VENV=.tools/venv-3.14

bench: $(VENV)/.dev .tools/venv-bench/.peers .tools/venv-dbos/.peers redis
	.tools/venv-bench/bin/python -m benchmarks.peers $(ARGS)
	.tools/venv-bench/bin/python -m benchmarks.peers --peers rtq:mixed=1,bullmq --phases enqueue
	.tools/venv-bench/bin/python -m benchmarks.scale
	.tools/venv-dbos/bin/python -m benchmarks.durable
	.tools/venv-bench/bin/python -m benchmarks.long_handlers
	.tools/venv-bench/bin/python -m benchmarks.written_bytes
	.tools/venv-bench/bin/python -m benchmarks.failure
	.tools/venv-bench/bin/python -m benchmarks.instructions
	$(BIN)/python -m benchmarks.sequences
	$(BIN)/python -m benchmarks.check
	$(BIN)/python -m benchmarks.values --encrypt
	$(BIN)/python -m benchmarks.http_streams

redis:
	@sh scripts/get-redis.sh

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.testing $(VENV)/.dev: $(VENV)/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python $(INSTALL) --editable '.[$*]'
	@touch $@

# mayu needs Python 3.13. --clear replaces a venv that another Python made.
.tools/venv-bench/.peers: pyproject.toml benchmarks/requirements.txt | .tools/python-3.13
	.tools/python-3.13/bin/python -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet --editable . -r benchmarks/requirements.txt
	@touch $@

.tools/venv-dbos/.peers: pyproject.toml benchmarks/durable/requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable . -r benchmarks/durable/requirements.txt
	@touch $@

# Each "name>=1.2,<2" of the dependencies, as "name==1.2".
FLOORS = $(shell sed -n '/^dependencies/,/^]/s/>=\([0-9.]*\).*/==\1"/p' pyproject.toml)
FLOOR_TESTS := tests/cli tests/api/test_cron.py tests/api/test_input.py \
	tests/faults/test_server.py tests/faults/test_topologies.py tests/monitoring/test_metrics.py
.tools/venv-floors/.installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(INSTALL) --editable '.[testing,web,blobs,encryption]' \
		$(FLOORS) httpx hypothesis pytest pytest-timeout pytest-xdist
	@touch $@

.tools/venv-django/.installed: pyproject.toml | .tools/python-3.13
	.tools/python-3.13/bin/python -m venv --clear $(@D)
	$(@D)/bin/python $(INSTALL) --editable '.[django,testing]' 'django>=6' pytest pytest-timeout
	@touch $@

PACKAGE_redis := redis-server=8
PACKAGE_valkey := valkey-server=9
PACKAGE_python-3.13 := python=3.13
PACKAGE_python-3.14 := python=3.14
.tools/redis .tools/valkey .tools/python-3.13 .tools/python-3.14: .tools/%:
	micromamba create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge $(PACKAGE_$*)

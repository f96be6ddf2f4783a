PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

export PATH := $(abspath $(BIN)):$(PATH):$(CURDIR)/.tools/bin
# Tests start hundreds of Python processes, and without bytecode each takes a second longer.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint format chaos mutants matrix bench redis

demo: $(VENV)/.embedded
	$(BIN)/rtq demo

test: $(VENV)/.dev redis
	$(BIN)/pytest -q -n 3 --dist worksteal $(ARGS)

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
	$(BIN)/python -m tests.model.mutants

# The suite on Redis 8, on Valkey 9 and on Python 3.13, each from conda-forge.
matrix: .tools/redis .tools/valkey .tools/python
	RTQ_TEST_SERVER=$(CURDIR)/.tools/redis/bin/redis-server $(MAKE) test
	RTQ_TEST_SERVER=$(CURDIR)/.tools/valkey/bin/valkey-server $(MAKE) test
	$(MAKE) test PYTHON=.tools/python/bin/python VENV=.tools/venv-3.13

bench: .tools/venv-bench/.peers redis
	.tools/venv-bench/bin/python -m benchmarks.peers $(ARGS)
	.tools/venv-bench/bin/python -m benchmarks.peers --peers rtq:mixed=1,bullmq --phases enqueue
	.tools/venv-bench/bin/python -m benchmarks.scale

redis:
	@sh scripts/get-redis.sh

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.embedded $(VENV)/.dev: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@

.tools/venv-bench/.peers: pyproject.toml benchmarks/requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable . -r benchmarks/requirements.txt
	@touch $@

PACKAGE_redis := redis-server=8
PACKAGE_valkey := valkey-server=9
PACKAGE_python := python=3.13
.tools/redis .tools/valkey .tools/python: .tools/%:
	micromamba create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge $(PACKAGE_$*)

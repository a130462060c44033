# Each target sets up what it needs below .venv and .cache. PYTHON chooses the interpreter.
PYTHON ?= python3
UV := .cache/uv/bin/uv
BIN := .venv/bin
LOCK := requirements/dev.txt
INSTALL := $(UV) pip install --quiet --python .venv --compile-bytecode --constraints $(LOCK)
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo test lint bench cluster-test spark-check servers lock

demo: .venv/.demo
	$(BIN)/python examples/demo.py

test: .venv/.dev
	$(BIN)/pytest --numprocesses auto $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.dev servers
	$(BIN)/python -m benchmarks $(ARGS)

cluster-test: .venv/.dev servers
	$(BIN)/pytest tests/cluster --cluster $(ARGS)

spark-check: .venv/.dev
	$(UV) pip install --quiet --python .venv --target .cache/spark/3.4 'pyspark==3.4.*'
	$(UV) pip install --quiet --python .venv --target .cache/spark/newest --upgrade pyspark
	$(BIN)/pytest tests/formats/test_conformance_of_readers.py -k spark $(ARGS)

# With these, `make test` also covers MinIO, Azure, PostgreSQL, MariaDB, containers and the browser.
servers: .cache/minio .cache/azurite
	.ci/system-packages

# Moves every pin in requirements/ to the newest release. After a change of dependencies, `make lock ARGS=` moves only
# those that must move.
lock: ARGS = --upgrade
lock: $(UV)
	.ci/lock $(ARGS)

$(UV): requirements/uv.txt
	test -x .cache/uv/bin/pip || $(PYTHON) -m venv .cache/uv
	.cache/uv/bin/pip install --quiet --requirement $<
	touch $@

.venv/pyvenv.cfg: | $(UV)
	$(UV) venv --quiet --python $(PYTHON) .venv

.venv/.demo: pyproject.toml $(LOCK) .venv/pyvenv.cfg
	$(INSTALL) --editable .
	touch $@

.venv/.dev: pyproject.toml $(LOCK) .venv/pyvenv.cfg
	$(INSTALL) --editable '.[s3,gcs,azure,polars]' --group dev
	touch $@ .venv/.demo

.cache/minio:
	micromamba create --yes --quiet --prefix $(CURDIR)/$@ --channel conda-forge minio-server minio-client

.cache/azurite:
	npm install --silent --prefix $@ azurite

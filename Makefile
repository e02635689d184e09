PYTHON ?= python3
KAFKA_PORT ?= 9092
BIN := .venv/bin

.PHONY: demo test lint compiled kafka faults soak bench image-test dashboard

# $(call install,FOLDER,EXTRAS,CONSTRAINTS)
define install
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: set PYTHON=...")'
	test -x $(1)/bin/pip || $(PYTHON) -m venv $(1)
	$(1)/bin/pip install --quiet --disable-pip-version-check -c $(3) -e '.$(2)'
	@touch $@
endef

.venv/.product: pyproject.toml constraints.txt
	$(call install,.venv,[plot],constraints.txt)

.venv/.dev: pyproject.toml constraints.txt
	$(call install,.venv,[dev],constraints.txt)

demo: .venv/.product
	@$(BIN)/python -m tests.support.broker -- $(BIN)/stream-blr demo

kafka:
	@exec $(PYTHON) -m tests.support.broker --port $(KAFKA_PORT)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# Or every worker would compile the same code at once.
compiled: .venv/.dev
	$(BIN)/python -m compileall -q stream_blr
	$(BIN)/python -c 'from stream_blr.model.compiling import compile_kernels; compile_kernels()'
	$(BIN)/python -c 'from stream_blr.transport.kafka.client import seams_fit; seams_fit()'

test:
	@$(MAKE) --no-print-directory -j 2 lint compiled
	$(BIN)/pytest -q -n 4 --dist worksteal

faults: compiled
	$(BIN)/pytest -v -m slow

soak: compiled
	$(BIN)/python -m tests.faults.soak

# The peers pin other versions than the product does, so they get an environment of their own.
.venv-bench/.ready: pyproject.toml tests/benchmarks/constraints.txt
	$(call install,.venv-bench,[bench],tests/benchmarks/constraints.txt)

bench: .venv-bench/.ready
	.venv-bench/bin/python -m tests.benchmarks.accuracy
	.venv-bench/bin/python -m tests.benchmarks.ablation
	.venv-bench/bin/python -m tests.benchmarks.model_speed
	.venv-bench/bin/python -m tests.benchmarks.first_start
	.venv-bench/bin/python -m tests.benchmarks.pipeline_speed
	.venv-bench/bin/python -m tests.benchmarks.shapes
	.venv-bench/bin/python -m tests.benchmarks.status
	.venv-bench/bin/python -m tests.benchmarks.growth

image-test: .venv/.dev
	$(BIN)/pytest -v -s tests/deploy/image_checks.py

dashboard: .venv/.dev
	$(BIN)/python -m deploy.grafana.dashboard

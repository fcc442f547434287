PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --constraint constraints.txt

CONDA := micromamba create --yes --quiet --override-channels --channel conda-forge

WITH_CMDSTAN := tools/with-cmdstan $(BIN)/python
PYTEST := $(WITH_CMDSTAN) $(BIN)/python -m pytest --numprocesses 2 --dist loadfile

OLDEST_RAY := $(shell sed -n 's/.*"ray>=\([0-9.]*\).*/\1/p' pyproject.toml)

# The tests that need no extra, and show that edits to code are noticed and its layout is not.
STALENESS := -m "not slow" -k "not upgrade" tests/usercode tests/study/test_staleness.py
NEW_PYTHONS := .venv-3.13/.tests .venv-3.14/.tests

# PyMC 6 needs Python 3.12. Python 3.11 gets PyMC 5.
PYTHON_312 ?= python3.12
WITH_PYMC_6 := VENV=.venv-3.12 PYTHON=$(PYTHON_312)

# A command that runs its arguments with no route out, for `make test-release` to test inside.
OFFLINE ?=

.PHONY: demo install test test-slow lint api docs build/package package extras images
.PHONY: minio jags wine oldest-ray test-oldest-ray bench scorecard false-alarms constraints
.PHONY: new-pythons test-new-pythons test-release

demo: $(VENV)/.core
	$(BIN)/python -m examples.demo

install: $(VENV)/.dev
	$(WITH_CMDSTAN) true

test: $(VENV)/.dev
	$(PYTEST) -m "not slow" $(ARGS)

minio: .minio/bin/minio

jags: .jags/bin/jags

wine: .wine/.installed

test-slow: $(VENV)/.dev
	$(PYTEST) -m slow $(ARGS)

test-release:
	$(MAKE) install extras $(WITH_PYMC_6)
	$(MAKE) install package extras oldest-ray minio jags wine
	$(OFFLINE) $(MAKE) test-slow
	$(OFFLINE) $(MAKE) test-oldest-ray
	$(OFFLINE) $(MAKE) test $(WITH_PYMC_6) \
		ARGS="-m '' tests/backends/pymc tests/test_extras.py -k 'not (example or family or grow)'"

new-pythons: $(NEW_PYTHONS)

test-new-pythons: $(NEW_PYTHONS)
	set -e; for venv in $(^D); do PYTHONPATH=. $$venv/bin/python -m pytest $(STALENESS); done

oldest-ray: .venv-ray/.dev

test-oldest-ray: .venv-ray/.dev
	.venv-ray/bin/python -m pytest --numprocesses 2 --dist loadfile tests/execution/on_ray/test_private_ray.py tests/execution/on_ray/test_cluster.py $(ARGS)

bench: $(VENV)/.dev
	$(INSTALL) --group bench
	$(WITH_CMDSTAN) $(BIN)/python -m benchmarks.speed $(ARGS)

scorecard: $(VENV)/.core
	$(WITH_CMDSTAN) $(BIN)/python -m benchmarks.scorecard $(ARGS)

false-alarms: $(VENV)/.dev
	$(BIN)/python -m benchmarks.false_alarms $(ARGS)

lint: $(VENV)/.dev build/package
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd build/package && $(abspath $(BIN))/mypy --config-file ../../pyproject.toml \
		--cache-dir ../../.mypy_cache -p sbcray

api: $(VENV)/.core
	$(BIN)/python -m tools.api

docs: $(VENV)/.dev
	$(INSTALL) --group docs
	$(BIN)/mkdocs build --quiet

# mypy cannot follow the mapping of backends/ and generators/, so it reads this.
build/package: $(VENV)/.core
	rm -rf build/package build/lib
	$(INSTALL) --no-deps --no-cache --target build/package .

# The sdist, the wheel built from it, and clean installs for `make test-slow` to try.
package: $(BIN)/uv
	rm -rf dist build/from-*
	$(BIN)/uv build --quiet --python $(BIN)/python
	for source in wheel git; do $(BIN)/uv venv --quiet --python $(BIN)/python build/from-$$source; done
	$(BIN)/uv pip install --quiet --python build/from-wheel --constraint constraints.txt dist/*.whl
	$(BIN)/uv pip install --quiet --python build/from-git --constraint constraints.txt "git+file://$(CURDIR)"

# Each extra by itself, from the wheel and with no pins, for `make test-slow` to try.
extras: EXTRAS = build/extras/$(shell $(BIN)/python -c "import sysconfig; print(sysconfig.get_python_version())")
extras: $(BIN)/uv
	rm -rf $(EXTRAS) build/lib
	$(BIN)/uv build --quiet --python $(BIN)/python --wheel --out-dir $(EXTRAS)
	set -e; for extra in none arviz bambi numpyro pymc; do \
		$(BIN)/uv venv --quiet --python $(BIN)/python $(EXTRAS)/$$extra; \
		$(BIN)/uv pip install --quiet --python $(EXTRAS)/$$extra "$$(ls $(EXTRAS)/*.whl)[$${extra#none}]"; \
	done

images: $(VENV)/.core
	$(BIN)/python -m tools.shapes
	$(BIN)/python -m examples.workflow
	$(WITH_CMDSTAN) $(BIN)/python -m examples.compare
	cp runs/workflow/*.png runs/compare/*.png docs/images/

constraints: $(BIN)/uv
	$(BIN)/uv pip compile --quiet pyproject.toml --all-extras --group dev --group bench --group docs --universal --python-version 3.11 \
		--no-header --no-annotate --output-file constraints.txt

$(NEW_PYTHONS): .venv-%/.tests: pyproject.toml constraints.txt | $(BIN)/uv
	rm -rf $(@D)
	$(CONDA) --prefix ./$(@D) python=$*
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python --constraint constraints.txt \
		--requirement pyproject.toml hypothesis psutil pytest
	touch $@

.minio/bin/minio:
	$(CONDA) --prefix ./.minio minio-server

.jags/bin/jags:
	$(CONDA) --prefix ./.jags jags

# A Windows Python with sbcray's dependencies, for tools/wine-python.
.wine/.installed: pyproject.toml constraints.txt | $(BIN)/uv
	rm -rf .wine
	$(CONDA) --prefix ./.wine/python --platform win-64 python=3.11
	$(BIN)/uv pip install --quiet --python $(BIN)/python --python-platform windows --python-version 3.11 \
		--target .wine/python/Lib/site-packages --constraint constraints.txt \
		--requirement pyproject.toml hypothesis psutil pytest
	touch $@

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet uv

$(VENV)/.core: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.core
	$(INSTALL) --editable ".[arviz,bambi,numpyro,pymc,s3]" --group dev
	touch $@

.venv-ray/.dev: pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-ray
	grep -v '^ray==' constraints.txt > .venv-ray/constraints.txt
	$(BIN)/uv pip install --quiet --python .venv-ray --compile-bytecode --constraint .venv-ray/constraints.txt \
		--editable ".[pymc]" "ray[default]==$(OLDEST_RAY)" hypothesis psutil pytest pytest-xdist uv
	touch $@

# Every target installs into .venv on first use, with uv, which finds or downloads the interpreter.
PYTHON ?= $(shell cat .python-version)
OUT ?= out/demo-$(shell date +%Y%m%d-%H%M%S)
DEMO_RECIPE := examples/$(if $(filter camvid:%,$(REAL)),demo-camvid,demo).yaml
BIN := .venv/bin
UV := .tools/uv/bin/uv
# uv does not read pip's configuration, so pass on the index that pip would use.
PIP_INDEX = $(or $(PIP_INDEX_URL),$(shell .tools/uv/bin/pip config get global.index-url 2>/dev/null))
# Without bytecode, a process that may not write it compiles torch again at every start.
INSTALL = $(if $(PIP_INDEX),UV_DEFAULT_INDEX="$${UV_DEFAULT_INDEX:-$(PIP_INDEX)}") $(UV) pip install --quiet --compile-bytecode --python .venv

.PHONY: demo test lint benchmark

demo: .venv/installed
	$(BIN)/scenemill run $(DEMO_RECIPE) --out "$(OUT)" $(if $(REAL),--val "$(REAL)") $(if $(GAIN),--train "$(REAL)")

# Three processes keep two cores busy, because many tests wait for servers.
test: .venv/installed-dev
	OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses 3 --dist worksteal

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/installed-dev
	$(BIN)/python -m benchmarks.speed

# Outside this directory, because pyenv's python3 fails here unless it has the version of .python-version.
$(UV):
	cd / && python3 -m venv "$(CURDIR)/.tools/uv"
	.tools/uv/bin/pip install --quiet --disable-pip-version-check uv

.venv/pyvenv.cfg: | $(UV)
	$(UV) venv --quiet --python "$(PYTHON)" .venv

.venv/installed: pyproject.toml | .venv/pyvenv.cfg $(UV)
	@echo "Installing scenemill into .venv"
	@$(INSTALL) --editable .
	@touch $@

.venv/installed-dev: pyproject.toml | .venv/pyvenv.cfg $(UV)
	@echo "Installing scenemill and the development tools into .venv"
	@$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/installed

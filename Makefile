# Each target installs what it needs in .venv, with the Python version in .python-version.
BIN := .venv/bin
INSTALL := scripts/install.sh
INSTALL_INPUTS := .python-version pyproject.toml constraints.txt
COMPILE := $(BIN)/uv pip compile --quiet --no-header --no-annotate --python .venv pyproject.toml

# Like pip, trust the operating system's certificates, which an institution's proxy needs.
export UV_SYSTEM_CERTS ?= true

.PHONY: demo test test-wheel lint lint-viewer upgrade constraints

demo: .venv/train.installed
	$(BIN)/acinus demo

# Two processes share the cores, so idle threads must sleep and not spin.
test: .venv/dev.installed
	OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest --numprocesses 2 --dist loadfile

test-wheel: .venv/dev.installed
	$(BIN)/pytest -m wheel tests/test_wheel.py

lint: .venv/dev.installed lint-viewer
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/deptry src

# The only target that needs Node.js.
lint-viewer: .venv/dev.installed node_modules/.installed
	$(BIN)/python scripts/generate_viewer_types.py
	npm run --silent lint

# Installs the runtime libraries that an unpinned `pip install` gets. Development tools stay pinned.
upgrade: .venv/dev.installed
	$(INSTALL) --upgrade --editable ".[train,cluster]"

# Resolves the runtime libraries first, so that a development tool cannot pin an older release of one.
constraints: .venv/dev.installed
	$(COMPILE) --extra train --extra cluster >.venv/runtime.txt
	$(COMPILE) --all-extras --constraints .venv/runtime.txt >.venv/all.txt
	mv .venv/all.txt constraints.txt

.venv/train.installed: $(INSTALL_INPUTS)
	$(INSTALL) --constraints constraints.txt --editable ".[train]"
	touch $@

.venv/dev.installed: $(INSTALL_INPUTS)
	$(INSTALL) --constraints constraints.txt --editable ".[train,dev]"
	touch $@

node_modules/.installed: package.json
	npm install --no-package-lock --ignore-scripts --no-audit --no-fund
	touch $@

PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
READY := .venv/.installed

.PHONY: help demo fit tensorboard test test-slow lint bench rename

help: ## List these targets. ARGS="..." passes options on to any of them.
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-12s %s\n", $$1, $$2 }' Makefile

$(READY): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14))' || \
	  { echo "This needs Python 3.14. Install it, or name it, as in: make PYTHON=/opt/python/bin/python3"; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable ".[heic,hub,onnx,serve,sweep,dev]"
	@touch $@

demo: $(READY) ## Train on generated shapes, with no download
	$(BIN)/python -m project fit --config demo $(ARGS)

fit: $(READY) ## Train on CIFAR-10
	$(BIN)/python -m project fit $(ARGS)

tensorboard: $(READY) ## Show the curves at http://localhost:6006
	$(BIN)/tensorboard --logdir lightning_logs --host localhost $(ARGS)

test: $(READY) ## Run the quick tests, which need no network
	$(BIN)/python -m pytest -n 2 $(ARGS)

test-slow: $(READY) ## Run the slow tests; set CIFAR10_ROOT for those on the real data
	$(BIN)/python -m pytest -m slow $(ARGS)

lint: $(READY) ## Check style, types and the direction of imports
	$(BIN)/ruff check . $(ARGS)
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32
	$(BIN)/lint-imports

bench: $(READY) ## Time the recipes beside the baselines; BENCH=NAME runs another script of benchmarks/
	$(BIN)/python -m benchmarks.$(or $(BENCH),recipes) $(ARGS)

rename: $(READY) ## Rename the package: make rename NAME=birds
	$(BIN)/python scripts/rename.py "$(NAME)"
	$(BIN)/ruff check --quiet --select I --fix .
	$(BIN)/ruff format --quiet .

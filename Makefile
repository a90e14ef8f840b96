PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-full test-lowest gpu speed lint

run: .venv/ready
	$(BIN)/cutaway $(ARGS)

test: .venv/ready
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist worksteal $(ARGS)

test-full: .venv/ready
	$(BIN)/python -m pytest -m "" $(ARGS)

test-lowest:
	$(PYTHON) -m venv .venv-lowest
	sed -n 's/^    "\(.*\)>=\([^,"]*\).*/\1==\2/p' pyproject.toml > .venv-lowest/lowest.txt
	.venv-lowest/bin/python -m pip install --no-compile -c .venv-lowest/lowest.txt -e ".[dev]"
	OMP_NUM_THREADS=1 .venv-lowest/bin/python -m pytest -n 2 --dist worksteal -k "not pinned_versions" $(ARGS)

gpu: .venv/ready
	@$(BIN)/python -c "import sys, torch; sys.exit(None if torch.cuda.is_available() else 'torch finds no CUDA device. See docs/gpu.md.')"
	$(BIN)/python -m pytest -m gpu $(ARGS)
	$(BIN)/python -m benchmarks.speed --gpu

speed: .venv/ready
	$(BIN)/python -m benchmarks.speed $(ARGS)

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --no-compile -c constraints.txt -e ".[dev]"
	touch $@

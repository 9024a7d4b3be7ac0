PYTHON ?= python3
BACKEND ?= auto
MODEL ?= llama-2-7b
QUANTS ?= Q2_K,Q4_K_M,Q8_0
TIME ?= 20m
DATA ?= mlqe
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest --numprocesses 2 --dist worksteal

.PHONY: demo bench install test test-quick test-extended test-gpu test-vulkan lint perf

demo: install
	$(BIN)/gguf-bleu pick google-t5/t5-small --data sample --margin 8 --report demo.html

bench: install
	@$(BIN)/gguf-bleu pick "$(MODEL)" --quants "$(QUANTS)" --data "$(DATA)" --preset llama-precise \
		--shots 5 --time "$(TIME)" $(if $(LIMIT),--limit "$(LIMIT)") --report bench.html \
		|| { echo "To try the tool on a small model and built-in sentences: make demo" >&2; exit 1; }

install:
	@$(PYTHON) -m scripts.install $(BACKEND)

test: install
	$(PYTEST) -m "not extended"

test-quick: install
	$(PYTEST) -m "not extended and not slow"

test-extended: install
	$(PYTEST) -m extended

test-gpu: install
	$(BIN)/python -m pytest tests/engine/test_offload.py --gpu

test-vulkan: install
	$(BIN)/python -m scripts.lavapipe $(BIN)/python -m pytest tests/engine/test_offload.py --gpu

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --platform linux
	$(BIN)/mypy --platform darwin
	$(BIN)/mypy --platform win32
	$(BIN)/lint-imports

perf: install
	$(BIN)/python -m benchmarks.perf $(ARGS)

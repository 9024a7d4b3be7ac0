PYTHON ?= python3
BACKEND ?= auto
MODEL ?= llama-2-7b
QUANTS ?= Q2_K,Q4_K_M,Q8_0
LIMIT ?= 200
DATA ?= mlqe
BIN := .venv/bin

.PHONY: demo bench install test test-gpu test-vulkan lint perf

demo: install
	$(BIN)/gguf-bleu eval google-t5/t5-small --quants F16,Q8_0,Q4_K_M,Q3_K_M,Q2_K \
		--preset greedy --data sample --report demo.html

bench: install
	@$(BIN)/gguf-bleu eval "$(MODEL)" --quants "$(QUANTS)" --limit "$(LIMIT)" --data "$(DATA)" \
		--only-fitting --report bench.html \
		|| { echo "To try the tool on a small model and built-in sentences: make demo" >&2; exit 1; }

install:
	@$(PYTHON) -m scripts.install $(BACKEND)

test: install
	$(BIN)/python -m pytest

test-gpu: install
	$(BIN)/python -m pytest tests/test_offload.py --gpu

test-vulkan: install
	$(BIN)/python -m scripts.lavapipe $(BIN)/python -m pytest tests/test_offload.py --gpu

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --platform linux
	$(BIN)/mypy --platform darwin
	$(BIN)/mypy --platform win32
	$(BIN)/lint-imports

perf: install
	$(BIN)/python -m benchmarks.perf $(ARGS)

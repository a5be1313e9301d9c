# `make demo` and `make test` each set up .venv first.

PYTHON ?= $(shell for p in python3 python3.13 python3.12 python3.11 python3.14; do \
	$$p -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$p && break; done)
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test portable-test ollama-test package-test system-test lint install prerequisites lock

demo: $(READY)
	@$(BIN)/hotseat demo

# The tests start hundreds of processes, which would each compile the source where Python is
# told to write no bytecode. Many tests wait on a process, so four at a time suit two cores.
test: $(READY)
	$(BIN)/python -m compileall -q scheduler
	$(BIN)/pytest --numprocesses 4 --dist loadgroup --no-loadscope-reorder

# The same without the calls that macOS lacks. PYTEST_ADDOPTS=--collect-only takes a quick look.
portable-test: $(READY)
	PYTHONPATH="$(CURDIR)/tests/support/without_linux_calls" $(MAKE) test ollama-test

ollama-test: $(READY)
	$(BIN)/python -m compileall -q scheduler
	$(BIN)/pytest --numprocesses 2 --dist loadgroup tests/ollama/test_*.py

package-test: $(READY)
	$(BIN)/pytest tests/packaging/test_*.py

system-test: $(READY)
	$(BIN)/pytest -s tests/system/test_*.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

install: $(READY)

prerequisites:
	@test -n "$(PYTHON)" || { echo "Python 3.11 or later is missing. macOS: brew install python@3.13. Debian, Ubuntu: sudo apt install python3 python3-venv"; exit 1; }
	@$(PYTHON) -c 'import ensurepip, venv' 2>/dev/null || { echo "Python's venv module is missing. Debian, Ubuntu: sudo apt install python3-venv"; exit 1; }
	@c++ --version >/dev/null 2>&1 || { echo "A C++ compiler is missing. macOS: xcode-select --install. Debian, Ubuntu: sudo apt install build-essential"; exit 1; }

$(READY): requirements.txt pyproject.toml | prerequisites
	$(PYTHON) -m venv .venv
	@echo "Installing. The first time, llama.cpp is compiled: 3 to 7 minutes on two cores."
	CMAKE_ARGS="-DLLAVA_BUILD=OFF $$CMAKE_ARGS" $(BIN)/pip install --requirement requirements.txt
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	@touch $@

# Needs uv.
lock:
	uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-header --no-annotate \
		--output-file requirements.txt pyproject.toml

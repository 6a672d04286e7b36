PYTHON ?= python3
CONFIG ?= config.example.toml
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: run test test-airflow test-browser lint bench

run: .venv/installed
	@exec $(BIN)/dawnwatch run --config "$(CONFIG)"

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 3 --dist worksteal

test-airflow: .venv/installed-dev
	$(BIN)/python tests/airflow/install.py
	$(BIN)/pytest -m airflow

test-browser: .venv/installed-dev
	command -v chromium >/dev/null || { apt-get update -qq && apt-get install -y -qq --no-install-recommends chromium; }
	$(BIN)/pytest -m browser

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

bench: .venv/installed-dev
	$(BIN)/python -m bench $(ONLY)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit("Dawnwatch needs Python 3.15 or later: set PYTHON=..." if sys.version_info < (3, 15) else 0)'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev]'
	@touch $@ .venv/installed

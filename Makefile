PYTHON ?= python3
BIN := .venv/bin
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
APT_INSTALL := $(SUDO) apt-get -q update && $(SUDO) apt-get -qy install
unexport PYTHONDONTWRITEBYTECODE  # the tests start the exporter hundreds of times

.PHONY: demo test lint docs bench lock

demo: .venv/ready ## Serve a simulated node with pods, one of which hangs its GPU, on loopback
	$(BIN)/sysman-exporter serve --simulate docs/demo.yaml --web.listen-address 127.0.0.1:$(or $(PORT),9401)

test: lint ## Linters, and the tests that need no root
	{ command -v git && command -v openssl; } >/dev/null || { $(APT_INSTALL) git openssl; }
	$(BIN)/pytest -q -n 4

lint: .venv/ready
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

docs: .venv/ready ## Write the generated pages, type stubs, chart schema, chargeback rules and dashboards again
	$(BIN)/python -m tools.stubs
	$(BIN)/python -m docs.generate
	$(BIN)/python -m charts.values
	$(BIN)/python -m charts.chargeback
	$(BIN)/python -m dashboards

bench: install-real ## Measure against the targets, as root; PARTS="cpu memory" picks some
	$(AS_ROOT) $(BIN)/python -m benchmarks $(PARTS)

lock: .venv/ready ## Pin the dependencies of pyproject.toml again
	$(BIN)/uv pip compile -q --no-header --no-annotate --python-version 3.11 pyproject.toml -o requirements/runtime.txt
	$(BIN)/uv pip compile -q --no-header --no-annotate --python-version 3.11 pyproject.toml --extra dev \
		-c requirements/runtime.txt -o requirements/dev.txt

# Debian packages the venv module's installer apart from Python.
.venv/ready: requirements/dev.txt
	$(PYTHON) -c 'import ensurepip' 2>/dev/null || { $(APT_INSTALL) python3-venv; }
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -r requirements/dev.txt
	$(BIN)/pip install -q --no-deps -e .
	touch $@

-include tests/real/real.mk

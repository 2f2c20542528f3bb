PYTHON ?= python3
IMAGE_PYTHON := 3.13
BIN := .venv/bin
OTHER := .venv/python$(IMAGE_PYTHON)
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
APT_INSTALL := $(SUDO) apt-get -q update && $(SUDO) apt-get -qy install
LOCK := $(BIN)/uv pip compile -q --no-header --no-annotate --generate-hashes --universal --python-version 3.11
unexport PYTHONDONTWRITEBYTECODE  # the tests start the exporter hundreds of times

.PHONY: demo test test-image-python lint docs bench mutate lock release

demo: .venv/ready ## Serve a simulated node with pods, one of which hangs its GPU, on loopback
	$(BIN)/sysman-exporter serve --simulate docs/demo.yaml --web.listen-address 127.0.0.1:$(or $(PORT),9401)

test: lint ## Linters, and the tests that need no root
	{ command -v git && command -v openssl; } >/dev/null || { $(APT_INSTALL) git openssl; }
	$(BIN)/pytest -q -n 5 --dist worksteal

test-image-python: $(OTHER)/ready ## The same tests on the image's version of Python; needs micromamba
	$(OTHER)/venv/bin/pytest -q -n 5 --dist worksteal

lint: .venv/ready
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

docs: .venv/ready ## Write the generated pages, type stubs, chart schema, rules, dashboards and top's picture again
	$(BIN)/python -m tools.stubs
	$(BIN)/python -m docs.generate
	$(BIN)/python -m charts.values
	$(BIN)/python -m charts.chargeback
	$(BIN)/python -m charts.other_names
	$(BIN)/python -m dashboards
	$(BIN)/sysman-exporter top --simulate max1550x2,b60x2 --node-name gpu-node-1 --svg > docs/top.svg

bench: install-real ## Measure against the targets, as root; PARTS="cpu memory" picks some
	$(AS_ROOT) $(BIN)/python -m benchmarks $(PARTS)

mutate: .venv/ready ## Plant bugs in the verdict, the charges and the store, and count those that the tests catch
	$(BIN)/pip install -q --require-hashes -r requirements/mutate.txt
	rm -rf mutants
	$(BIN)/mutmut run >/dev/null
	$(BIN)/mutmut results --all=true | $(BIN)/python -m tools.mutation_score

lock: .venv/ready ## Pin the dependencies of pyproject.toml again, by version and hash
	$(LOCK) pyproject.toml -o requirements/runtime.txt
	$(LOCK) pyproject.toml --extra dev -c requirements/runtime.txt -o requirements/dev.txt
	$(LOCK) pyproject.toml --extra mutate -c requirements/dev.txt -o requirements/mutate.txt
	$(BIN)/python -c 'import sys, tomllib; print(*tomllib.load(sys.stdin.buffer)["build-system"]["requires"], sep="\n")' \
		<pyproject.toml | $(LOCK) - -c requirements/dev.txt -o requirements/build.txt

release: .venv/ready ## Push a signed image and chart to REGISTRY, with the key SIGN_WITH; see docs/releasing.md
	@$(BIN)/python -m tools.release

# Debian packages the venv module's installer apart from Python.
.venv/ready: requirements/dev.txt
	$(PYTHON) -c 'import ensurepip' 2>/dev/null || { $(APT_INSTALL) python3-venv; }
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q --require-hashes -r requirements/dev.txt
	$(BIN)/pip install -q --no-deps --no-build-isolation -e .
	touch $@

# conda-forge's build also lacks some optional system calls, such as memfd_create.
$(OTHER)/ready: .venv/ready
	rm -rf $(OTHER)
	micromamba create -y -r $(CURDIR)/$(OTHER)/mamba -p $(CURDIR)/$(OTHER)/conda -c conda-forge python=$(IMAGE_PYTHON) >/dev/null
	$(BIN)/uv venv -q --python $(OTHER)/conda/bin/python $(OTHER)/venv
	$(BIN)/uv pip install -q --compile-bytecode --python $(OTHER)/venv --require-hashes -r requirements/dev.txt
	$(BIN)/uv pip install -q --python $(OTHER)/venv --no-deps --no-build-isolation -e .
	touch $@

-include tests/real/real.mk

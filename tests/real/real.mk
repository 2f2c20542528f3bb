# The tests on real parts: Intel's driver (tests/rig), and Kubernetes and Prometheus (tests/lab). They need root.
export RIG_DIR ?= /opt/sysman-rig
export LAB_DIR ?= /opt/sysman-lab
AS_ROOT = $(if $(SUDO),$(SUDO) env "PATH=$$PATH" RIG_DIR=$(RIG_DIR) LAB_DIR=$(LAB_DIR))
# Tests on the rig each have a run of their own, so three go at a time. The others share their servers, in two groups.
ON_THE_RIG = tests/real/binding tests/real/driver tests/real/geopm tests/real/store
PYTEST_REAL = $(AS_ROOT) $(BIN)/pytest -q
ALL_REAL = $(PYTEST_REAL) -n 3 $(ON_THE_RIG) && \
	$(PYTEST_REAL) -n 2 --dist loadgroup tests/real $(addprefix --ignore=,$(ON_THE_RIG))

.PHONY: test-real install-real pictures

test-real: install-real ## The tests on the real driver, kubelet and Prometheus; REAL=PATH picks some
	trap '$(AS_ROOT) tests/lab/cluster.sh down' EXIT; trap 'exit 130' INT TERM; \
	$(if $(REAL),$(PYTEST_REAL) $(REAL),$(ALL_REAL))

pictures: install-real ## Draw the dashboards' pictures in docs/images again
	$(AS_ROOT) env PICTURES=docs/images $(BIN)/pytest -q tests/real/dashboards/test_pictures.py

install-real: .venv/ready
	$(AS_ROOT) tests/lab/install.sh
	$(AS_ROOT) tests/lab/install-release-tools.sh
	$(AS_ROOT) tests/preview/install.sh
	$(AS_ROOT) $(BIN)/python -m tests.rig install

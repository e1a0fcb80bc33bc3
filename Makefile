PYTHON ?= python3
DEV := .venv/bin
SERVICE := .venv-service/bin
PUBLISH := $(DEV)/python -m bench.publish
PYTEST := pytest -q -p no:cacheprovider --durations=12
TEST_GUEST := $(DEV)/python -m testkit.guest --clock counted --timeout 4000
# Loading the other plugins would take each guest half a minute.
# As a module, it isn't loaded again by each process that multiprocessing starts.
LIVE_PYTEST := python -m $(PYTEST) --disable-plugin-autoload -p pytest_timeout
# These get a guest of their own, so that neither takes too long. The last leaves it unfit for more.
HARM_TESTS := $(patsubst %,tests/live/daemon/test_%.py,disk forks limits restore) \
	tests/live/test_yama.py
TARGET_TESTS := $(patsubst %,tests/live/daemon/test_%.py,shared survey targets under_pressure)
ELSEWHERE := $(patsubst %,tests/live/%,systemd services no_damon kubernetes tiers) \
	$(HARM_TESTS) $(TARGET_TESTS)
# The longest first.
CHECKS := test-kubernetes test-systemd test-services test-live test-targets test-tiers test-host \
	test-smoke lint test-no-damon
TOGETHER = $(MAKE) --no-print-directory --jobs=6 --keep-going --output-sync=target
LOCK := uv pip compile pyproject.toml --quiet --universal --python-version 3.15 \
	--generate-hashes --no-header --no-annotate
NEW_ENOUGH := -c 'import sys; sys.exit(sys.version_info < (3, 15))' 2> /dev/null
NO_PYTHON := damond needs Python 3.15 or later, and '$(PYTHON)' is older or missing. Get one with \
	'uv python install 3.15' or as docs/install.md shows, then run make with PYTHON=python3.15 \
	or its path.

GUEST_PACKAGES := qemu-system-x86 busybox-static kmod debian-archive-keyring libgomp1 procps \
	e2fsprogs systemd redis-server sqlite3
TEST_PACKAGES := chromium dbus curl file linux-perf trace-cmd init-system-helpers binutils \
	dmsetup gunicorn
BENCH_PACKAGES := default-jdk-headless nodejs oomd postgresql

.PHONY: demo demo-live test $(CHECKS) model bench bench-wide soak bench-live bench-tiers \
	bench-defaults deb image lock dev guest-tools test-tools FORCE
.DELETE_ON_ERROR:

demo: .venv-service/.project
	$(SERVICE)/damond demo

demo-live: guest-tools
	$(DEV)/python -m bench.live.demo

# A guest's clock counts its instructions, so sharing the cores makes it slower, but never late.
test:
	.ci/install-packages $(GUEST_PACKAGES) $(TEST_PACKAGES)
	$(TOGETHER) test-tools image .guest/kubernetes/.fetched
	$(TOGETHER) $(patsubst %,--assume-old=%,test-tools dev deb image) $(CHECKS)

lint: dev
	$(DEV)/ruff check .
	$(DEV)/ruff format --check .
	$(DEV)/lint-imports --no-cache --no-logo
	$(DEV)/mypy

test-host: test-tools
	OMP_NUM_THREADS=1 $(DEV)/$(PYTEST)

test-live: test-tools
	$(TEST_GUEST) --nodes 2 -- $(LIVE_PYTEST) bench/tests/live tests/live $(ELSEWHERE:%=--ignore %)

test-targets: test-tools
	$(TEST_GUEST) --nodes 2 -- $(LIVE_PYTEST) $(TARGET_TESTS)

test-tiers: test-tools
	$(TEST_GUEST) --nodes 2 --slow-node -- $(LIVE_PYTEST) tests/live/tiers

test-services: test-tools
	$(TEST_GUEST) --nodes 2 -- $(LIVE_PYTEST) tests/live/services $(HARM_TESTS)

test-systemd: test-tools deb
	$(TEST_GUEST) --nodes 2 --slow-node --systemd -- $(LIVE_PYTEST) tests/live/systemd

test-kubernetes: test-tools image .guest/kubernetes/.fetched
	$(TEST_GUEST) --memory 4096 --systemd -- $(LIVE_PYTEST) -x tests/live/kubernetes

test-smoke: test-tools
	$(TEST_GUEST) --nodes 2 --slow-node --kernel 7.3 -- $(LIVE_PYTEST) -m smoke \
		bench/tests/live tests/live/daemon tests/live/tiers tests/live/test_guest.py

test-no-damon: test-tools
	$(TEST_GUEST) --kernel 6.1 -- $(LIVE_PYTEST) tests/live/no_damon

.guest/kubernetes/.fetched: testkit/guest/fetch-kubernetes
	$< $(@D)
	touch $@

model: dev
	$(DEV)/python models/recipe.py

bench bench-wide soak: export OMP_NUM_THREADS := 1

bench: test-tools
	$(PUBLISH) tick reading replaying watching fixed-cost

bench-wide: test-tools
	$(PUBLISH) commands tracers training coarse audit-size scale scale-large churn survey

soak: guest-tools
	$(PUBLISH) week soak

bench-defaults: guest-tools
	$(PUBLISH) defaults

bench-live: guest-tools
	.ci/install-packages $(BENCH_PACKAGES)
	$(DEV)/python -m bench.live run $(LOAD:%=--load %)
	$(DEV)/python -m bench.live report > bench/results/live.md

bench-tiers: guest-tools
	.ci/install-packages $(BENCH_PACKAGES)
	$(DEV)/python -m bench.live run tiers
	$(DEV)/python -m bench.live report > bench/results/live.md

deb:
	packaging/build-deb

image: deb
	packaging/build-image

lock:
	$(LOCK) -o requirements/service.txt
	$(LOCK) --extra kubernetes -c requirements/service.txt -o requirements/kubernetes.txt
	$(LOCK) --all-extras --group dev -c requirements/kubernetes.txt -o requirements/dev.txt
	packaging/lock-python

dev: .venv/.project

guest-tools: dev .venv-service/.project
	.ci/install-packages $(GUEST_PACKAGES)

test-tools: guest-tools
	.ci/install-packages $(TEST_PACKAGES)

# An environment is made afresh if its Python is too old or gone.
.venv/pyvenv.cfg .venv-service/pyvenv.cfg: FORCE
	@$(@D)/bin/python $(NEW_ENOUGH) || { \
		$(PYTHON) $(NEW_ENOUGH) || { echo "$(NO_PYTHON)" >&2; exit 1; }; \
		$(PYTHON) -m venv --clear $(@D); }

.venv/.libraries: requirements/dev.txt
.venv-service/.libraries: requirements/service.txt
.venv/.libraries .venv-service/.libraries: %/.libraries: %/pyvenv.cfg
	$(@D)/bin/pip install --quiet --disable-pip-version-check --require-hashes -r $(filter %.txt,$^)
	touch $@

# An editable install still copies models/, so a new model needs a new install.
%/.project: %/.libraries pyproject.toml $(filter-out %/__pycache__,$(wildcard models/*))
	$(@D)/bin/pip install --quiet --disable-pip-version-check --no-deps --editable .
	touch $@

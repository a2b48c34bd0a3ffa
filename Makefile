# Each target installs the system packages that it needs, with sudo unless run as root.

# Tests that need root say that they were skipped. `make test ROOT=1` builds as you and runs them with sudo.
ifdef ROOT
export CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER := sudo --preserve-env env PATH=$(PATH) HOME=$(HOME)
endif

DEMO := target/demo
DEMO_BIN := $(or $(CUSPY_BIN),target/release/cuspy)
REAL_TESTS := $(patsubst tests/tests/%.rs,--test %,$(wildcard tests/tests/real_*.rs))

.PHONY: build setup demo check test test-real test-nccl test-kernels test-arm64 test-gpu stress verdicts fuzz fuzz-guided bench portable dist test-install lint

build: setup
	cargo build --release --locked --bin cuspy

setup:
	@scripts/setup.sh build

# `why` exits with 3 for trouble, which is what this is meant to find.
demo: $(if $(CUSPY_BIN),,build)
	@$(MAKE) --silent --no-print-directory -C tests/sim OUT=$(CURDIR)/$(DEMO)/sim
	LD_LIBRARY_PATH=$(DEMO)/sim/lib $(DEMO_BIN) why --stall 2s --kill --force -o $(DEMO)/hang.cuspy \
		-- $(DEMO)/sim/bin/endless_kernel; test $$? = 3
	$(DEMO_BIN) export $(DEMO)/hang.cuspy -o $(DEMO)/hang.json
	@echo "Open $(DEMO)/hang.json in https://ui.perfetto.dev or chrome://tracing"

# The tests that need no root, no simulator and no waiting. `make test` runs these and the rest.
CHECK_TESTS := --test release --test rules --test traces --test outputs
# The tests in those targets that trace a live program or wait for the clock.
CHECK_SKIPS := links:: hostile_names a_thread_s_id long_work_shows_progress idle_clients
# An empty folder stands in for the simulator, so a test that needs the simulator fails instead of building it.
check: export CUSPY_SIM_PREBUILT := $(CURDIR)/target/no-simulator
check:
	@scripts/setup.sh build test
	@mkdir -p $(CUSPY_SIM_PREBUILT)
	cargo build --workspace --locked --bin cuspy $(CHECK_TESTS)
	cargo test --workspace --locked --no-fail-fast --lib --bins $(CHECK_TESTS) -- --quiet $(CHECK_SKIPS:%=--skip %)

test:
	@scripts/setup.sh build test
	cargo test --workspace --locked --no-fail-fast

# SKIP leaves out the tests whose names hold any of its words.
test-real:
	@scripts/setup.sh build test real
	tests/real/fetch.sh
	cargo build --workspace --locked --bin cuspy $(REAL_TESTS)
	cargo test --workspace --locked --no-fail-fast $(REAL_TESTS) -- --ignored $(SKIP:%=--skip %)

# Every minor release of NCCL that cuspy can read, and each job under torchrun RUNS times.
test-nccl: build
	@scripts/setup.sh test real
	tests/real/fetch.sh
	tests/real/fetch.sh all-nccl
	CUSPY_ALL_NCCL=1 CUSPY_RUNS=$(RUNS) CUSPY_BIN=$(CURDIR)/target/release/cuspy \
		cargo test --workspace --locked --no-fail-fast --test real_nccl -- --ignored --nocapture

# KERNELS names the series.
test-kernels:
	@scripts/setup.sh build test kernels
	tests/kernels/run.sh $(KERNELS)

PAGES := 4k 16k
test-arm64:
	@scripts/setup.sh build test dist arm64
	tests/arm64/run.sh $(PAGES)

# The bundle is run on a machine with a GPU: see docs/dev/gpu-tests.md.
test-gpu: build
	@scripts/setup.sh test real
	tests/real/fetch.sh nvcc
	tests/gpu/bundle.sh target/cuspy-gpu-tests.tar.gz
	@echo "On a machine with a GPU: tar xf cuspy-gpu-tests.tar.gz && sudo cuspy-gpu-tests/run"

# The tests of faults and bad input at full size, one at a time, each with its figures.
stress:
	@scripts/setup.sh build test
	cargo build --workspace --locked
	CUSPY_STRESS=1 cargo test --workspace --locked --no-fail-fast --test capture --test traces -- \
		--quiet --test-threads 1 faults:: damage:: limits:: links::
	CUSPY_STRESS=1 cargo test --workspace --locked --no-fail-fast --test bounds -- --quiet --test-threads 1 large::

# How often the verdicts on Python programs are right, over RUNS runs of each case in each way. CASES
# selects the cases whose command line contains it.
RUNS := 20
verdicts: build
	@scripts/setup.sh test
	CUSPY_RUNS=$(RUNS) CUSPY_CASES="$(CASES)" CUSPY_BIN=$(CURDIR)/target/release/cuspy \
		cargo test --workspace --locked --test diagnosis -- --ignored --nocapture python::score

# Each parser gets FUZZ_SECONDS, and the trace reader ten times that. Its examples are the diagnosis tests' traces.
FUZZ_SECONDS := 20
FIXTURES := $(wildcard tests/fixtures/*.cuspy tests/fixtures/*/*.cuspy tests/fixtures/*/job/*.cuspy)
fuzz: export CUSPY_FUZZ_TRACES := $(CURDIR)/target/fuzz-traces
fuzz:
	@scripts/setup.sh build test
	cargo build --workspace --locked
	rm -rf $(CUSPY_FUZZ_TRACES) && mkdir -p $(CUSPY_FUZZ_TRACES) && cp $(FIXTURES) $(CUSPY_FUZZ_TRACES)
	cargo test --workspace --locked --test diagnosis -- --quiet
	CUSPY_FUZZ_SECONDS=$(FUZZ_SECONDS) cargo test --workspace --locked --lib -- --quiet fuzz_
	CUSPY_FUZZ_SECONDS=$(FUZZ_SECONDS)0 cargo test --workspace --locked --test traces -- --quiet fuzz_

# Coverage-guided fuzzing, for GUIDED_SECONDS each. tests/fuzz/guided/run.sh says where the results go.
GUIDED_TARGETS := elf trace
GUIDED_SECONDS := 600
fuzz-guided:
	@scripts/setup.sh build test
	tests/fuzz/guided/run.sh $(GUIDED_SECONDS) $(GUIDED_TARGETS)

# TABLES names the tables to run, and ROUNDS how often each method takes its turn.
bench: build
	@scripts/setup.sh test real bench
	tests/real/fetch.sh driver-575 driver-595 driver-stub runtime-11 runtime-12 runtime-13 nvcc nccl torch py-spy
	cargo bench --workspace --locked --bench cost -- $(TABLES)

# ARCHES="x86_64 aarch64" needs Rust's standard library for both: `rustup target add aarch64-unknown-linux-gnu`.
ARCHES := x86_64
portable:
	@scripts/setup.sh build dist
	for arch in $(sort x86_64 $(ARCHES)); do scripts/portable.sh $$arch build --release --bin cuspy || exit; done

dist: portable
	scripts/dist.sh $(ARCHES)

WAYS ?= wheel old-glibc tarball deb cargo
test-install: dist
	tests/install.sh $(WAYS)

lint:
	@scripts/setup.sh build lint
	scripts/lint.sh

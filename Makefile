# The lab needs root, and asks for it through sudo. See docs/lab.md.

LAB := tests/lab/lab.sh
TARGET := $(or $(CARGO_TARGET_DIR),target)
LAB_TESTS := cargo test -p sna-tests
# Run by its path, since cargo would wait for the builds that go on beside the lab.
E2E := $$(cat $(TARGET)/e2e.path) --test-threads=1
# What does not fit into half an hour on two cores.
LONG := a_previous_key_that_is_saved_late keys_rotate takes_no_host_out::direct \
	doctor::job doctor::rare doctor::host::faults_between doctor::host::faults_of_gpus \
	by_direct::removal by_direct::identity with_packages::rpm slinky_1_0_objects_work a_new_jwt_key \
	a_host_that_boots_while_slurmctld_is_away a_new_controller_address a_credential_past_half \
	kubelet::the_chart election:: slurm_takes_every_option topology::rails reboots::repair \
	a_record_is_not_deleted_under
# These have a target of their own.
PROMISES := promises:: upgrade::
# Those of them that depend most on Slurm's version.
ALSO_ON_24_11 := a_mount_lost_on_every_host an_xid_under_an_administrators_drain epilog::a_ \
	a_job_that_asks_for_a_reboot a_plain_reboot_ends_open a_host_that_power_saving
# The last release, which the upgrade test starts from.
RELEASED := 7473853
export SNA_BIN ?= $(TARGET)/debug/slurm-node-agent

.PHONY: build build-tests test test-all test-lab test-promises released unit e2e lint reference bench bench-other coverage demo toolchain
.NOTPARALLEL:
.DEFAULT_GOAL := build

include packaging/packages.mk helm/chart.mk fuzz/fuzz.mk tests/chaos.mk

build: toolchain
	cargo build --workspace $(BUILD_FLAGS)

# These run side by side, and must not swap the binary for one with other features. Naming any test
# turns on the tests' features; the unit tests themselves are built beside the lab.
build-tests test test-promises test-all lint: export BUILD_FLAGS := --lib --bins --test e2e

build-tests: build $(HELM)
	cargo test --workspace --test e2e --no-run --color never 2>&1 | sed -n 's/.*Executable.*(\(.*\))$$/\1/p' >$(TARGET)/e2e.path
	@test -s $(TARGET)/e2e.path

# The lab's tests mostly wait, so the others run beside them, and print at the end.
test: build-tests
	@nice $(MAKE) unit test-chart >$(TARGET)/unit.log 2>&1 & unit=$$!; \
	$(MAKE) test-lab; lab=$$?; wait $$unit; unit=$$?; \
	cat $(TARGET)/unit.log; echo "exit status: $$lab with the lab, $$unit without"; exit $$((lab | unit))

# Slurm 26.05, then the core on 24.11. Each REST route takes the core's scenarios on one of them.
# It needs build-tests first.
test-lab:
	SNA_SLURM=26.05 $(LAB) with $(E2E) $(addprefix --skip ,$(LONG) $(PROMISES) by_direct::core partitions::core topology::core)
	SNA_SLURM=24.11 $(LAB) with $(E2E) core:: --skip by_proxy --skip share_a_job::direct

test-promises: build-tests released
	SNA_SLURM=26.05 $(LAB) with $(E2E) $(PROMISES)
	SNA_SLURM=24.11 $(LAB) with $(E2E) $(ALSO_ON_24_11)

released: toolchain
	tests/build-released.sh $(RELEASED) $(TARGET)

test-all: test test-promises
	SNA_SLURM=26.05 $(LAB) with $(LAB_TESTS) --test lab -- --test-threads=1
	SNA_SLURM=26.05 $(LAB) with $(E2E) $(LONG) by_direct::core partitions::core topology::core

unit: toolchain
	cargo test --workspace --exclude sna-tests

# make e2e FILTER=drain SNA_SLURM=24.11
e2e: build
	$(LAB_TESTS) --test e2e --no-run
	$(LAB) with $(LAB_TESTS) --test e2e -- --test-threads=1 $(FILTER)

lint: toolchain lint-packages lint-chart
	@command -v shellcheck >/dev/null || { echo "shellcheck is missing: sudo apt-get install shellcheck" >&2; exit 1; }
	cargo fmt --all --check
	git ls-files -z --cached --others --exclude-standard '*.sh' .ci/run ':!tests/lab/lib' | \
		xargs -0 shellcheck --external-sources --check-sourced
	cargo clippy --workspace --all-targets --features sna-fuzz/targets -- -D warnings

reference: docs/commands.md chart-generate
	SNA_REWRITE=1 cargo test --workspace --test reference

# make bench FILTER="drains idle"
bench: toolchain
	cargo build --release -p slurm-node-agent -p sna-swarm
	cargo bench -p sna-tests --profile dev --no-run
	SNA_BIN=$(TARGET)/release/slurm-node-agent SNA_LAB_MINUTES=180 $(LAB) with cargo bench -p sna-tests --profile dev -- $(FILTER)

# make bench-other SNA_BIN=path/to/another/release FILTER="xid drains"
bench-other: toolchain
	cargo build --release -p slurm-node-agent -p sna-swarm
	cargo bench -p sna-tests --profile dev --no-run
	SNA_SWARM_BIN=$(TARGET)/release/sna-swarm SNA_LAB_MINUTES=180 $(LAB) with cargo bench -p sna-tests --profile dev -- $(FILTER)

coverage: toolchain
	tests/coverage/run.sh $(MAKE) test

demo: build
	$(LAB) build
	tests/demo.sh

toolchain:
	@command -v cargo >/dev/null || { echo "cargo is missing: install Rust 1.95 or later from https://rustup.rs" >&2; exit 1; }
	@command -v cc >/dev/null || { \
		echo "Installing a C compiler" >&2; \
		sudo=$$([ "$$(id -u)" = 0 ] || echo sudo); \
		$$sudo apt-get update && $$sudo apt-get install -y gcc libc6-dev; }

# The lab needs root, and asks for it through sudo. See docs/lab.md.

LAB := tests/lab/lab.sh
TARGET := $(or $(CARGO_TARGET_DIR),target)
E2E := tests/e2e.sh $(TARGET)

# `make test` runs every lab test but those whose names contain one of these. `make test-slow` runs those,
# so a new test is always run by one of the two.
PROMISES := promises:: upgrade::
# `make test-slow` runs these after the promises, so that its labs finish at about the same time.
AFTER_PROMISES := accounting:: key_change:: prometheus::
SLOW := ::direct lab:: election:: doctor::job doctor::rare doctor::host::faults_between doctor::host::faults_of_gpus \
	a_previous_key_that_is_saved_late fleet:: slinky_1_0_objects_work a_new_jwt_key a_new_controller_address \
	a_host_that_boots_while_slurmctld_is_away a_token_is_renewed_until a_record_is_not_deleted_under \
	a_host_removed_while_cut_off kubelet::the_chart slurm_takes_every_option topology::rails \
	partitions::core topology::core on_stock_values_a_partition the_chart_lets_the_controller stand_in:: \
	a_slow_health_check commands_that_wait_carry_on overlay::join_and_doctor
# Each of these holds a lab for minutes, so `make test-slow` gives them one of their own.
THIRD_LAB := overlay::twenty_nodes repair:: automation::
# `make test` runs these in its second lab, so that both labs finish at about the same time.
SECOND_LAB := hosts:: gpus::declaring:: login::
# The promises that depend most on Slurm's version.
ALSO_ON_24_11 := a_mount_lost_on_every_host an_xid_under_an_administrators_drain epilog::a_ \
	a_job_that_asks_for_a_reboot a_plain_reboot_ends_open a_host_that_power_saving hosts::needs::a_key_that
# The last release, which the upgrade test starts from.
RELEASED := 7473853
export SNA_BIN ?= $(TARGET)/debug/slurm-node-agent

.PHONY: build build-tests test test-slow test-slow-list test-promises test-all test-report released unit e2e lint reference ordered-binary bench bench-other coverage demo toolchain
.NOTPARALLEL:
.DEFAULT_GOAL := build

include packaging/packages.mk helm/chart.mk fuzz/fuzz.mk tests/chaos.mk tests/slinky.mk tests/vm/vm.mk

build: toolchain
	cargo build --workspace $(BUILD_FLAGS)

# These run side by side, and must not swap the binary for one with other features. Naming any test
# turns on the tests' features; the unit tests themselves are built beside the lab.
build-tests test test-slow test-slow-list test-promises test-all e2e lint bench ordered-binary: export BUILD_FLAGS := --lib --bins --test e2e

build-tests: build $(HELM)
	cargo test --workspace --test e2e --no-run --color never 2>&1 | sed -n 's/.*Executable.*(\(.*\))$$/\1/p' >$(TARGET)/e2e.path
	@test -s $(TARGET)/e2e.path

# $(call beside,FIRST,SECOND) runs two commands at once, since lab tests mostly wait. It fails if either does.
# The second has a lab of its own, and prints at the end.
beside = @trap 'kill 0' INT; (export SNA_LAB_NAME=$@; $2) >$(TARGET)/$@.log 2>&1 & second=$$!; \
	$1; first=$$?; wait $$second; second=$$?; cat $(TARGET)/$@.log; \
	echo "make $@: exit status $$first from the first half, $$second from the second"; exit $$((first | second))

# The core's tests go by the Service proxy on Slurm 26.05, and by the direct route on 24.11.
test: build-tests
	$(call beside, SNA_SLURM=26.05 $(E2E) $(addprefix --skip ,$(PROMISES) $(AFTER_PROMISES) $(SLOW) $(THIRD_LAB) $(SECOND_LAB)), \
		nice $(MAKE) --keep-going unit test-chart && SNA_SLURM=24.11 $(E2E) core:: --skip ::proxy --skip accounting:: && \
		SNA_SLURM=26.05 $(E2E) $(SECOND_LAB) $(addprefix --skip ,$(PROMISES) $(AFTER_PROMISES) $(SLOW)))

test-slow: build-tests
	$(call beside, $(MAKE) --assume-old=build-tests test-slow-list, SNA_SLURM=26.05 SNA_HOSTS=9 $(E2E) $(THIRD_LAB) && \
		$(MAKE) test-report)

test-slow-list: build-tests
	$(call beside, $(MAKE) --assume-old=build-tests test-promises && SNA_SLURM=26.05 $(E2E) $(AFTER_PROMISES), \
		SNA_SLURM=26.05 $(E2E) $(SLOW) $(if $(SNA_SHARED),--include-ignored) && \
		SNA_SLURM=24.11 $(E2E) two_hosts_join_and_share_a_job::proxy)

test-promises: build-tests released
	SNA_SLURM=26.05 $(E2E) $(PROMISES)
	SNA_SLURM=24.11 $(E2E) $(ALSO_ON_24_11)

test-all: test test-slow

released: toolchain
	tests/build-released.sh $(RELEASED) $(TARGET)

unit: toolchain
	cargo test --workspace --exclude sna-tests
	$(if $(SNA_SHARED),cargo test --workspace --exclude sna-tests -- --ignored shared_data,@echo "Skipped the tests named shared_data: SNA_SHARED is not set.")

test-report: toolchain
	@command -v chromium >/dev/null || { echo "chromium is missing: sudo apt-get install chromium" >&2; exit 1; }
	cargo test --workspace --exclude sna-tests --bins -- --ignored in_chromium

# make e2e FILTER=drain SNA_SLURM=24.11
e2e: build-tests
	$(E2E) $(FILTER)

lint: toolchain lint-packages lint-chart
	@command -v shellcheck >/dev/null || { echo "shellcheck is missing: sudo apt-get install shellcheck" >&2; exit 1; }
	cargo fmt --all --check
	rustfmt --check --edition 2024 agent/health/src/checks/*.rs
	git ls-files -z --cached --others --exclude-standard '*.sh' .ci/run ':!tests/lab/lib' | \
		xargs -0 shellcheck --external-sources --check-sourced
	cargo clippy --workspace --all-targets --features sna-fuzz/targets -- -D warnings

reference: docs/reference/commands.md chart-generate
	SNA_REWRITE=1 cargo test --workspace --test reference

# $(call ordered,BUILD,BINARY) builds, traces the agent in the lab, and builds again with what it ran side by side.
ORDER := SNA_TEXT_ORDER=$(abspath $(TARGET))/text-order.ld
ordered = SNA_KEEP_SYMBOLS=1 $1 && $(ORDER) SNA_BIN=$2 $(E2E) text_order:: --ignored && $(ORDER) $1

# For this machine's architecture. It prints the path last, for `make packages BINARY=path`.
ordered-binary: build-tests
	$(call ordered, packaging/build.sh,$(TARGET)/$(shell uname -m)-unknown-linux-gnu/release/slurm-node-agent)

# make bench FILTER="drains idle"
bench: build-tests released
	$(call ordered, cargo build --release -p slurm-node-agent -p sna-swarm,$(TARGET)/release/slurm-node-agent)
	cargo bench -p sna-tests --profile dev --no-run
	SNA_BIN=$(TARGET)/release/slurm-node-agent SNA_LAB_MINUTES=300 $(LAB) with cargo bench -p sna-tests --profile dev -- $(FILTER)

# make bench-other SNA_BIN=path/to/another/release FILTER="xid drains"
bench-other: toolchain
	cargo build --release -p slurm-node-agent -p sna-swarm
	cargo bench -p sna-tests --profile dev --no-run
	SNA_SWARM_BIN=$(TARGET)/release/sna-swarm SNA_LAB_MINUTES=300 $(LAB) with cargo bench -p sna-tests --profile dev -- $(FILTER)

coverage: toolchain
	tests/coverage/run.sh $(MAKE) test SLOW= AFTER_PROMISES=

demo: build
	$(LAB) build
	tests/demo.sh

toolchain:
	@command -v cargo >/dev/null || { echo "cargo is missing: install Rust 1.95 or later from https://rustup.rs" >&2; exit 1; }
	@command -v cc >/dev/null || { \
		echo "Installing a C compiler" >&2; \
		sudo=$$([ "$$(id -u)" = 0 ] || echo sudo); \
		$$sudo apt-get update && $$sudo apt-get install -y gcc libc6-dev; }

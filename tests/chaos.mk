# Faults under a stream of jobs. See docs/design/reliability.md.

.PHONY: chaos chaos-focused chaos-mutants
chaos chaos-focused chaos-mutants: export BUILD_FLAGS := --lib --bins --test e2e

# Plays seeds 1, 2, ... until FAULTS have landed. SEEDS=7 replays one schedule, and ACTS=1 is a quarter as long.
FAULTS ?= 2000
chaos: build-tests
	SNA_SEEDS="$(SEEDS)" SNA_FAULTS=$(FAULTS) SNA_ACTS=$(ACTS) SNA_LAB_MINUTES=$${SNA_LAB_MINUTES:-120} \
		$(E2E) chaos::full_runs --ignored --nocapture

# make chaos-focused SNA_BIN=path/to/slurm-node-agent; an odd seed in SEEDS adds an Epilog.
chaos-focused: build-tests
	SNA_SEEDS="$(SEEDS)" $(E2E) chaos::focused_run --ignored --nocapture

chaos-mutants: build-tests
	tests/mutants/run.sh $(TARGET)

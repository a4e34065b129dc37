# Fuzzing, with overflow checks and no sanitizer. A failing input is left in fuzz/artifacts/.

FUZZ_SECONDS ?= 20
FUZZ ?= kernel_log sysfs devices $(shell awk -F'"' '/^    ."/ {print $$2}' fuzz/fuzz_targets/parsers/main.rs)
# Several parsers read a file, which is written anew for each input.
FUZZ_RUN := RUSTC_BOOTSTRAP=1 TMPDIR=/dev/shm cargo fuzz run --dev --sanitizer none --features link
FUZZ_LIMITS := -max_total_time=$(FUZZ_SECONDS) -timeout=20 -rss_limit_mb=1024

# A parser starts from the seeds and the samples whose names start as its own does, or as given here.
SEEDS_token := kubeconfig
SEEDS_member := nodesetmember
SEEDS_settings := config
SEEDS_state := control
SEEDS_etc_hosts := hosts
fuzz_seeds = $(foreach name,$1 $(SEEDS_$1),$(wildcard fuzz/seeds/$(name)* agent/*/samples/$(name)*))

.PHONY: fuzz

# make fuzz FUZZ="hostlist reply" FUZZ_SECONDS=600
fuzz: $(addprefix fuzz-,$(FUZZ))

fuzz-%:
	@command -v cargo-fuzz >/dev/null || { echo "cargo-fuzz is missing: cargo install cargo-fuzz" >&2; exit 1; }
	@mkdir -p fuzz/corpus/$* $(foreach seed,$(call fuzz_seeds,$*),&& cp $(seed) fuzz/corpus/$*)
	SNA_PARSER=$* $(FUZZ_RUN) $(if $(wildcard fuzz/fuzz_targets/$*.rs),$*,parsers) fuzz/corpus/$* \
		-- $(FUZZ_LIMITS) $(addprefix -dict=,$(wildcard fuzz/$*.dict))

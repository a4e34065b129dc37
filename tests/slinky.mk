# The tests with Slinky's real operator. See docs/lab.md.

.PHONY: test-slinky
# Either path would put the real operator into the lab of every other test.
unexport SNA_SLINKY_MANAGER SNA_SLINKY_CHART
test-slinky: export BUILD_FLAGS := --lib --bins --test e2e

# make test-slinky SNA_SLINKY_MANAGER=path/to/manager SNA_SLINKY_CHART=path/to/helm/slurm
test-slinky: build-tests
	$(if $(and $(SNA_SLINKY_MANAGER),$(SNA_SLINKY_CHART)),,$(error Set SNA_SLINKY_MANAGER and SNA_SLINKY_CHART. See docs/lab.md))
	SNA_SLINKY_MANAGER='$(SNA_SLINKY_MANAGER)' SNA_SLINKY_CHART='$(SNA_SLINKY_CHART)' SNA_HOSTS=4 \
		$(E2E) slinky:: --ignored --nocapture

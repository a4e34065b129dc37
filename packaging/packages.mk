# The deb and the rpm. See docs/reference/packages.md.

.PHONY: packages repo lint-packages docs/reference/commands.md

# make packages ARCH=arm64, or BINARY=path to package one that is built already
packages: toolchain
	binary=$(or $(BINARY),$$(packaging/build.sh)) && packaging/package.sh "$$binary" dist

# make repo SIGNING_KEY=ID, after `make packages` for each architecture
repo:
	packaging/repo.sh dist/repo dist/*.deb dist/*.rpm

lint-packages: build
	packaging/lint.sh $(SNA_BIN)

docs/reference/commands.md: build
	$(SNA_BIN) command-reference >$@

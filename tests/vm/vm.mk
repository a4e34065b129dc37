# A host in a virtual machine. See docs/lab.md.

.PHONY: test-vm

test-vm: build-tests
	tests/vm/vm.sh build
	SNA_HOSTS=1 $(E2E) --ignored --nocapture vm::

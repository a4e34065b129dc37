# A host in a virtual machine. See docs/lab.md.

# The tests with Slinky's real operator. See docs/lab.md.

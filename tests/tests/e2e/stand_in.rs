//! The lab's stand-in for Slinky, against what the real one made.

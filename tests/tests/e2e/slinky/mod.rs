//! Slinky's real operator and chart.

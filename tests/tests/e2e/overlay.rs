//! A cluster whose pods are on an overlay network.

//! A cluster with slurmdbd, which enforces associations.

//! Checks the layout and the import rules of `agent/`, which `docs/design/architecture.md` explains.

mod imports;
mod rules;
mod source;

pub use rules::violations;

//! Reads a join token from a file.

use std::path::Path;

use anyhow::{Context, ensure};
use sna_api::token::{JoinToken, MAX_TOKEN_BYTES};
use sna_host::files;

/// `-` is standard input.
pub fn read_token(path: &Path) -> anyhow::Result<JoinToken> {
    // An error about the path would print it.
    ensure!(
        !path.to_string_lossy().contains("sna1."),
        "give a file's name, not the token: save it in a file, or pipe it in and give `-` as the name"
    );
    let bytes = match path.to_str() {
        Some("-") => files::read_from(std::io::stdin(), MAX_TOKEN_BYTES).context("cannot read the token")?,
        _ => files::read(path, MAX_TOKEN_BYTES)?.with_context(|| {
            format!(
                "{} does not exist: save the output of `slurm-node-agent token create` there",
                path.display()
            )
        })?,
    };
    Ok(JoinToken::decode(&files::decode(&bytes))?)
}

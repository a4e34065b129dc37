//! Lays out the code of release builds. See "The idle agent" in docs/design/performance.md.

use std::{env, fs, io};

fn setting(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=text.ld");
    let (Ok("release"), Ok(out)) = (env::var("PROFILE").as_deref(), env::var("OUT_DIR")) else {
        return Ok(());
    };
    // zig's linker takes only one script.
    let mut script = String::new();
    for part in setting("SNA_TEXT_ORDER").as_deref().into_iter().chain(["text.ld"]) {
        println!("cargo::rerun-if-changed={part}");
        script += &fs::read_to_string(part)?;
    }
    fs::write(format!("{out}/text.ld"), script)?;
    println!("cargo::rustc-link-arg-bins=-Wl,-T,{out}/text.ld");
    // A change of the profile would rename the functions, and so void the order that was made from them.
    if setting("SNA_KEEP_SYMBOLS").is_none() {
        println!("cargo::rustc-link-arg-bins=-Wl,--strip-all");
    }
    Ok(())
}

//! Lays out the code of release builds. See "The idle agent" in docs/design/performance.md.

fn setting(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn main() {
    let scripts =
        setting("SNA_TEXT_ORDER").into_iter().chain([format!("{}/text.ld", env!("CARGO_MANIFEST_DIR"))]);
    if std::env::var("PROFILE").is_ok_and(|profile| profile == "release") {
        for script in scripts {
            println!("cargo::rerun-if-changed={script}");
            println!("cargo::rustc-link-arg-bins=-Wl,-T,{script}");
        }
        // A change of the profile would rename the functions, and so void the order that was made from them.
        if setting("SNA_KEEP_SYMBOLS").is_none() {
            println!("cargo::rustc-link-arg-bins=-Wl,--strip-all");
        }
    }
}

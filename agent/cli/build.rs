//! Links release builds with `text.ld`.

fn main() {
    println!("cargo::rerun-if-changed=text.ld");
    if std::env::var("PROFILE").is_ok_and(|profile| profile == "release") {
        println!("cargo::rustc-link-arg-bins=-Wl,-T,{}/text.ld", env!("CARGO_MANIFEST_DIR"));
    }
}

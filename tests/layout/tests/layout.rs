//! The product keeps the rules, and each rule notices when it is broken.

#![allow(clippy::unwrap_used)]

use std::path::Path;

use sna_layout::violations;

#[test]
fn the_agent_keeps_its_layout() {
    let found = violations(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../agent")).unwrap();
    assert!(found.is_empty(), "{}", found.join("\n"));
}

fn check(name: &str, manifest: &str, files: &[(&str, &str)]) -> String {
    let agent = tempfile::tempdir().unwrap();
    for (path, text) in files.iter().chain(&[("../Cargo.toml", manifest)]) {
        let path = agent.path().join(name).join("src").join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    violations(agent.path()).unwrap().join("\n")
}

#[test]
fn a_circle_is_found_through_re_exports_and_macros_but_not_through_tests() {
    let with = |b| {
        let root = "mod a; mod b; pub use a::A;";
        check("plan", "", &[("lib.rs", root), ("a.rs", "pub struct A(super::b::B);"), ("b.rs", b)])
    };
    let circle = "these files import each other in a circle:\n    plan::a -> plan::b\n    plan::b -> plan::a";
    assert_eq!(with("use crate::A; pub struct B;"), circle);
    assert_eq!(with("pub struct B; fn f() { dbg!(crate::A::new()); }"), circle);
    assert_eq!(with("pub struct B; #[cfg(test)] mod tests { use crate::A; }"), "");
}

#[test]
fn a_crate_depends_only_on_those_below_it() {
    let root = [("lib.rs", "")];
    assert_eq!(check("plan", "[dependencies]\nsna-api = '1'", &root), "plan must not depend on api");
    assert_eq!(check("api", "[dependencies]\nsna-plan = '1'", &root), "");
    assert_eq!(check("utils", "", &root), "the crate utils is not part of the layout");
}

#[test]
fn nothing_but_the_root_imports_a_reconciler() {
    let files = [
        ("lib.rs", "mod shared; mod reconcilers; use reconcilers::a::run;"),
        ("shared.rs", "use crate::reconcilers::a::run;"),
        ("reconcilers/mod.rs", "pub mod a; pub mod b;"),
        ("reconcilers/a.rs", "pub fn run() {}"),
        ("reconcilers/b.rs", "use super::a::run;"),
    ];
    assert_eq!(
        check("controller", "", &files),
        "controller::reconcilers::b imports controller::reconcilers::a, but no reconciler imports another\n\
         controller::shared imports controller::reconcilers::a, but the shared part imports no reconciler"
    );
}

#[test]
fn arguments_import_no_command() {
    let files =
        [("main.rs", "mod args; mod drain;"), ("args.rs", "use crate::drain::D;"), ("drain.rs", "struct D;")];
    assert_eq!(check("cli", "", &files), "cli::args imports cli::drain, but arguments import no command");
}

#[test]
fn a_type_name_is_defined_once() {
    let files = [("lib.rs", "mod a; struct Host;"), ("a.rs", "enum Host {}")];
    assert_eq!(check("plan", "", &files), "the type Host is defined more than once: in plan, plan::a");
}

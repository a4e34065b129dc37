//! The notices of other people's code in the deb, the rpm and the image.

use std::fs;
use std::path::Path;

use super::{in_repository, packages};
use crate::support::assert_has;

#[test]
fn every_package_names_the_crates_in_the_binary() {
    let [deb, rpm] = [0, 1].map(|format| packages()[0][format].display());
    let doc = "./usr/share/doc/slurm-node-agent/THIRD-PARTY-NOTICES";
    let notices =
        in_repository(&format!("dpkg-deb --fsys-tarfile '{deb}' | tar -xO {doc}.gz | zcat")).unwrap();
    let in_rpm = format!("rpm2archive - <'{rpm}' | tar -xzO {}", doc.replace("/doc/", "/licenses/"));
    let in_image = format!(
        r#"packaging/image/build.sh "$SNA_BIN" "$(dpkg --print-architecture)" 1 "$SCRATCH/image.tar" >&2
        tar -xOf "$SCRATCH/image.tar" layer.tar | tar -xO {doc}; rm "$SCRATCH/image.tar""#
    );
    for script in [in_rpm, in_image] {
        assert!(in_repository(&script).unwrap() == notices, "other notices from: {script}");
    }

    // The messages of a crate's panics name its folder, which shows it in the binary without asking cargo.
    let seen = in_repository(
        r#"LC_ALL=C grep -aoP '/registry/src/[\w.-]+/\K[\w.+-]+(?=/src/)' "$SNA_BIN" | sort -u | sed -E 's/-([0-9]+\.)/ \1/'"#,
    )
    .unwrap();
    assert!(seen.lines().count() > 50, "{seen}");
    let unnamed: Vec<_> = seen.lines().filter(|name| !notices.contains(&format!("\n{name}: "))).collect();
    assert_eq!(unnamed, [""; 0]);
    assert_has(&notices, &["Tokio Contributors", "LICENSE-BoringSSL", "The Rust Project Developers"]);
}

#[test]
fn only_linked_crates_count_and_each_needs_its_licence() {
    let root = tempfile::tempdir().unwrap();
    let folder = |name: &str| root.path().join(name);
    write_crate(
        &folder("slurm-node-agent"),
        r#"dependencies = { direct.path = "../direct", derive.path = "../derive" }
        dev-dependencies.tester.path = "../tester"
        build-dependencies.builder.path = "../builder"
        target.'cfg(windows)'.dependencies.windows.path = "../windows"
        workspace = {}"#,
    );
    write_crate(&folder("direct"), "dependencies.indirect.path = '../indirect'");
    write_crate(&folder("derive"), "lib.proc-macro = true");
    for name in ["indirect", "tester", "builder", "windows"] {
        write_crate(&folder(name), "");
    }
    let notices = || {
        let agent = folder("slurm-node-agent");
        in_repository(&format!(
            "cargo generate-lockfile --offline --quiet --manifest-path '{0}/Cargo.toml'; packaging/notices.sh amd64 '{0}'",
            agent.display()
        ))
    };

    fs::write(folder("direct/LICENSE-MIT"), "Copyright Ada").unwrap();
    fs::write(folder("direct/src/COPYING"), "Copyright Grace").unwrap();
    fs::write(folder("indirect/AUTHORS"), "Edsger").unwrap();
    assert_has(&notices().unwrap_err(), &["no licence file", ": indirect 1.0.0. "]);

    fs::write(folder("indirect/LICENCE.md"), "Copyright Barbara").unwrap();
    let notices = notices().unwrap();
    let listed: Vec<_> = notices.lines().filter_map(|line| line.strip_suffix(" 1.0.0 (MIT)")).collect();
    assert_eq!(listed, ["direct", "indirect"]);
    assert_has(&notices, &["Copyright Ada", "Copyright Grace", "Copyright Barbara", "Edsger"]);
}

fn write_crate(folder: &Path, settings: &str) {
    let name = folder.file_name().unwrap().display();
    let package = format!("[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2024'\nlicense = 'MIT'");
    fs::create_dir_all(folder.join("src")).unwrap();
    fs::write(folder.join("src/lib.rs"), "").unwrap();
    fs::write(folder.join("Cargo.toml"), format!("{settings}\n{package}\n")).unwrap();
}

//! Settings, tokens, bundles and the state directory.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use sna_api::Bundle;
use sna_host::state::StateStore;
use sna_join::read_token;

use crate::{assert_refused, capped, under_the_cap};

const BUNDLE: &str = include_str!("../../../api/samples/bundle-1.json");

/// Far over the cap, and sparse.
fn make_huge(path: &Path) {
    File::create(path).unwrap().set_len(8 << 30).unwrap();
}

fn make_fifo(path: &Path) {
    assert!(Command::new("mkfifo").arg(path).status().unwrap().success());
}

#[test]
fn settings() {
    let check = |path: &Path| {
        let mut command = capped(env!("CARGO_BIN_EXE_slurm-node-agent"));
        let output = command.args(["config", "check"]).arg(path).output().unwrap();
        assert!(matches!(output.status.code(), Some(0 | 1)), "{output:?}");
        output.status.success().then_some(()).ok_or(String::from_utf8_lossy(&output.stderr).into_owned())
    };
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("config.toml");
    for (text, cause) in [
        (format!("a = {}", "[".repeat(100_000)), "line 1"),
        (format!("a = {}", "{a=".repeat(50_000)), "line 1"),
        (format!("{}a = 1", "a.".repeat(50_000)), "line 1"),
        (format!("node.features = [{}]", "'a',".repeat(30_000)), "at most 64 features"),
        (format!("node.weight = '{}'", "9".repeat(200_000)), "line 1: invalid type"),
        (format!("{} = 1", "k".repeat(200_000)), "unknown setting"),
        ("\n\0\u{1}".to_owned(), "line 2"),
    ] {
        fs::write(&file, text).unwrap();
        assert_refused(check(&file), cause);
    }
    make_huge(&file);
    assert_refused(check(folder.path()), "over the limit of 256 KiB");
    fs::remove_file(&file).unwrap();
    make_fifo(&file);
    assert_refused(check(folder.path()), "is not a file");
    assert_refused(check(Path::new("/dev/zero")), "is not a file");
    check(Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../host/samples/config-1.toml"))).unwrap();
}

#[test]
fn tokens() {
    under_the_cap(|| {
        let folder = tempfile::tempdir().unwrap();
        let (file, fifo) = (folder.path().join("token"), folder.path().join("fifo"));
        for (text, cause) in [
            (format!("sna1.{}.0", "W1tb".repeat(16_000)), "cut off or altered"),
            ("\0".repeat(60_000), "not a join token"),
        ] {
            fs::write(&file, text).unwrap();
            assert_refused(read_token(&file), cause);
        }
        make_huge(&file);
        make_fifo(&fifo);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let mut pipe = File::create(&fifo).unwrap();
                while pipe.write_all(&[b' '; 4096]).is_ok() {}
            });
            for path in [&fifo, &file, Path::new("/dev/zero")] {
                assert_refused(read_token(path), "over the limit of 64 KiB");
            }
        });
    });
}

#[test]
fn bundles() {
    under_the_cap(|| {
        for (text, cause) in [
            (" ".repeat(1 << 20) + BUNDLE, "over 256 KiB"),
            ("[".repeat(200_000), "malformed"),
            (format!(r#"{{"format":1,"health":{}"#, r#"{"a":"#.repeat(40_000)), "malformed"),
            (BUNDLE.replace("401", &format!("\"{}\"", "9".repeat(200_000))), "invalid type"),
            (BUNDLE.replace("401", &"9".repeat(200_000)), "out of range"),
            (BUNDLE.replace("\"alice\"", &vec!["\"a\""; 60_000].join(",")), "more than 32 entries"),
            (BUNDLE.replace("\"ignore\"", &format!("\"{}\"", "a".repeat(10_000))), "does not know"),
        ] {
            assert_refused(Bundle::parse(&text), cause);
        }
    });
}

#[test]
fn the_state_directory() {
    under_the_cap(|| {
        let folder = tempfile::tempdir().unwrap();
        let (store, path) = (StateStore::at(folder.path().into()), |name| folder.path().join(name));
        let state = |rest: &str| format!(r#"{{"format":1,"node":"n1","pool":"p",{rest}}}"#);
        for text in [
            state(&format!(r#""later":{}1{}"#, "[".repeat(400_000), "]".repeat(400_000))),
            state(&format!(r#""later":[{}0],"joined":7"#, "0,".repeat(200_000))),
        ] {
            fs::write(path("state.json"), text).unwrap();
            assert_refused(store.state(), "state.json is damaged");
        }
        let aliases = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1));
        for text in [format!("a0: &a0 [x]\n{}", aliases.collect::<String>()), "[".repeat(1 << 19)] {
            fs::write(path("kubeconfig"), text).unwrap();
            assert_refused(store.credentials(), "the kubeconfig is not usable");
        }
        make_huge(&path("state.json"));
        make_huge(&path("kubeconfig"));
        symlink("/dev/zero", path("bundle.json")).unwrap();
        for outcome in [store.state().map(drop), store.credentials().map(drop), store.pool_config().map(drop)]
        {
            assert_refused(outcome, "over the limit of 1024 KiB");
        }
    });
}

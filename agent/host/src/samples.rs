//! What releases have left on a host, or send over its socket, opens whole.

#[path = "../../api/src/samples/kept.rs"]
pub mod kept;

use std::path::{Path, PathBuf};

use serde_json::Value;

use self::kept::{assert_kept, opens_whole};
use crate::child::SlurmdProcess;
use crate::control::{ControlReply, ControlRequest, ControlStream};
use crate::etc_hosts;
use crate::settings::Settings;
use crate::state::{StateFile, StateStore};

fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("samples").join(name)
}

#[test]
fn a_state_directory_opens_whole() {
    let state = include_str!("../samples/state-format-1-in-a-container.json");
    let bundle = include_str!("../../api/samples/bundle-1.json");
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in [
        ("state.json", state),
        ("bundle.json", bundle),
        ("kubeconfig", include_str!("../../api/samples/kubeconfig-1.json")),
        ("slurm.key", "new\r\n"),
        ("slurm.key.previous", "old\r\n"),
        ("slurm.jwt", "a.b.c"),
    ] {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let store = StateStore::at(folder.path().into());
    assert_eq!(store.state().unwrap(), Some(opens_whole::<StateFile>(state)));
    let pool_config = store.pool_config().unwrap().unwrap();
    assert_eq!(pool_config.bundle, opens_whole(bundle));
    assert_eq!((&pool_config.secrets.slurm_key[..], &*pool_config.secrets.token), (&b"new\r\n"[..], "a.b.c"));
    assert_eq!(store.previous_key().unwrap().unwrap(), b"old\r\n");
    assert_eq!(store.credentials().unwrap().token, "not-a-credential");
}

/// The health settings are written back as the HostPool spells them.
fn without_spelling(value: Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .into_iter()
            .map(|(key, value)| (key.to_lowercase().replace('_', ""), without_spelling(value)))
            .collect(),
        Value::Array(items) => items.into_iter().map(without_spelling).collect(),
        other => other,
    }
}

#[test]
fn a_settings_file_opens_whole() {
    let saved = Settings::load_file(&sample("config-1.toml")).unwrap().to_toml().unwrap();
    let values = |text| without_spelling(toml::from_str(text).unwrap());
    assert_kept("", &values(include_str!("../samples/config-1.toml")), &values(&saved));
}

#[test]
fn the_note_of_a_running_slurmd_opens_whole() {
    opens_whole::<SlurmdProcess>(include_str!("../samples/slurmd-1.json"));
}

#[test]
fn our_block_in_etc_hosts_is_found() {
    let entries = etc_hosts::own_entries(&sample("hosts-1.txt")).unwrap();
    let entries: Vec<String> = entries.iter().map(|(name, address)| format!("{address} {name}")).collect();
    assert_eq!(entries, ["2001:db8::11 slurm-accounting.slurm", "192.0.2.10 slurm-controller.slurm"]);
}

/// A package replaces the commands before the daemon restarts.
#[test]
fn the_control_sockets_messages_open_whole() {
    for line in include_str!("../samples/control-requests-1.jsonl").lines() {
        opens_whole::<ControlRequest>(line);
    }
    for line in include_str!("../samples/control-replies-1.jsonl").lines() {
        // Findings no longer wait for the budget, and older commands default the field.
        let _ = opens_whole::<ControlReply>(&line.replace(r#""budgeted":true,"#, ""));
    }
}

#[tokio::test]
async fn an_endless_message_is_not_taken_for_a_closed_socket() {
    use tokio::io::AsyncWriteExt;
    let (mut theirs, ours) = tokio::net::UnixStream::pair().unwrap();
    tokio::spawn(async move { while theirs.write_all(&[b'['; 65536]).await.is_ok() {} });
    let error = ControlStream::new(ours).receive::<ControlRequest>().await.unwrap_err();
    assert_eq!(error.to_string(), "a message is over 1024 KiB");
}

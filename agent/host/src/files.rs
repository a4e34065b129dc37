//! Bounded reads and atomic writes.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, ensure};
use xattr::FileExt;

pub fn read_from(source: impl Read, max_bytes: usize) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(max_bytes as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= max_bytes, "it is over the limit of {} KiB", max_bytes / 1024);
    Ok(bytes)
}

/// `None` if there is no such file.
pub fn read(path: impl AsRef<Path>, max_bytes: usize) -> anyhow::Result<Option<Vec<u8>>> {
    let path = path.as_ref();
    let bytes = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        file => file.map_err(Into::into).and_then(|file| read_from(file, max_bytes)),
    };
    bytes.map(Some).with_context(|| format!("cannot read {}", path.display()))
}

pub fn read_text(path: impl AsRef<Path>, max_bytes: usize) -> anyhow::Result<Option<String>> {
    Ok(read(path, max_bytes)?.map(|bytes| decode(&bytes)))
}

/// Follows a byte order mark, so UTF-16 reads too.
pub fn decode(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into_owned()
}

/// Who may use a file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FileAccess {
    pub mode: u32,
    /// `None` for the writer's own.
    pub owner: Option<u32>,
}

pub const PRIVATE: FileAccess = FileAccess { mode: 0o600, owner: None };
pub const PUBLIC: FileAccess = FileAccess { mode: 0o644, owner: None };

/// Replaces the file whole or not at all. Returns whether it had to.
pub fn write(path: impl AsRef<Path>, bytes: &[u8], access: FileAccess) -> anyhow::Result<bool> {
    let path = path.as_ref();
    let same_access = |meta: fs::Metadata| {
        meta.mode() & 0o7777 == access.mode && access.owner.is_none_or(|uid| uid == meta.uid())
    };
    if fs::metadata(path).is_ok_and(same_access)
        && read(path, bytes.len()).is_ok_and(|old| old.as_deref() == Some(bytes))
    {
        return Ok(false);
    }
    replace(path, bytes, access).with_context(|| format!("cannot write {}", path.display()))?;
    Ok(true)
}

fn replace(path: &Path, bytes: &[u8], access: FileAccess) -> io::Result<()> {
    replace_with(path, bytes, |file| {
        std::os::unix::fs::fchown(file, access.owner, None)?;
        file.set_permissions(Permissions::from_mode(access.mode))
    })
}

/// Replaces someone else's file, keeping its owner, mode, SELinux label and ACLs.
pub fn replace_content(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let Ok(old) = path.metadata() else { return replace(path, bytes, PUBLIC) };
    replace_with(path, bytes, |file| {
        std::os::unix::fs::fchown(file, Some(old.uid()), Some(old.gid()))?;
        for name in xattr::list(path).into_iter().flatten() {
            // Some attributes cannot be set, and some file systems have none.
            let _ =
                xattr::get(path, &name).and_then(|value| file.set_xattr(&name, &value.unwrap_or_default()));
        }
        file.set_permissions(old.permissions())
    })
}

fn replace_with(path: &Path, bytes: &[u8], dress: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("/"));
    let mut file = tempfile::Builder::new().prefix(".slurm-node-agent").tempfile_in(folder)?;
    file.write_all(bytes)?;
    dress(file.as_file())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(folder)?.sync_all()
}

pub fn make_private_dir(path: &Path) -> anyhow::Result<()> {
    let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(path);
    made.with_context(|| format!("cannot create {}", path.display()))
}

pub fn remove(path: impl AsRef<Path>) -> anyhow::Result<()> {
    gone(fs::remove_file(&path), path.as_ref())
}

/// For removals: what is already gone is no failure.
pub fn gone(outcome: io::Result<()>, path: &Path) -> anyhow::Result<()> {
    match outcome {
        Err(error) if error.kind() != ErrorKind::NotFound => {
            Err(error).with_context(|| format!("cannot remove {}", path.display()))
        }
        _ => Ok(()),
    }
}

/// Held until the file is dropped. `None` if another process holds it.
pub fn lock(name: &str) -> anyhow::Result<Option<File>> {
    let folder = Path::new(crate::paths::RUN_DIR);
    make_private_dir(folder)?;
    let file =
        File::create(folder.join(name)).with_context(|| format!("cannot write in {}", folder.display()))?;
    Ok(file.try_lock().is_ok().then_some(file))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_rewritten_only_when_its_bytes_or_mode_differ() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("key");
        assert!(write(&path, b"ab", PUBLIC).unwrap());
        assert!(!write(&path, b"ab", PUBLIC).unwrap());
        assert!(write(&path, b"a", PUBLIC).unwrap());
        assert!(write(&path, b"a", PRIVATE).unwrap());
        assert_eq!(fs::metadata(&path).unwrap().mode() & 0o777, 0o600);
        assert!(format!("{:#}", read(&path, 0).unwrap_err()).contains("over the limit"));
    }
}

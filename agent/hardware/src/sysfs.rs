//! Bounded reads of `/sys` and `/proc` under any root, and parsers for the kernel's small formats.

use std::collections::BTreeSet;
use std::fs::{self, FileType};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use nix::fcntl::OFlag;

/// A sysfs attribute is at most a page, which is 64 KiB on POWER and some Arm kernels.
const ATTRIBUTE_LIMIT: u64 = 64 << 10;
const ENTRY_LIMIT: usize = 1 << 16;
const LINK_LIMIT: u32 = 40;
/// Well above any kernel's `NR_CPUS`.
const CPU_LIMIT: u32 = 1 << 15;

/// A directory under a root. Links resolve as they would in a chroot, so a copy of another machine
/// never leads to this one's files.
#[derive(Clone, Debug)]
pub struct Dir<'a> {
    root: &'a Path,
    /// Relative to `root`, and free of links.
    path: PathBuf,
}

impl<'a> Dir<'a> {
    pub fn root(root: &'a Path) -> Self {
        Self { root, path: PathBuf::new() }
    }

    /// Where the directory really is, relative to the root.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn name(&self) -> &str {
        self.path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    /// The directory at `path`, which starts from the root if it is absolute.
    pub fn dir(&self, path: &str) -> Option<Dir<'a>> {
        let (path, kind) = self.resolve(path)?;
        kind.is_dir().then_some(Dir { root: self.root, path })
    }

    pub fn exists(&self, path: &str) -> bool {
        self.locate(path).is_some()
    }

    /// The last part of a link's target, which need not exist.
    pub fn link_name(&self, name: &str) -> Option<String> {
        let target = fs::read_link(self.root.join(&self.path).join(name)).ok()?;
        Some(target.file_name()?.to_str()?.to_owned())
    }

    /// The names in the directory, with `eth2` before `eth10`.
    pub fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(self.root.join(&self.path)).into_iter().flatten().take(ENTRY_LIMIT);
        let mut names: Vec<_> =
            entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok()).collect();
        names.sort_by_cached_key(|name| {
            let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
            (stem.to_owned(), name.len(), name.clone())
        });
        names
    }

    /// The directories in `path`, by name; none if it is missing.
    pub fn children(&self, path: &str) -> Vec<(String, Dir<'a>)> {
        let Some(parent) = self.dir(path) else { return Vec::new() };
        parent.names().into_iter().filter_map(|name| parent.dir(&name).map(|dir| (name, dir))).collect()
    }

    /// The directories in `path` that are named `prefix` and a number, in ascending order.
    pub fn numbered(&self, path: &str, prefix: &str) -> Vec<(u32, Dir<'a>)> {
        let Some(parent) = self.dir(path) else { return Vec::new() };
        let child = |name: String| Some((name.strip_prefix(prefix)?.parse().ok()?, parent.dir(&name)?));
        parent.names().into_iter().filter_map(child).collect()
    }

    /// An attribute, trimmed. `None` if it is missing, unreadable or empty.
    pub fn text(&self, path: &str) -> Option<String> {
        self.text_up_to(path, ATTRIBUTE_LIMIT)
    }

    /// Like [`Dir::text`], for the first `limit` bytes of a longer file.
    pub fn text_up_to(&self, path: &str, limit: u64) -> Option<String> {
        // Opening a FIFO or a device can block, or act on hardware.
        let (path, _) = self.locate(path).filter(|(_, kind)| kind.is_file())?;
        let flags = if self.is_real() { OFlag::O_NONBLOCK } else { OFlag::O_NONBLOCK | OFlag::O_NOFOLLOW };
        let file =
            fs::File::options().read(true).custom_flags(flags.bits()).open(self.root.join(path)).ok()?;
        let mut bytes = Vec::with_capacity(256);
        file.take(limit).read_to_end(&mut bytes).ok()?;
        // Some kernels end an attribute with a newline and then a NUL.
        let text = String::from_utf8_lossy(&bytes);
        let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\0');
        (!text.is_empty()).then(|| text.to_owned())
    }

    pub fn parse<T: FromStr>(&self, path: &str) -> Option<T> {
        self.text(path)?.parse().ok()
    }

    pub fn hex(&self, path: &str) -> Option<u32> {
        hex(&self.text(path)?)
    }

    /// A set of CPUs from the file `list`, or on kernels without it from the file `mask`.
    pub fn cpus(&self, list: &str, mask: &str) -> Option<BTreeSet<u32>> {
        self.text(list).and_then(|text| cpu_list(&text)).or_else(|| cpu_mask(&self.text(mask)?))
    }

    fn is_real(&self) -> bool {
        self.root == Path::new("/")
    }

    /// Under the real root, the kernel follows the links in one call. The path may then still hold some.
    fn locate(&self, path: &str) -> Option<(PathBuf, FileType)> {
        if !self.is_real() {
            return self.resolve(path);
        }
        let path = self.root.join(&self.path).join(path);
        fs::metadata(&path).ok().map(|found| (path, found.file_type()))
    }

    fn resolve(&self, path: &str) -> Option<(PathBuf, FileType)> {
        let mut at = self.path.clone();
        let kind = match self.walk(&mut at, Path::new(path), &mut 0)? {
            Some(kind) => kind,
            None => fs::metadata(self.root.join(&at)).ok()?.file_type(),
        };
        Some((at, kind))
    }

    /// Moves `at` along `path`, and returns the type of its end if that was seen on the way.
    fn walk(&self, at: &mut PathBuf, path: &Path, links: &mut u32) -> Option<Option<FileType>> {
        let mut kind = None;
        for part in path.components() {
            kind = None;
            match part {
                Component::RootDir => at.clear(),
                Component::ParentDir => _ = at.pop(),
                Component::CurDir | Component::Prefix(_) => {}
                Component::Normal(name) => {
                    at.push(name);
                    let full = self.root.join(&at);
                    kind = Some(fs::symlink_metadata(&full).ok()?.file_type());
                    if kind.is_some_and(|kind| kind.is_symlink()) {
                        *links += 1;
                        if *links > LINK_LIMIT {
                            return None;
                        }
                        at.pop();
                        kind = self.walk(at, &fs::read_link(&full).ok()?, links)?;
                    }
                }
            }
        }
        Some(kind)
    }
}

/// Parses `0x10de` or `10de`.
pub fn hex(text: &str) -> Option<u32> {
    u32::from_str_radix(text.strip_prefix("0x").unwrap_or(text), 16).ok()
}

/// Parses `0-3,8`.
pub fn cpu_list(text: &str) -> Option<BTreeSet<u32>> {
    let mut cpus = BTreeSet::new();
    let mut floor = 0;
    for range in text.split(',').filter(|range| !range.is_empty()) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last): (u32, u32) = (first.parse().ok()?, last.parse().ok()?);
        // The kernel's ranges ascend, and insisting on it bounds the work.
        if first < floor || last < first || last >= CPU_LIMIT {
            return None;
        }
        cpus.extend(first..=last);
        floor = last + 1;
    }
    Some(cpus)
}

/// Parses `00000001,0000000f`: 32 CPUs a word, the highest first.
pub fn cpu_mask(text: &str) -> Option<BTreeSet<u32>> {
    let mut cpus = BTreeSet::new();
    for (word, base) in text.rsplit(',').zip((0..CPU_LIMIT).step_by(32)) {
        let word = u32::from_str_radix(word, 16).ok()?;
        cpus.extend((0..32).filter(|bit| word >> bit & 1 == 1).map(|bit| base + bit));
    }
    Some(cpus)
}

/// The value of the first `key: value` line that has this key and a value.
pub fn field<'t>(text: &'t str, key: &str) -> Option<&'t str> {
    let pairs = text.lines().filter_map(|line| line.split_once(':'));
    pairs
        .filter(|(name, _)| name.trim() == key)
        .map(|(_, value)| value.trim())
        .find(|value| !value.is_empty())
}

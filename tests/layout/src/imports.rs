//! Works out which files of one crate import which.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Context;

use crate::source::{ItemPath, SourceFile};

/// Re-exports are followed this far, since globs can lead in a circle.
const MAX_HOPS: usize = 6;

/// A crate's files, by their module paths.
#[derive(Default)]
pub struct Modules(pub BTreeMap<ItemPath, SourceFile>);

enum Target {
    Module(ItemPath),
    /// Something that this module defines.
    Item(ItemPath),
}

impl Modules {
    pub fn read(src: &Path) -> anyhow::Result<Self> {
        let (mut modules, mut unread) = (Self::default(), vec![ItemPath::new()]);
        while let Some(module) = unread.pop() {
            let base = src.join(module.join("/"));
            let names =
                [base.with_extension("rs"), base.join("mod.rs"), base.join("lib.rs"), base.join("main.rs")];
            let path = names.iter().find(|path| path.exists());
            let path = path.with_context(|| format!("{} has no source file", base.display()))?;
            let file = SourceFile::parse(&std::fs::read_to_string(path)?)
                .with_context(|| format!("cannot parse {}", path.display()))?;
            unread.extend(
                file.children.iter().map(|child| [&module[..], std::slice::from_ref(child)].concat()),
            );
            modules.0.insert(module, file);
        }
        Ok(modules)
    }

    /// For each module, the other modules that define what it uses.
    pub fn imports(&self) -> BTreeMap<&ItemPath, BTreeSet<ItemPath>> {
        let of = |module: &ItemPath, file: &SourceFile| {
            let paths: BTreeSet<_> = file.mentions.iter().collect();
            let targets =
                paths.into_iter().filter_map(|path| match self.resolve(module, path, MAX_HOPS)? {
                    Target::Item(owner) => Some(owner),
                    Target::Module(_) => None,
                });
            targets.filter(|owner| owner != module).collect()
        };
        self.0.iter().map(|(module, file)| (module, of(module, file))).collect()
    }

    /// `None` for what is not this crate's.
    fn resolve(&self, from: &ItemPath, path: &[String], hops: usize) -> Option<Target> {
        let mut module = from.clone();
        for (index, name) in path.iter().enumerate() {
            match name.as_str() {
                "crate" => module.clear(),
                "super" => drop(module.pop()),
                "self" => {}
                _ => match self.look_up(&module, name, index + 1 == path.len(), hops.checked_sub(1)?)? {
                    Target::Module(inner) => module = inner,
                    item => return Some(item),
                },
            }
        }
        Some(Target::Module(module))
    }

    fn look_up(&self, module: &ItemPath, name: &String, is_last: bool, hops: usize) -> Option<Target> {
        let file = self.0.get(module)?;
        if file.types.contains(name) || (is_last && file.values.contains(name)) {
            return Some(Target::Item(module.clone()));
        }
        if file.children.contains(name) {
            return Some(Target::Module([&module[..], std::slice::from_ref(name)].concat()));
        }
        if let Some((_, path)) = file.bindings.iter().find(|(bound, _)| bound == name) {
            return self.resolve(module, path, hops);
        }
        let mut globs = file.bindings.iter().filter(|(bound, _)| bound == "*");
        globs.find_map(|(_, path)| {
            self.resolve(module, &[&path[..], std::slice::from_ref(name)].concat(), hops)
        })
    }
}

//! Reads what one source file defines and names, leaving out its tests.

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Item, UseTree, Visibility};

/// The segments of a path such as `crate::files::read`.
pub type ItemPath = Vec<String>;

#[derive(Default)]
pub struct SourceFile {
    pub types: Vec<String>,
    /// Functions, constants and statics.
    pub values: Vec<String>,
    /// The modules that it declares.
    pub children: Vec<String>,
    /// Each name that a `use` brings in, with its path. A glob is named `*`.
    pub bindings: Vec<(String, ItemPath)>,
    /// The paths that its code depends on. A re-export alone adds none.
    pub mentions: Vec<ItemPath>,
}

impl SourceFile {
    pub fn parse(text: &str) -> syn::Result<Self> {
        let mut file = Self::default();
        for item in syn::parse_file(text)?.items {
            let tokens = item.to_token_stream();
            if tokens.to_string().starts_with("# [cfg (test)]") {
                continue;
            }
            match &item {
                Item::Use(import) => {
                    let first = file.bindings.len();
                    file.bind(&import.tree, Vec::new());
                    if matches!(import.vis, Visibility::Inherited) {
                        file.mentions.extend(file.bindings.iter().skip(first).map(|(_, path)| path.clone()));
                    }
                    continue;
                }
                Item::Mod(module) if module.content.is_none() => file.children.push(module.ident.to_string()),
                Item::Struct(item) => file.types.push(item.ident.to_string()),
                Item::Enum(item) => file.types.push(item.ident.to_string()),
                Item::Trait(item) => file.types.push(item.ident.to_string()),
                Item::Type(item) => file.types.push(item.ident.to_string()),
                Item::Fn(item) => file.values.push(item.sig.ident.to_string()),
                Item::Const(item) => file.values.push(item.ident.to_string()),
                Item::Static(item) => file.values.push(item.ident.to_string()),
                _ => {}
            }
            file.scan(tokens);
        }
        Ok(file)
    }

    fn bind(&mut self, tree: &UseTree, mut path: ItemPath) {
        let (name, last) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.bind(&step.tree, path);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.bind(tree, path.clone()));
            }
            UseTree::Glob(_) => return self.bindings.push(("*".to_owned(), path)),
            UseTree::Name(leaf) => (None, &leaf.ident),
            UseTree::Rename(leaf) => (Some(leaf.rename.to_string()), &leaf.ident),
        };
        if last != "self" {
            path.push(last.to_string());
        }
        self.bindings.extend(name.or_else(|| path.last().cloned()).map(|name| (name, path)));
    }

    /// Works on tokens, so that the paths inside macro calls count too.
    fn scan(&mut self, tokens: TokenStream) {
        let mut punctuation = String::new();
        for token in tokens {
            match token {
                TokenTree::Punct(mark) => {
                    punctuation.push(mark.as_char());
                    continue;
                }
                TokenTree::Ident(name) => match (punctuation.as_str(), self.mentions.last_mut()) {
                    ("::", Some(path)) => path.push(name.to_string()),
                    // A field or a method.
                    (".", _) => {}
                    _ => self.mentions.push(vec![name.to_string()]),
                },
                TokenTree::Group(group) => self.scan(group.stream()),
                TokenTree::Literal(_) => {}
            }
            punctuation.clear();
        }
    }
}

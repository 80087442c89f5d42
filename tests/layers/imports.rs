//! Finds which source file imports which. Test code and re-exports do not count.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use syn::visit::{self, Visit};
use syn::{Attribute, Item, ItemMod, ItemUse, UseTree, Visibility};

/// A path from the crate's root, such as `["ledger", "row"]`.
pub type ItemPath = Vec<String>;

/// Every file, by its module's path.
pub struct Sources(BTreeMap<ItemPath, File>);

#[derive(Default)]
struct File {
    module: ItemPath,
    text: String,
    children: Vec<String>,
    /// Each path that its code names.
    mentions: Vec<ItemPath>,
    /// What `pub use` makes available under each name.
    exports: BTreeMap<String, ItemPath>,
}

impl Sources {
    /// `read` gives the text of a module's file.
    pub fn new(read: &dyn Fn(&[String]) -> String) -> Self {
        let mut files = BTreeMap::new();
        let mut unread = vec![ItemPath::new()];
        while let Some(module) = unread.pop() {
            let file = File::parse(module.clone(), read(&module));
            unread.extend(file.children.iter().map(|child| joined(&module, child)));
            files.insert(module, file);
        }
        Self(files)
    }

    pub fn of_this_crate() -> Self {
        Self::new(&|module| {
            let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(module.join("/"));
            let candidates = [path.join("mod.rs"), path.join("lib.rs"), path.with_extension("rs")];
            candidates
                .iter()
                .find_map(|file| fs::read_to_string(file).ok())
                .unwrap()
        })
    }

    /// In the order of `lib.rs`.
    pub fn top_modules(&self) -> &[String] {
        &self.0[&ItemPath::new()].children
    }

    pub fn texts(&self) -> impl Iterator<Item = (&ItemPath, &str)> {
        self.0.iter().map(|(module, file)| (module, file.text.as_str()))
    }

    /// For each file, the other files that define what it uses.
    pub fn imports(&self) -> BTreeMap<ItemPath, BTreeSet<ItemPath>> {
        let imports_of = |file: &File| {
            let defining = file.mentions.iter().map(|path| self.defining_file(path));
            defining.filter(|other| *other != file.module).collect()
        };
        self.0
            .values()
            .map(|file| (file.module.clone(), imports_of(file)))
            .collect()
    }

    fn defining_file(&self, path: &[String]) -> ItemPath {
        let length = (0..=path.len())
            .rev()
            .find(|length| self.0.contains_key(&path[..*length]))
            .unwrap();
        let (module, rest) = path.split_at(length);
        match rest.first().and_then(|name| self.0[module].exports.get(name)) {
            Some(target) => self.defining_file(&[target, &rest[1..]].concat()),
            None => module.to_vec(),
        }
    }
}

impl File {
    fn parse(module: ItemPath, text: String) -> Self {
        let mut syntax = syn::parse_file(&text).unwrap();
        syntax
            .items
            .retain(|item| !matches!(item, Item::Mod(it) if is_for_tests(&it.attrs)));
        let children = syntax.items.iter().filter_map(|item| match item {
            Item::Mod(ItemMod {
                ident, content: None, ..
            }) => Some(ident.to_string()),
            _ => None,
        });
        let mut file = Self {
            module,
            text,
            children: children.collect(),
            ..Self::default()
        };
        file.visit_file(&syntax);
        // Code that uses a name which its own file re-exports imports it too.
        let own_names = file.mentions.iter().filter(|path| path.len() > file.module.len());
        let own_names = own_names.filter(|path| path.starts_with(&file.module));
        let used: Vec<_> = own_names
            .filter_map(|path| file.exports.get(&path[file.module.len()]).cloned())
            .collect();
        file.mentions.extend(used);
        file
    }

    /// A path that starts with any other name is taken to be in this module. If it is not, it leads nowhere else.
    fn absolute(&self, written: &[String]) -> ItemPath {
        let mut path = self.module.clone();
        for name in written {
            match name.as_str() {
                "crate" => path.clear(),
                "super" => drop(path.pop()),
                "self" => {}
                _ => path.push(name.clone()),
            }
        }
        path
    }
}

impl Visit<'_> for File {
    fn visit_item_use(&mut self, item: &ItemUse) {
        for (name, written) in flatten(&item.tree, &[]) {
            let path = self.absolute(&written);
            if matches!(item.vis, Visibility::Inherited) {
                self.mentions.push(path);
            } else if path.get(self.module.len()) != Some(&name) || path.len() > self.module.len() + 1 {
                self.exports.insert(name, path);
            }
        }
    }

    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        let written: Vec<_> = path.segments.iter().map(|segment| segment.ident.to_string()).collect();
        // A single name is a variable as often as it is a module.
        if written.len() > 1 || !self.children.contains(&written[0]) {
            self.mentions.push(self.absolute(&written));
        }
        visit::visit_path(self, path);
    }
}

/// Each name that a `use` brings in, with its path as it is written.
fn flatten(tree: &UseTree, above: &[String]) -> Vec<(String, ItemPath)> {
    match tree {
        UseTree::Path(it) => flatten(&it.tree, &joined(above, &it.ident)),
        UseTree::Group(it) => it.items.iter().flat_map(|tree| flatten(tree, above)).collect(),
        UseTree::Name(it) => vec![(it.ident.to_string(), joined(above, &it.ident))],
        UseTree::Rename(it) => vec![(it.rename.to_string(), joined(above, &it.ident))],
        UseTree::Glob(_) => vec![("*".to_owned(), above.to_vec())],
    }
}

fn joined(path: &[String], name: &impl ToString) -> ItemPath {
    [path, &[name.to_string()]].concat()
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    let mut conditions = attributes.iter().filter(|it| it.path().is_ident("cfg"));
    conditions.any(|it| it.parse_args::<syn::Ident>().is_ok_and(|name| name == "test"))
}

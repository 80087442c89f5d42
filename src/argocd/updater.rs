//! Which image fields Argo CD Image Updater is configured to write.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::selector::Selector;
use super::{Image, glob};

const ANNOTATION_PREFIX: &str = "argocd-image-updater.argoproj.io/";

/// The part of a source that holds a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Tool {
    Kustomize,
    Helm,
    Plugin,
    /// The source's own `targetRevision`.
    Source,
}

impl fmt::Display for Tool {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// The names of the parameters to which the updater writes an image's name, its tag, or both as one `spec`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Target {
    name: Option<String>,
    tag: Option<String>,
    spec: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Targets {
    helm: Target,
    kustomize: Target,
    plugin: Target,
}

/// One image that an updater tracks.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Declaration {
    image_name: String,
    manifest_targets: Targets,
}

impl Declaration {
    /// Names the image, so that its name and its tag can be released together.
    pub fn image(&self) -> &str {
        Image::parse(&self.image_name).repository
    }

    /// Whether the updater writes this image to `key`: a Kustomize image, a Helm parameter or a plugin's variable.
    pub fn declares(&self, tool: Tool, key: &str) -> bool {
        let Targets {
            helm,
            kustomize,
            plugin,
        } = &self.manifest_targets;
        match tool {
            Tool::Kustomize => {
                non_blank(kustomize.name.as_deref()) == Some(key)
                    || Image::parse(key).path() == Image::parse(&self.image_name).path()
            }
            Tool::Helm => match non_blank(helm.spec.as_deref()) {
                Some(spec) => key == spec,
                None => {
                    key == non_blank(helm.name.as_deref()).unwrap_or("image.name")
                        || key == non_blank(helm.tag.as_deref()).unwrap_or("image.tag")
                }
            },
            Tool::Plugin => [&plugin.name, &plugin.tag, &plugin.spec]
                .into_iter()
                .any(|name| non_blank(name.as_deref()) == Some(key)),
            Tool::Source => false,
        }
    }

    /// What an Application's annotations declare, as Image Updater 0.x reads them, and 1.x with `useAnnotations`.
    pub fn of_annotations(annotations: &Value) -> Vec<Self> {
        let setting = |name: &str| {
            annotations
                .get(format!("{ANNOTATION_PREFIX}{name}"))
                .and_then(Value::as_str)
        };
        if setting("write-back-method").is_some_and(writes_to_git) {
            return Vec::new();
        }
        let listed = setting("image-list")
            .unwrap_or_default()
            .split(',')
            .map(str::trim)
            .filter(|image| !image.is_empty());
        let declaration = |image: &str| {
            let alias = Image::parse(image).name.unwrap_or_default().replace('/', "_");
            let target = |tool: &str| {
                let part = |part: &str| setting(&format!("{alias}.{tool}.image-{part}")).map(str::to_owned);
                Target {
                    name: part("name"),
                    tag: part("tag"),
                    spec: part("spec"),
                }
            };
            let targets = Targets {
                helm: target("helm"),
                kustomize: target("kustomize"),
                plugin: Target::default(),
            };
            Self {
                image_name: image.to_owned(),
                manifest_targets: targets,
            }
        };
        listed.map(declaration).collect()
    }
}

fn non_blank(name: Option<&str>) -> Option<&str> {
    name.map(str::trim).filter(|name| !name.is_empty())
}

/// An updater that writes to git leaves the Application alone, and a kept override would hide its commits.
fn writes_to_git(method: &str) -> bool {
    method.trim().starts_with("git")
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct WriteBack {
    method: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ApplicationRef {
    name_pattern: String,
    label_selectors: Selector,
    write_back_config: WriteBack,
    images: Vec<Declaration>,
}

/// An ImageUpdater's `spec`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ImageUpdater {
    /// Before 1.1.3 this chose the Applications' namespace. Since then it is the resource's own.
    pub namespace: Option<String>,
    write_back_config: WriteBack,
    application_refs: Vec<ApplicationRef>,
}

impl ImageUpdater {
    /// The images of every reference that selects the app. The updater itself follows only the most specific one, but
    /// a declaration has no effect until the updater really writes that image, so the others do no harm.
    pub fn declarations(&self, app_name: &str, labels: &Value) -> impl Iterator<Item = &Declaration> {
        let applies = move |reference: &&ApplicationRef| {
            let own_method = reference.write_back_config.method.as_deref();
            let method = own_method.or(self.write_back_config.method.as_deref());
            matches_name(&reference.name_pattern, app_name)
                && reference.label_selectors.matches(labels)
                && !method.is_some_and(writes_to_git)
        };
        self.application_refs
            .iter()
            .filter(applies)
            .flat_map(|reference| &reference.images)
    }
}

/// The updater uses Go's `filepath.Match`, which negates a class with `^`. An unreadable pattern matches, since a
/// declaration too many does no harm.
fn matches_name(pattern: &str, name: &str) -> bool {
    glob::matches(&pattern.replace("[^", "[!"), name).unwrap_or(true)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn annotations_declare_defaults_or_named_parameters() {
        let mut annotations = json!({
            format!("{ANNOTATION_PREFIX}image-list"): "shop/web:~1, my/db=quay.io/db",
            format!("{ANNOTATION_PREFIX}my_db.helm.image-spec"): "db.image",
            format!("{ANNOTATION_PREFIX}my_db.kustomize.image-name"): "postgres",
        });
        let [web, db] = &Declaration::of_annotations(&annotations)[..] else {
            panic!("two images are listed")
        };
        assert!(web.declares(Tool::Helm, "image.tag") && web.declares(Tool::Kustomize, "ghcr.io/shop/web"));
        assert!(db.declares(Tool::Helm, "db.image") && db.declares(Tool::Kustomize, "postgres"));
        assert!(!db.declares(Tool::Helm, "image.tag") && !web.declares(Tool::Helm, "replicas"));
        annotations[format!("{ANNOTATION_PREFIX}write-back-method")] = json!("git:secret:argocd/creds");
        assert!(Declaration::of_annotations(&annotations).is_empty());
    }

    #[test]
    fn a_resource_declares_for_the_apps_that_it_selects() {
        let updater: ImageUpdater = serde_json::from_value(json!({"applicationRefs": [{
            "namePattern": "shop-[0-9]*",
            "labelSelectors": {"matchExpressions": [{"key": "env", "operator": "NotIn", "values": ["prod"]}]},
            "images": [{"alias": "web", "imageName": "web", "manifestTargets": {"plugin": {"tag": "TAG"}}}],
        }]}))
        .unwrap();
        let declares = |name, env| {
            updater
                .declarations(name, &json!({"env": env}))
                .any(|image| image.declares(Tool::Plugin, "TAG"))
        };
        assert!(declares("shop-1", "dev"));
        assert!(!declares("shop-1", "prod") && !declares("cart-1", "dev"));
    }
}

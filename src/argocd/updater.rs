//! Which image fields Argo CD Image Updater is configured to write.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::selector::Selector;

const PREFIX: &str = "argocd-image-updater.argoproj.io/";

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

/// An image reference as Kustomize takes it: `[name=][host[:port]/]path[:tag][@digest]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Image<'a> {
    pub name: Option<&'a str>,
    /// Without tag and digest.
    pub repository: &'a str,
}

impl<'a> Image<'a> {
    pub fn parse(text: &'a str) -> Self {
        // A version constraint such as `app:>=1.2` has an equals sign too, but only after a colon that is no port's.
        let named = text
            .split_once('=')
            .filter(|(name, _)| !name.ends_with([':', '<', '>', '!']));
        let (name, reference) = named.map_or((None, text), |(name, reference)| (Some(name.trim()), reference));
        let reference = reference.split_once('@').map_or(reference, |(rest, _)| rest).trim();
        let tagged = reference.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
        Self {
            name,
            repository: tagged.map_or(reference, |(repository, _)| repository),
        }
    }

    /// The image in the manifests that this one replaces.
    pub fn key(&self) -> &'a str {
        self.name.unwrap_or(self.repository)
    }

    /// The repository without its registry, which is how Image Updater tells images apart.
    pub fn path(&self) -> &'a str {
        let hosted = self
            .repository
            .split_once('/')
            .filter(|(host, _)| host.contains(['.', ':']) || *host == "localhost");
        let path = hosted.map_or(self.repository, |(_, path)| path);
        path.strip_prefix("library/").unwrap_or(path)
    }
}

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

    pub fn declares(&self, tool: Tool, key: &str) -> bool {
        let Targets {
            helm,
            kustomize,
            plugin,
        } = &self.manifest_targets;
        let given = |name: &'_ Option<String>| {
            name.as_deref()
                .map(str::trim)
                .filter(|name| !name.is_empty())
                .map(str::to_owned)
        };
        let is = |name, default: Option<&str>| given(name).as_deref().or(default) == Some(key);
        match tool {
            Tool::Kustomize => {
                is(&kustomize.name, None) || Image::parse(key).path() == Image::parse(&self.image_name).path()
            }
            Tool::Helm if given(&helm.spec).is_some() => is(&helm.spec, None),
            Tool::Helm => is(&helm.name, Some("image.name")) || is(&helm.tag, Some("image.tag")),
            Tool::Plugin => [&plugin.name, &plugin.tag, &plugin.spec]
                .into_iter()
                .any(|name| is(name, None)),
            Tool::Source => false,
        }
    }

    /// What an Application's annotations declare, as Image Updater 0.x reads them, and 1.x with `useAnnotations`.
    pub fn of_annotations(annotations: &Value) -> Vec<Self> {
        let setting = |name: &str| annotations.get(format!("{PREFIX}{name}")).and_then(Value::as_str);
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

/// Such an updater leaves the Application alone, and a kept override would hide its commits.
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
    /// The updater follows only its most specific reference. Taking every match is safe, since a declaration matters
    /// only for what the updater really writes.
    pub fn declarations(&self, app_name: &str, labels: &Value) -> impl Iterator<Item = &Declaration> {
        let applies = move |it: &&ApplicationRef| {
            let method = it
                .write_back_config
                .method
                .as_ref()
                .or(self.write_back_config.method.as_ref());
            matches_name(&it.name_pattern, app_name)
                && it.label_selectors.matches(labels)
                && !method.is_some_and(|method| writes_to_git(method))
        };
        self.application_refs.iter().filter(applies).flat_map(|it| &it.images)
    }
}

/// The updater uses Go's `filepath.Match`, which negates a class with `^`.
fn matches_name(pattern: &str, name: &str) -> bool {
    super::glob::matches(&pattern.replace("[^", "[!"), name).unwrap_or(true)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn references_split_into_key_and_path() {
        for (text, key, path) in [
            ("nginx", "nginx", "nginx"),
            ("docker.io/library/nginx:1.27", "docker.io/library/nginx", "nginx"),
            ("host:5000/shop/web", "host:5000/shop/web", "shop/web"),
            ("host:5000/web:main@sha256:ab", "host:5000/web", "web"),
            ("host:5000/old=host:5000/new@sha256:ab", "host:5000/old", "new"),
            ("shop/web:>=1.2", "shop/web", "shop/web"),
        ] {
            assert_eq!(
                (Image::parse(text).key(), Image::parse(text).path()),
                (key, path),
                "{text}"
            );
        }
    }

    #[test]
    fn annotations_declare_defaults_or_named_parameters() {
        let mut annotations = json!({
            format!("{PREFIX}image-list"): "shop/web:~1, my/db=quay.io/db",
            format!("{PREFIX}my_db.helm.image-spec"): "db.image",
            format!("{PREFIX}my_db.kustomize.image-name"): "postgres",
        });
        let [web, db] = &Declaration::of_annotations(&annotations)[..] else {
            panic!("two images are listed")
        };
        assert!(web.declares(Tool::Helm, "image.tag") && web.declares(Tool::Kustomize, "ghcr.io/shop/web"));
        assert!(db.declares(Tool::Helm, "db.image") && db.declares(Tool::Kustomize, "postgres"));
        assert!(!db.declares(Tool::Helm, "image.tag") && !web.declares(Tool::Helm, "replicas"));
        annotations[format!("{PREFIX}write-back-method")] = json!("git:secret:argocd/creds");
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
                .any(|it| it.declares(Tool::Plugin, "TAG"))
        };
        assert!(declares("shop-1", "dev"));
        assert!(!declares("shop-1", "prod") && !declares("cart-1", "dev"));
    }
}

//! Where in the Kubernetes API an object lives.

use serde_json::Value;

/// Something that names a place in the API: a path, or a manifest that stands for its own.
///
/// A manifest's resource is guessed from its kind. Give the path where the plural is irregular.
pub trait ApiPath {
    fn api_path(&self) -> String;
}

impl ApiPath for str {
    fn api_path(&self) -> String {
        self.to_owned()
    }
}

impl ApiPath for String {
    fn api_path(&self) -> String {
        self.clone()
    }
}

impl ApiPath for Value {
    fn api_path(&self) -> String {
        format!("{}/{}", collection_of(self), required(self, "/metadata/name"))
    }
}

pub(super) fn collection_of(object: &Value) -> String {
    let version = required(object, "/apiVersion");
    let root = if version.contains('/') { "apis" } else { "api" };
    let resource = plural(required(object, "/kind"));
    match object["metadata"]["namespace"].as_str() {
        Some(namespace) => format!("/{root}/{version}/namespaces/{namespace}/{resource}"),
        None => format!("/{root}/{version}/{resource}"),
    }
}

pub(crate) fn plural(kind: &str) -> String {
    let kind = kind.to_lowercase();
    match kind.strip_suffix('y') {
        Some(stem) if !stem.ends_with(['a', 'e', 'o', 'u']) => format!("{stem}ies"),
        _ if kind.ends_with('s') => format!("{kind}es"),
        _ => format!("{kind}s"),
    }
}

/// The string at a JSON pointer.
#[track_caller]
pub(crate) fn required<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object
        .pointer(pointer)
        .and_then(Value::as_str)
        .unwrap_or_else(|| panic!("no string at {pointer} in {object}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::objects;

    #[test]
    fn manifests_know_their_paths() {
        assert_eq!(objects::namespace("shop").api_path(), "/api/v1/namespaces/shop");
        let web = objects::deployment("shop", "web", "web:1");
        assert_eq!(web.api_path(), "/apis/apps/v1/namespaces/shop/deployments/web");
        assert_eq!(
            ["Ingress", "NetworkPolicy", "Gateway"].map(plural),
            ["ingresses", "networkpolicies", "gateways"]
        );
    }
}

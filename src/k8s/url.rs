//! Where the API server serves an object.

use std::borrow::Cow;
use std::fmt::Write;

use serde::Deserialize;

/// A group, version and resource, such as `apps`, `v1` and `deployments`.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Resource<'a> {
    #[serde(borrow)]
    pub group: Cow<'a, str>,
    #[serde(borrow)]
    pub version: Cow<'a, str>,
    #[serde(borrow)]
    pub resource: Cow<'a, str>,
}

/// The API path of an object. A name may hold almost any character: RBAC's do.
pub fn object_url(resource: &Resource, namespace: &str, name: &str) -> String {
    let root: &[&str] = if resource.group.is_empty() {
        &["api"]
    } else {
        &["apis", &resource.group]
    };
    let scope: &[&str] = if namespace.is_empty() {
        &[]
    } else {
        &["namespaces", namespace]
    };
    let mut url = String::with_capacity(96);
    for segment in [root, &[&resource.version], scope, &[&resource.resource, name]].concat() {
        url.push('/');
        for byte in segment.bytes() {
            if byte.is_ascii_alphanumeric() || b"-._:".contains(&byte) {
                url.push(byte.into());
            } else {
                let _ = write!(url, "%{byte:02X}");
            }
        }
    }
    url
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_segment() {
        let roles = Resource {
            group: "rbac".into(),
            version: "v1".into(),
            resource: "roles".into(),
        };
        assert_eq!(
            object_url(&roles, "a", "b:c/d?e f"),
            "/apis/rbac/v1/namespaces/a/roles/b:c%2Fd%3Fe%20f"
        );
        let spaces = Resource {
            group: "".into(),
            version: "v1".into(),
            resource: "namespaces".into(),
        };
        assert_eq!(object_url(&spaces, "", "shop"), "/api/v1/namespaces/shop");
    }
}

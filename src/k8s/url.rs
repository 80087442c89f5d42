//! Where the API server serves an object.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

/// What is percent-encoded in a segment of the path.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':');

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

/// The API path of an object. Names are escaped, since those of Roles and their bindings may hold almost any character.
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
        url.extend(utf8_percent_encode(segment, ESCAPED));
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
        let namespaces = Resource {
            group: "".into(),
            version: "v1".into(),
            resource: "namespaces".into(),
        };
        assert_eq!(object_url(&namespaces, "", "shop"), "/api/v1/namespaces/shop");
    }
}

//! The Kubernetes API as one user sees it.

use serde_json::Value;

use super::path::{ApiPath, collection_of, required};
use super::watch::Watch;
use crate::{Http, Reply};

/// Reads return objects. Writes return a [`Reply`], because tests also look at refusals and warnings.
#[derive(Clone)]
pub struct Client {
    http: Http,
    field_manager: String,
    dry_run: bool,
}

impl Client {
    pub(super) fn new(server: &Http, token: &str, field_manager: &str) -> Self {
        let http = server.header("Authorization", &format!("Bearer {token}"));
        Self {
            http,
            field_manager: field_manager.to_owned(),
            dry_run: false,
        }
    }

    /// The same user under another field manager. With an empty name, requests carry none.
    pub fn manager(&self, name: &str) -> Self {
        Self {
            field_manager: name.to_owned(),
            ..self.clone()
        }
    }

    /// The same user, whose writes are dry runs.
    pub fn dry_run(&self) -> Self {
        Self {
            dry_run: true,
            ..self.clone()
        }
    }

    /// The authenticated connection, for requests that have no method here.
    pub fn http(&self) -> &Http {
        &self.http
    }

    #[track_caller]
    pub fn get(&self, at: &(impl ApiPath + ?Sized)) -> Value {
        self.http.get(&at.api_path()).ok()
    }

    /// Like [`Client::get`], for an object that may not exist.
    #[track_caller]
    pub fn find(&self, at: &(impl ApiPath + ?Sized)) -> Option<Value> {
        let reply = self.http.get(&at.api_path());
        if reply.status == 404 { None } else { Some(reply.ok()) }
    }

    #[track_caller]
    pub fn create(&self, object: &Value) -> Reply {
        self.write("POST", &collection_of(object), Some(("application/json", object)))
    }

    /// Replaces an object. If it carries a `resourceVersion`, that must be the current one.
    #[track_caller]
    pub fn put(&self, object: &Value) -> Reply {
        self.write("PUT", &object.api_path(), Some(("application/json", object)))
    }

    #[track_caller]
    pub fn merge(&self, at: &(impl ApiPath + ?Sized), patch: &Value) -> Reply {
        self.write("PATCH", &at.api_path(), Some(("application/merge-patch+json", patch)))
    }

    #[track_caller]
    pub fn json_patch(&self, at: &(impl ApiPath + ?Sized), operations: &Value) -> Reply {
        self.write(
            "PATCH",
            &at.api_path(),
            Some(("application/json-patch+json", operations)),
        )
    }

    /// Server-side apply, which takes over conflicting fields as Argo CD's does.
    #[track_caller]
    pub fn apply(&self, object: &Value) -> Reply {
        let path = format!("{}?force=true", object.api_path());
        self.write("PATCH", &path, Some(("application/apply-patch+yaml", object)))
    }

    #[track_caller]
    pub fn delete(&self, at: &(impl ApiPath + ?Sized)) -> Reply {
        self.write("DELETE", &at.api_path(), None)
    }

    /// Collects every change, from now on, to the collection that `object` belongs to.
    #[track_caller]
    pub fn watch(&self, object: &Value) -> Watch {
        let collection = collection_of(object);
        let list = self.get(&collection);
        let version = required(&list, "/metadata/resourceVersion");
        Watch::read(
            self.http
                .stream(&format!("{collection}?watch=true&resourceVersion={version}")),
        )
    }

    #[track_caller]
    fn write(&self, method: &str, path: &str, body: Option<(&str, &Value)>) -> Reply {
        let mut url = path.to_owned();
        let mut add_option = |name: &str, value: &str| {
            let separator = if url.contains('?') { "&" } else { "?" };
            url.extend([separator, name, "=", value]);
        };
        if body.is_some() && !self.field_manager.is_empty() {
            add_option("fieldManager", &self.field_manager);
        }
        if self.dry_run {
            add_option("dryRun", "All");
        }
        match body {
            Some((kind, json)) => self.http.send(method, &url, Some((kind, &json.to_string()))),
            None => self.http.send(method, &url, None),
        }
    }
}

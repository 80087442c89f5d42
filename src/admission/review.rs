//! The AdmissionReview wire types. A request borrows from the body, so reading it copies almost nothing.

use std::borrow::Cow;
use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

use crate::fields::{BadJson, Object, Scanner};
use crate::k8s::Resource;

const VERSION: &str = "admission.k8s.io/v1";

/// Why a body is not a review. It gives a position and never a value, because the body may hold a Secret.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadReview {
    #[error("the body is not UTF-8")]
    Encoding,
    #[error("the body is not valid JSON, at line {0} column {1}")]
    Syntax(usize, usize),
    #[error("the body is not an AdmissionReview: a field has the wrong type, at line {0} column {1}")]
    Shape(usize, usize),
    #[error("the review's apiVersion is not {VERSION}: set admissionReviewVersions to [v1]")]
    Version,
    #[error("the body is not an AdmissionReview with a request that has a uid and an operation")]
    NoRequest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Verb {
    Create,
    Update,
    Delete,
    Connect,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct UserInfo {
    pub username: String,
    pub groups: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Options {
    field_manager: Option<String>,
    propagation_policy: Option<String>,
}

#[derive(Debug)]
pub struct Request<'a> {
    pub uid: Cow<'a, str>,
    pub operation: Verb,
    pub resource: Resource<'a>,
    pub sub_resource: Cow<'a, str>,
    pub user_info: UserInfo,
    pub object: Option<Object<'a>>,
    pub old_object: Option<Object<'a>>,
    dry_run: Option<bool>,
    options: Option<Options>,
}

impl BadReview {
    fn new(bad: BadJson, body: &str) -> Self {
        let (BadJson::Syntax(byte) | BadJson::Shape(byte)) = bad;
        let lines = body
            .get(..body.floor_char_boundary(byte))
            .unwrap_or_default()
            .split('\n');
        let (line, column) = lines.fold((0, 0), |(count, _), line| (count + 1, line.len() + 1));
        if matches!(bad, BadJson::Syntax(_)) {
            Self::Syntax(line, column)
        } else {
            Self::Shape(line, column)
        }
    }
}

impl<'a> Request<'a> {
    /// Reads the request out of a whole AdmissionReview.
    pub fn parse(body: &'a [u8]) -> Result<Self, BadReview> {
        let text = str::from_utf8(body).map_err(|_| BadReview::Encoding)?;
        let mut version = None;
        let mut request = None;
        let member = |scanner: &mut Scanner<'a>, name: Cow<str>| {
            match &*name {
                "apiVersion" => version = Some(scanner.text()?),
                "request" => request = scanner.optional(Self::read)?.flatten(),
                _ => scanner.skip()?,
            }
            Ok(())
        };
        Scanner::whole(text, |scanner| scanner.members(member)).map_err(|bad| BadReview::new(bad, text))?;
        match (version, request) {
            (Some(version), _) if version != VERSION => Err(BadReview::Version),
            (Some(_), Some(request)) => Ok(request),
            _ => Err(BadReview::NoRequest),
        }
    }

    /// None if it lacks its uid or its operation.
    fn read(scanner: &mut Scanner<'a>) -> Result<Option<Self>, BadJson> {
        let mut uid = None;
        let mut operation = None;
        let mut resource = Resource::default();
        let mut sub_resource = Cow::default();
        let mut user_info = UserInfo::default();
        let mut object = None;
        let mut old_object = None;
        let mut dry_run = None;
        let mut options = None;
        scanner.members(|scanner, name| {
            match &*name {
                "uid" => uid = Some(scanner.text()?),
                "operation" => operation = Some(scanner.parse()?),
                "resource" => resource = scanner.parse()?,
                "subResource" => sub_resource = scanner.text()?,
                "userInfo" => user_info = scanner.parse()?,
                "object" => object = scanner.optional(|it| Object::read_beside(it, old_object.as_ref()))?,
                "oldObject" => old_object = scanner.optional(|it| Object::read_beside(it, object.as_ref()))?,
                "dryRun" => dry_run = scanner.parse()?,
                "options" => options = scanner.parse()?,
                _ => scanner.skip()?,
            }
            Ok(())
        })?;
        let (Some(uid), Some(operation)) = (uid, operation) else {
            return Ok(None);
        };
        Ok(Some(Self {
            uid,
            operation,
            resource,
            sub_resource,
            user_info,
            object,
            old_object,
            dry_run,
            options,
        }))
    }

    pub fn is_dry_run(&self) -> bool {
        self.dry_run == Some(true)
    }

    pub fn is_scale(&self) -> bool {
        self.sub_resource == "scale"
    }

    /// The field manager, if the client named one. Otherwise the API server derives it from the user agent.
    pub fn field_manager(&self) -> Option<&str> {
        self.options
            .as_ref()?
            .field_manager
            .as_deref()
            .filter(|name| !name.is_empty())
    }

    /// Whether this deletion leaves the objects that its object owns.
    pub(crate) fn orphans_dependents(&self) -> bool {
        let policy = self
            .options
            .as_ref()
            .and_then(|options| options.propagation_policy.as_deref());
        policy == Some("Orphan")
    }

    /// The object as it stands, or as it will if it is new.
    pub fn subject(&self) -> Option<&Object<'a>> {
        self.old_object.as_ref().or(self.object.as_ref())
    }
}

#[derive(Debug, Serialize)]
struct Status {
    code: u16,
    reason: &'static str,
    message: String,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Response<'a> {
    uid: &'a str,
    allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Status>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    audit_annotations: BTreeMap<&'static str, &'a str>,
}

impl<'a> Response<'a> {
    pub fn allow(uid: &'a str) -> Self {
        Self {
            uid,
            allowed: true,
            status: None,
            patch_type: None,
            patch: None,
            warnings: Vec::new(),
            audit_annotations: BTreeMap::new(),
        }
    }

    pub fn deny(uid: &'a str, message: String) -> Self {
        Self {
            allowed: false,
            status: Some(Status {
                code: 403,
                reason: "Forbidden",
                message,
            }),
            ..Self::allow(uid)
        }
    }

    pub fn with_warnings(self, warnings: Vec<String>) -> Self {
        Self { warnings, ..self }
    }

    pub fn with_patch(self, patch: &json_patch::Patch) -> Self {
        Self {
            patch_type: Some("JSONPatch"),
            patch: Some(STANDARD.encode(patch.to_string())),
            ..self
        }
    }

    /// Puts the review's uid in the Kubernetes audit log. The ledger's entry has it too, so the two can be joined.
    pub fn recorded(mut self) -> Self {
        self.audit_annotations.insert("review", self.uid);
        self
    }

    /// The whole AdmissionReview.
    pub fn to_body(&self) -> Vec<u8> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Answer<'r> {
            api_version: &'static str,
            kind: &'static str,
            response: &'r Response<'r>,
        }
        serde_json::to_vec(&Answer {
            api_version: VERSION,
            kind: "AdmissionReview",
            response: self,
        })
        .unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn error(body: &Value) -> BadReview {
        Request::parse(body.to_string().as_bytes()).unwrap_err()
    }

    #[test]
    fn each_kind_of_bad_body_is_told_apart() {
        let request = json!({"uid": "1", "operation": "CREATE"});
        assert_eq!(
            error(&json!({"apiVersion": "admission.k8s.io/v1beta1", "request": request})),
            BadReview::Version
        );
        assert_eq!(error(&json!({"apiVersion": VERSION})), BadReview::NoRequest);
        assert_eq!(Request::parse(b"{\"a\":").unwrap_err(), BadReview::Syntax(1, 6));
        assert_eq!(Request::parse(b"\xff").unwrap_err(), BadReview::Encoding);
    }

    #[test]
    fn an_error_never_quotes_the_body() {
        let request = json!({"uid": "1", "operation": "CREATE", "object": {"metadata": "hunter2"}});
        let error = error(&json!({"apiVersion": VERSION, "request": request}));
        assert!(matches!(error, BadReview::Shape(..)));
        assert!(!error.to_string().contains("hunter2"));
    }

    #[test]
    fn a_patch_travels_as_base64_and_a_denial_as_403() {
        let patch = serde_json::from_value(json!([{"op": "remove", "path": "/a"}])).unwrap();
        let sent =
            |response: Response| serde_json::from_slice::<Value>(&response.to_body()).unwrap()["response"].take();
        let encoded = sent(Response::allow("1").with_patch(&patch))["patch"].take();
        assert_eq!(
            STANDARD.decode(encoded.as_str().unwrap()).unwrap(),
            br#"[{"op":"remove","path":"/a"}]"#
        );
        assert_eq!(sent(Response::deny("1", "no".into()))["status"]["code"], 403);
    }
}

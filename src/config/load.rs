//! From a file's text and the flags to one checked [`Config`].

use std::time::Duration;

use serde_json::{Map, Value, json};

use super::{Config, Globs, is_dns_label};

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("it is not text: save it as UTF-8")]
    Encoding,
    #[error("it is not YAML or JSON: {0}")]
    Syntax(String),
    #[error("it must be a map of settings, such as `guard: warn`")]
    NotAMap,
    #[error("{key}: {problem}")]
    Key { key: String, problem: String },
}

/// A section that may be written as just its main value: `guard: deny` means `guard: {mode: deny}`.
const SHORTHANDS: [(&str, &str); 7] = [
    ("ledger", "url"),
    ("guard", "mode"),
    ("refresh", "mode"),
    ("rescue", "mode"),
    ("overrides", "mode"),
    ("removals", "mode"),
    ("explain", "mode"),
];

/// The text of a file as editors and shells save it: UTF-8, or UTF-16 with a byte-order mark.
pub fn decode_text(bytes: &[u8]) -> Result<String, ConfigError> {
    let wide = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()).ok()
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.to_vec()).ok(),
    }
    .ok_or(ConfigError::Encoding)
}

/// The documents of a YAML or JSON text, without the empty ones. Only `true` and `false` are booleans.
pub fn parse_yaml(text: &str) -> Result<Vec<Value>, ConfigError> {
    if let Ok(json) = serde_json::from_str(text) {
        return Ok(vec![json]);
    }
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    let documents: Vec<Value> = serde_saphyr::from_multiple_with_options(text, options)
        .map_err(|error| ConfigError::Syntax(error.to_string()))?;
    Ok(documents.into_iter().filter(|document| !document.is_null()).collect())
}

fn problem(key: &str, problem: impl Into<String>) -> ConfigError {
    ConfigError::Key {
        key: key.to_owned(),
        problem: problem.into(),
    }
}

/// A key with nothing after it, as when its lines are commented out, keeps its default.
fn drop_nulls(map: &mut Map<String, Value>) {
    map.retain(|_, value| !value.is_null());
    map.values_mut().filter_map(Value::as_object_mut).for_each(drop_nulls);
}

fn expand_shorthands(settings: &mut Map<String, Value>) {
    for (section, main) in SHORTHANDS {
        if let Some(value) = settings.get_mut(section).filter(|value| !value.is_object()) {
            *value = json!({main: value.take()});
        }
    }
}

fn overlay(settings: &mut Map<String, Value>, more: Map<String, Value>) {
    for (key, value) in more {
        match (settings.get_mut(&key), value) {
            (Some(Value::Object(section)), Value::Object(more)) => overlay(section, more),
            (_, value) => drop(settings.insert(key, value)),
        }
    }
}

/// Serde says "unknown field `x`, expected one of `a`, `b`". Name the nearest instead, if one is near.
fn explain(error: &serde_json::Error) -> String {
    let text = error.to_string();
    let Some(rest) = text.strip_prefix("unknown field ") else {
        return text;
    };
    let mut names = rest.split('`').skip(1).step_by(2);
    let unknown = names.next().unwrap_or_default().replace(['-', '_'], "").to_lowercase();
    let known: Vec<_> = names.collect();
    let distance = |name: &str| strsim::damerau_levenshtein(&unknown, &name.to_lowercase());
    match known
        .iter()
        .min_by_key(|name| distance(name))
        .filter(|name| distance(name) <= 2)
    {
        Some(nearest) => format!("there is no such key: did you mean `{nearest}`?"),
        None => format!("there is no such key: use one of {}", known.join(", ")),
    }
}

impl Config {
    /// Lays `flags`, named as the file's keys are, over the file, and that over the defaults.
    pub fn load<'k>(
        file: Option<&str>,
        flags: impl IntoIterator<Item = (&'k str, Value)>,
    ) -> Result<Self, ConfigError> {
        let mut documents = parse_yaml(file.unwrap_or_default())?;
        documents.push(flags.into_iter().collect());
        let mut settings = Map::new();
        for document in documents {
            let Value::Object(mut layer) = document else {
                return Err(ConfigError::NotAMap);
            };
            drop_nulls(&mut layer);
            expand_shorthands(&mut layer);
            overlay(&mut settings, layer);
        }
        let mut config: Self = serde_path_to_error::deserialize(Value::Object(settings))
            .map_err(|error| problem(&error.path().to_string(), explain(error.inner())))?;
        config.default_writers();
        config.check()?;
        Ok(config)
    }

    /// These fit the upstream manifests and Helm charts. None matches in a namespace that a tenant could own.
    fn default_writers(&mut self) {
        let account = |namespace: &str, name: &str| format!("system:serviceaccount:{namespace}:{name}");
        let argocd = |name: &str| account(&self.argocd_namespace, name);
        let controller = if self.is_spoke() {
            account("kube-system", "argocd-manager")
        } else {
            argocd("*argocd-application-controller")
        };
        let updaters = vec![
            argocd("*argocd-image-updater"),
            argocd("*argocd-image-updater-controller"),
            account("argocd-image-updater-system", "argocd-image-updater-controller"),
        ];
        let system = [
            "system:kube-controller-manager",
            "system:kube-scheduler",
            "system:apiserver",
            "system:node:*",
        ];
        let system = system
            .map(String::from)
            .into_iter()
            .chain([account("kube-system", "*")])
            .collect();
        for (globs, default) in [
            (&mut self.writers.argocd, vec![controller]),
            (&mut self.writers.argocd_server, vec![argocd("*argocd-server")]),
            (
                &mut self.writers.application_set,
                vec![argocd("*applicationset-controller")],
            ),
            (&mut self.writers.updaters, updaters),
            (&mut self.writers.system, system),
            (
                &mut self.writers.driftgate,
                vec![account(&self.namespace, &self.registration.name)],
            ),
        ] {
            if globs.is_empty() {
                *globs = Globs::of(default);
            }
        }
    }

    fn check(&self) -> Result<(), ConfigError> {
        let seconds = Duration::from_secs;
        let starts = |text: &str, schemes: &[&str]| schemes.iter().any(|scheme| text.starts_with(scheme));
        let name_rule = "use up to 63 lower-case letters, digits and dashes";
        let rules = [
            ("namespace", is_dns_label(&self.namespace), name_rule),
            ("argocdNamespace", is_dns_label(&self.argocd_namespace), name_rule),
            ("registration.name", is_dns_label(&self.registration.name), name_rule),
            (
                "tlsKey",
                self.tls_cert.is_some() == self.tls_key.is_some(),
                "give both tlsCert and tlsKey, or neither",
            ),
            (
                "url",
                self.url.as_ref().is_none_or(|url| starts(url, &["https://"])),
                "it must begin with https://",
            ),
            (
                "argocdUrl",
                self.argocd_url
                    .as_ref()
                    .is_none_or(|url| starts(url, &["https://", "http://"])),
                "it must begin with https:// or http://",
            ),
            (
                "cluster",
                !self.is_spoke() || !super::IN_CLUSTER.contains(&self.cluster.as_str()),
                "with argocdKubeconfig, give the name or server URL that Argo CD knows this cluster by",
            ),
            (
                "ledger.url",
                starts(&self.ledger.url, &["sqlite://", "postgres://", "postgresql://"]),
                "use sqlite://PATH or postgres://USER@HOST/DATABASE",
            ),
            (
                "ledger.wait",
                self.ledger.wait.0 <= seconds(1),
                "it delays writes to the cluster: use at most 1s",
            ),
            (
                "ledger.retention",
                self.ledger.retention.0 >= seconds(1),
                "use at least 1s; the default is 90d",
            ),
            ("ledger.maxSize", self.ledger.max_size.0 >= 1 << 20, "use at least 1Mi"),
            (
                "ledger.queue",
                (64 << 10..=1 << 30).contains(&self.ledger.queue.0),
                "use 64Ki to 1Gi",
            ),
            (
                "registration.timeout",
                (seconds(1)..=seconds(30)).contains(&self.registration.timeout.0),
                "use 1s to 30s",
            ),
            (
                "registration.apiGroups",
                !self.registration.api_groups.is_empty(),
                "list some groups, or \"*\"",
            ),
            (
                "refresh.every",
                self.refresh.every.is_none_or(|every| every.0 >= seconds(1)),
                "use at least 1s, or leave it out to turn it off",
            ),
        ];
        rules
            .into_iter()
            .find(|(_, holds, _)| !holds)
            .map_or(Ok(()), |(key, _, fix)| Err(problem(key, fix)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{CureMode, GuardMode, Period};

    fn error(file: &str) -> String {
        Config::load(Some(file), []).unwrap_err().to_string()
    }

    #[test]
    fn flags_beat_the_file_and_leave_the_rest_of_its_section() {
        let file = "guard: {mode: audit, breakGlassGroups: sre}\nledger: {wait: 5ms}";
        let config = Config::load(Some(file), [("guard", json!("deny")), ("url", Value::Null)]).unwrap();
        assert_eq!(
            (config.guard.mode, config.ledger.wait),
            (GuardMode::Deny, Period::millis(5))
        );
        assert!(config.guard.break_glass_groups.matches("sre"));
    }

    #[test]
    fn files_as_people_save_them_mean_the_same() {
        let utf16: Vec<u8> = "\u{feff}guard: deny\r\nrescue: off\r\nregister: no"
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        for bytes in [
            b"guard: deny\nrescue: off\nregister: no".as_slice(),
            b"\xef\xbb\xbf# ours\r\n---\r\nguard: DENY\r\nrescue:\r\n  mode: Off # for now\r\nregister: \"False\"\r\nscopes:\r\n",
            b"{\n\t\"guard\": {\"mode\": \"Deny\"}, \"rescue\": false, \"register\": false}",
            &utf16,
        ] {
            let config = Config::load(Some(&decode_text(bytes).unwrap()), []).unwrap();
            assert_eq!((config.guard.mode, config.rescue.mode, config.register), (GuardMode::Deny, CureMode::Off, false));
        }
    }

    #[test]
    fn an_empty_file_gives_the_defaults() {
        for file in ["", "\n", "# nothing yet\n", "---\n", "{}"] {
            assert_eq!(Config::load(Some(file), []).unwrap().guard.mode, GuardMode::Warn);
        }
    }

    #[test]
    fn a_mistake_names_its_key_and_the_fix() {
        assert_eq!(
            error("ledger: {wiat: 1ms}"),
            "ledger.wiat: there is no such key: did you mean `wait`?"
        );
        assert_eq!(
            error("http-listen: x"),
            "http-listen: there is no such key: did you mean `httpListen`?"
        );
        assert_eq!(
            error("guard: block"),
            "guard.mode: \"block\" is not one of audit, warn, deny"
        );
        assert_eq!(
            error("scopes: [{rescue: 2}]"),
            "scopes[0].rescue: \"2\" is not one of on, observe, off"
        );
        assert_eq!(
            error("tlsCert: a.crt"),
            "tlsKey: give both tlsCert and tlsKey, or neither"
        );
        assert!(error("guard: [").starts_with("it is not YAML or JSON"));
    }

    #[test]
    fn default_writers_follow_the_namespace() {
        let config = Config::load(Some("argocdNamespace: cd"), []).unwrap();
        assert!(
            config
                .writers
                .argocd
                .matches("system:serviceaccount:cd:argocd-application-controller")
        );
        assert!(
            !config
                .writers
                .argocd
                .matches("system:serviceaccount:argocd:argocd-application-controller")
        );
    }
}

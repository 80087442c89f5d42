//! From a file's text and the flags to one checked [`Config`].

use std::sync::Arc;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::check::{check, check_full_sections};
use super::cures::CureSettings;
use super::scope::FullScope;
use super::writers::fill_default_writers;
use super::{Config, ConfigError, FullConfig, FullGuard, Period, ReachSettings, parse_yaml};

/// A section that may be written as just its main value: `guard: deny` means `guard: {mode: deny}`.
pub(super) const SHORTHANDS: [(&str, &str); 9] = [
    ("ledger", "url"),
    ("guard", "mode"),
    ("refresh", "mode"),
    ("rescue", "mode"),
    ("overrides", "mode"),
    ("removals", "mode"),
    ("explain", "mode"),
    ("pause", "mode"),
    ("deletions", "mode"),
];

const SINK_KEYS_WITHOUT_URL: [&str; 7] = ["name", "format", "events", "projects", "apps", "signingKeyFile", "ca"];

/// How many edits may lie between an unknown key and the key that is suggested for it.
const MAX_TYPO_DISTANCE: usize = 2;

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

/// In a scope too, `guard: deny` means `guard: {mode: deny}`.
fn expand_scopes(settings: &mut Map<String, Value>) -> Result<(), ConfigError> {
    let scopes = settings.get_mut("scopes").and_then(Value::as_array_mut);
    for (index, scope) in scopes.into_iter().flatten().enumerate() {
        let Value::Object(scope) = scope else { continue };
        if let Some(key) = ["allow", "breakGlassGroups", "link"]
            .into_iter()
            .find(|key| scope.contains_key(*key))
        {
            let fix = format!("write it as guard: {{{key}: …}}");
            return Err(ConfigError::at_key(&format!("scopes[{index}].{key}"), fix));
        }
        match scope.get_mut("guard") {
            Some(Value::Object(section)) => drop_nulls(section),
            None | Some(Value::Null) => {}
            Some(mode) => *mode = json!({"mode": mode.take()}),
        }
    }
    Ok(())
}

/// A lone sink need not be in a list. A URL in the wrong place is refused here, since serde's own message would quote it.
fn expand_sinks(settings: &mut Map<String, Value>) -> Result<(), ConfigError> {
    let Some(sinks) = settings.get_mut("notify") else {
        return Ok(());
    };
    if !sinks.is_array() {
        *sinks = json!([sinks.take()]);
    }
    for (index, sink) in sinks.as_array_mut().into_iter().flatten().enumerate() {
        let fix = "write each sink as {urlFile: …, format: slack}, or as {url: …}";
        let sink = sink.as_object_mut().ok_or_else(|| ConfigError::at_key("notify", fix))?;
        drop_nulls(sink);
        let has_url = |key: &&str| sink.get(*key).is_some_and(|value| value.to_string().contains("://"));
        if let Some(key) = SINK_KEYS_WITHOUT_URL.into_iter().find(has_url) {
            let key = format!("notify[{index}].{key}");
            return Err(ConfigError::at_key(&key, "it has a URL: put that under `url`"));
        }
    }
    Ok(())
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
fn describe(error: &serde_json::Error) -> String {
    let text = error.to_string();
    let Some(rest) = text.strip_prefix("unknown field ") else {
        return text;
    };
    let mut names = rest.split('`').skip(1).step_by(2);
    let unknown = names.next().unwrap_or_default().replace(['-', '_'], "").to_lowercase();
    let known: Vec<_> = names.collect();
    let distance = |name: &str| strsim::damerau_levenshtein(&unknown, &name.to_lowercase());
    match known.iter().min_by_key(|name| distance(name)) {
        Some(nearest) if distance(nearest) <= MAX_TYPO_DISTANCE => {
            format!("there is no such key: did you mean `{nearest}`?")
        }
        _ => format!("there is no such key: use one of {}", known.join(", ")),
    }
}

fn read<T: DeserializeOwned>(settings: Map<String, Value>) -> Result<T, ConfigError> {
    serde_path_to_error::deserialize(Value::Object(settings))
        .map_err(|error| ConfigError::at_key(&error.path().to_string(), describe(error.inner())))
}

/// The sections that have more keys than [`Config`] has room for.
#[derive(Default, Deserialize)]
#[serde(default)]
struct FullSections {
    guard: FullGuard,
    scopes: Vec<FullScope>,
}

/// The keys that a section of [`Config`] has no room for.
#[derive(Deserialize)]
struct LaterKeys {
    ledger: LaterLedgerKeys,
}

#[derive(Deserialize)]
struct LaterLedgerKeys {
    seal: Option<Period>,
}

impl Config {
    /// Lays `flags`, named as the file's keys are, over the file, and that over the defaults.
    pub fn load<'k>(
        file: Option<&str>,
        flags: impl IntoIterator<Item = (&'k str, Value)>,
    ) -> Result<Self, ConfigError> {
        Ok(Arc::unwrap_or_clone(FullConfig::load(file, flags)?.base))
    }
}

impl FullConfig {
    /// Like [`Config::load`].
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
        expand_scopes(&mut settings)?;
        expand_sinks(&mut settings)?;
        let mut take = |sections: &[&str]| sections.iter().filter_map(|key| settings.remove_entry(*key)).collect();
        let FullSections { guard, scopes } = read(take(&["guard", "scopes"]))?;
        let cures = read(take(&CureSettings::SECTIONS))?;
        let mut reach: ReachSettings = read(take(&ReachSettings::SECTIONS))?;
        reach.name_sinks();
        let seal = settings
            .get_mut("ledger")
            .and_then(Value::as_object_mut)
            .and_then(|ledger| ledger.remove_entry("seal"));
        let LaterKeys { ledger } = read(Map::from_iter([("ledger".into(), seal.into_iter().collect())]))?;
        let mut base = read(settings)?;
        fill_default_writers(&mut base);
        let mut config = Self::new(base, guard, scopes, cures);
        config.reach = reach;
        config.seal_interval = ledger.seal.unwrap_or(config.seal_interval);
        check(&config)?;
        check_full_sections(&config)?;
        Ok(config)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{CureMode, GuardMode, decode_text};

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
        let from_windows = b"\xef\xbb\xbf# ours\r\n---\r\nguard: DENY\r\nrescue:\r\n  mode: Off # for now\r\n\
            register: \"False\"\r\nscopes:\r\n";
        for bytes in [
            b"guard: deny\nrescue: off\nregister: no".as_slice(),
            from_windows,
            b"{\n\t\"guard\": {\"mode\": \"Deny\"}, \"rescue\": false, \"register\": false}",
            &utf16,
        ] {
            let config = Config::load(Some(&decode_text(bytes).unwrap()), []).unwrap();
            assert_eq!(
                (config.guard.mode, config.rescue.mode, config.register),
                (GuardMode::Deny, CureMode::Off, false)
            );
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
            "guard.mode: \"block\" is not one of audit, warn, deny, strict"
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

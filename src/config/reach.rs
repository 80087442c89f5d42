//! The settings for reaching people where they are: notifications, and the extension for Argo CD's UI.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::values::switch;
use super::{EventKind, Globs, SinkFormat};

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub(crate) struct ReachSettings {
    pub notify: Vec<Sink>,
    pub extension: ExtensionSettings,
}

impl ReachSettings {
    pub(super) const SECTIONS: [&str; 2] = ["notify", "extension"];

    /// Such as `slack`, or `slack-2` for the second without a name of its own.
    pub(super) fn name_sinks(&mut self) {
        let mut formats = Vec::new();
        for sink in self.notify.iter_mut().filter(|sink| sink.name.is_empty()) {
            formats.push(sink.format);
            sink.name = match formats.iter().filter(|format| **format == sink.format).count() {
                1 => sink.format.to_string(),
                number => format!("{}-{number}", sink.format),
            };
        }
    }
}

/// One receiver of notifications.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Sink {
    /// For logs and metrics.
    pub name: String,
    #[serde(serialize_with = "hidden")]
    pub url: Option<String>,
    pub url_file: Option<PathBuf>,
    pub format: SinkFormat,
    #[serde(deserialize_with = "event_kinds")]
    #[cfg_attr(test, schemars(with = "Globs"))]
    pub events: Vec<EventKind>,
    pub projects: Globs,
    pub apps: Globs,
    /// The address of an entry, in which `{id}` and `{app}` are filled in.
    pub link: Option<String>,
    pub signing_key_file: Option<PathBuf>,
    pub ca: Option<PathBuf>,
}

impl Sink {
    pub fn wants(&self, kind: EventKind) -> bool {
        if self.events.is_empty() {
            // A seal every ten minutes is for an archive, and would drown a channel.
            kind != EventKind::Seal || self.format == SinkFormat::Json
        } else {
            self.events.contains(&kind)
        }
    }
}

/// The URL is a credential, and settings go to the ledger and to `doctor`.
#[expect(clippy::ref_option, reason = "serde passes the field by reference")]
fn hidden<S: Serializer>(url: &Option<String>, output: S) -> Result<S::Ok, S::Error> {
    url.as_ref().map(|_| "https://redacted").serialize(output)
}

/// A list, or words with commas between them.
fn event_kinds<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<EventKind>, D::Error> {
    let texts: Vec<_> = Globs::deserialize(input)?.patterns().collect();
    let words = texts.iter().flat_map(|text| text.split(','));
    words.map(|word| word.parse().map_err(de::Error::custom)).collect()
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct ExtensionSettings {
    /// The secret that argocd-server sends. Without it, the extension is off.
    pub token_file: Option<PathBuf>,
    pub listen: SocketAddr,
    /// Whether to answer for apps outside Argo CD's namespace, which its proxy checks by project and name alone.
    #[serde(deserialize_with = "switch")]
    pub any_namespace: bool,
}

impl Default for ExtensionSettings {
    fn default() -> Self {
        Self {
            token_file: None,
            listen: (Ipv4Addr::LOCALHOST, 8081).into(),
            any_namespace: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::config::{EventKind, FullConfig};

    #[test]
    fn a_sink_is_taken_as_people_write_it() {
        for file in [
            "notify: [{url: 'https://a/b', format: slack, events: [drift, gap]}]",
            "notify: {url: ' https://a/b ', format: Slack, events: 'Drift, gap', projects: }",
            "notify:\n- urlFile: url\n  format: SLACK\n  events: drift,gap\n  name:\n",
        ] {
            let sinks = FullConfig::load(Some(file), []).unwrap().reach.notify;
            assert_eq!(sinks[0].name, "slack");
            assert_eq!(sinks[0].events, [EventKind::Drift, EventKind::Gap]);
        }
    }

    #[test]
    fn a_mistake_is_named_and_the_url_never_is() {
        for (sinks, words) in [
            ("'https://a/hunter2'", "{url: …}"),
            ("['https://a/hunter2']", "{url: …}"),
            ("[{url: a/hunter2}]", "notify[0].url: it must begin with https://"),
            ("[{urlFile: 'https://a/hunter2'}]", "notify[0].urlFile"),
            ("[{urlFile: a, format: 'https://a/hunter2'}]", "notify[0].format"),
            ("[{urlFile: a, events: [gap, 'https://a/hunter2']}]", "notify[0].events"),
            ("[{format: slack}]", "give either url or urlFile"),
            ("[{urlFile: a, events: [drfit]}]", "drift, denied"),
            ("[{urlFile: a, fromat: slack}]", "did you mean `format`?"),
            ("[{urlFile: a, name: b}, {urlFile: c, name: b}]", "notify[1].name"),
            (
                "[{urlFile: a, format: teams, signingKeyFile: k}]",
                "only the format json",
            ),
            ("[{urlFile: a, link: 'https://b/{entry}'}]", "{id} and {app}"),
        ] {
            let error = FullConfig::load(Some(&format!("notify: {sinks}")), []).unwrap_err();
            let error = error.to_string();
            assert!(error.contains(words) && !error.contains("hunter2"), "{sinks}: {error}");
        }
    }

    #[test]
    fn the_settings_as_json_hold_no_url_and_load_again() {
        let file = "notify: [{url: 'https://a/hunter2'}, {url: 'https://hunter2.b'}]";
        let json = FullConfig::load(Some(file), []).unwrap().to_json().to_string();
        assert!(!json.contains("hunter2"));
        assert_eq!(
            FullConfig::load(Some(&json), []).unwrap().reach.notify[1].name,
            "json-2"
        );
    }
}

//! The kinds of object in a history, and the optional parts that git and others put into each.

use serde_json::{Value, json};

use super::paths;

/// Something that a manifest may have or lack.
#[derive(Debug)]
pub struct Part {
    pub name: &'static str,
    /// What it adds to a manifest, as JSON. `$` stands for a digit, so that writers can disagree about a value.
    template: &'static str,
    /// Where it lives in the object.
    pub paths: &'static [&'static str],
}

const fn part(name: &'static str, template: &'static str, paths: &'static [&'static str]) -> Part {
    Part { name, template, paths }
}

impl Part {
    pub fn with_value(&self, digit: u8) -> Value {
        let text = self.template.replace('$', &digit.to_string());
        let text = text
            .replace("POD(", r#""spec": {"template": {"spec": {"#)
            .replace(")POD", "}}}");
        let text = text
            .replace("WEB(", r#""containers": [{"name": "web", "#)
            .replace(")WEB", "}]");
        serde_json::from_str(&format!("{{{text}}}")).unwrap_or_else(|error| panic!("{text}: {error}"))
    }

    /// Only operators and people write these.
    pub fn is_foreign(&self) -> bool {
        self.name.starts_with("their")
    }

    pub fn paths(&self) -> impl Iterator<Item = String> {
        self.paths.iter().map(|path| {
            path.replace("POD", "spec template spec")
                .replace("WEB", "containers name=web")
        })
    }

    pub fn holds(&self, path: &str) -> bool {
        self.paths().any(|own| paths::is_within(path, &own))
    }
}

#[derive(Debug)]
pub struct Kind {
    pub group: &'static str,
    pub name: &'static str,
    /// What a whole manifest needs, from the least to the most. A partial manifest has only the first few.
    pub required: &'static [Part],
    optional: &'static [Part],
}

const METADATA: &[Part] = &[
    part(
        "tier",
        r#""metadata": {"labels": {"tier": "t$"}}"#,
        &["metadata labels tier"],
    ),
    part(
        "team",
        r#""metadata": {"labels": {"team": "t$"}}"#,
        &["metadata labels team"],
    ),
    part(
        "owner",
        r#""metadata": {"annotations": {"owner": "o$"}}"#,
        &["metadata annotations owner"],
    ),
    part(
        "their label",
        r#""metadata": {"labels": {"theirs": "t$"}}"#,
        &["metadata labels theirs"],
    ),
];

/// The values are also valid base64.
const KEYS: &[Part] = &[
    part("a", r#""data": {"a": "aaa$"}"#, &["data a"]),
    part("b", r#""data": {"b": "bbb$"}"#, &["data b"]),
    part("c", r#""data": {"c": "ccc$"}"#, &["data c"]),
    part("their key", r#""data": {"theirs": "ttt$"}"#, &["data theirs"]),
];

pub const SECRET: Kind = Kind {
    group: "",
    name: "Secret",
    required: &[],
    optional: KEYS,
};
pub const CONFIG_MAP: Kind = Kind {
    group: "",
    name: "ConfigMap",
    required: &[],
    optional: KEYS,
};

pub const DEPLOYMENT: Kind = Kind {
    group: "apps",
    name: "Deployment",
    required: &[
        part(
            "selector",
            r#""spec": {"selector": {"matchLabels": {"app": "web"}}, "template": {"metadata": {"labels": {"app": "web"}}}}"#,
            &["spec selector", "spec template metadata labels app"],
        ),
        part(
            "web",
            r#"POD(WEB("image": "web:1", "workingDir": "/")WEB)POD"#,
            &["POD WEB"],
        ),
    ],
    optional: &[
        part("replicas", r#""spec": {"replicas": 1$}"#, &["spec replicas"]),
        part("ready", r#""spec": {"minReadySeconds": $}"#, &["spec minReadySeconds"]),
        part(
            "surge",
            r#""spec": {"strategy": {"rollingUpdate": {"maxSurge": $}}}"#,
            &["spec strategy rollingUpdate maxSurge"],
        ),
        part(
            "unavailable",
            r#""spec": {"strategy": {"rollingUpdate": {"maxUnavailable": 0}}}"#,
            &["spec strategy rollingUpdate maxUnavailable"],
        ),
        part(
            "account",
            r#"POD("serviceAccountName": "a$")POD"#,
            &["POD serviceAccountName", "POD serviceAccount"],
        ),
        part(
            "account policy",
            r#""metadata": {"labels": {"account": "policy"}}"#,
            &["metadata labels account"],
        ),
        part(
            "nodes",
            r#"POD("nodeSelector": {"pool": "p$"})POD"#,
            &["POD nodeSelector"],
        ),
        part(
            "group",
            r#"POD("securityContext": {"fsGroup": $})POD"#,
            &["POD securityContext fsGroup"],
        ),
        part(
            "proxy",
            r#"POD("containers": [{"name": "proxy", "image": "proxy:$"}])POD"#,
            &["POD containers name=proxy"],
        ),
        part(
            "A",
            r#"POD(WEB("env": [{"name": "A", "value": "$"}])WEB)POD"#,
            &["POD WEB env name=A"],
        ),
        part(
            "B",
            r#"POD(WEB("env": [{"name": "B", "value": "$"}])WEB)POD"#,
            &["POD WEB env name=B"],
        ),
        part(
            "cpu",
            r#"POD(WEB("resources": {"limits": {"cpu": "$"}})WEB)POD"#,
            &["POD WEB resources limits cpu"],
        ),
        part(
            "probe",
            r#"POD(WEB("livenessProbe": {"httpGet": {"port": 8$}})WEB)POD"#,
            &["POD WEB livenessProbe"],
        ),
        part(
            "volume",
            r#"POD("volumes": [{"name": "v", "emptyDir": {}}], WEB("volumeMounts": [{"name": "v", "mountPath": "/v"}])WEB)POD"#,
            &["POD volumes name=v", "POD WEB volumeMounts mountPath=/v"],
        ),
        part(
            "their variable",
            r#"POD(WEB("env": [{"name": "T", "value": "$"}])WEB)POD"#,
            &["POD WEB env name=T"],
        ),
        part(
            "their agent",
            r#"POD("containers": [{"name": "agent", "image": "agent:$"}])POD"#,
            &["POD containers name=agent"],
        ),
    ],
};

pub const SERVICE: Kind = Kind {
    group: "",
    name: "Service",
    required: &[
        part(
            "selector",
            r#""spec": {"selector": {"app": "web"}}"#,
            &["spec selector"],
        ),
        part(
            "http",
            r#""spec": {"ports": [{"name": "http", "port": 80}]}"#,
            &["spec ports port=80"],
        ),
    ],
    optional: &[
        part(
            "https",
            r#""spec": {"ports": [{"name": "https", "port": 443, "targetPort": 844$}]}"#,
            &["spec ports port=443"],
        ),
        part(
            "metrics",
            r#""spec": {"ports": [{"name": "metrics", "port": 900}]}"#,
            &["spec ports port=900"],
        ),
        part(
            "affinity",
            r#""spec": {"sessionAffinity": "ClientIP"}"#,
            &["spec sessionAffinity", "spec sessionAffinityConfig"],
        ),
        part(
            "unready",
            r#""spec": {"publishNotReadyAddresses": true}"#,
            &["spec publishNotReadyAddresses"],
        ),
        part(
            "their port",
            r#""spec": {"ports": [{"name": "theirs", "port": 700}]}"#,
            &["spec ports port=700"],
        ),
    ],
};

pub const WIDGET: Kind = Kind {
    group: "example.com",
    name: "Widget",
    required: &[part("size", r#""spec": {"size": 1}"#, &["spec size"])],
    optional: &[
        part("note", r#""spec": {"note": "n$"}"#, &["spec note"]),
        part("mode", r#""spec": {"mode": "m$"}"#, &["spec mode"]),
        part("a", r#""spec": {"settings": {"a": "$"}}"#, &["spec settings a"]),
        part("b", r#""spec": {"settings": {"b": "$"}}"#, &["spec settings b"]),
        part(
            "tls",
            r#""spec": {"tls": {"issuer": "ca", "usage": "u$"}}"#,
            &["spec tls"],
        ),
        part("rate", r#""spec": {"limits": {"rate": "$"}}"#, &["spec limits rate"]),
        part("east", r#""spec": {"zones": ["east"]}"#, &["spec zones =east"]),
        part("west", r#""spec": {"zones": ["west"]}"#, &["spec zones =west"]),
        part(
            "shop",
            r#""spec": {"routes": [{"host": "shop", "to": "t$"}]}"#,
            &["spec routes host=shop"],
        ),
        part(
            "blog",
            r#""spec": {"routes": [{"host": "blog", "to": "t$"}]}"#,
            &["spec routes host=blog"],
        ),
        part(
            "left",
            r#""spec": {"lanes": [{"name": "left", "speed": "$"}]}"#,
            &["spec lanes name=left"],
        ),
        part(
            "right",
            r#""spec": {"lanes": [{"name": "right", "speed": "$"}]}"#,
            &["spec lanes name=right"],
        ),
        part(
            "their setting",
            r#""spec": {"settings": {"theirs": "$"}}"#,
            &["spec settings theirs"],
        ),
        part(
            "their burst",
            r#""spec": {"limits": {"burst": "$"}}"#,
            &["spec limits burst"],
        ),
    ],
};

impl Kind {
    pub fn optional(&self) -> Vec<&'static Part> {
        self.optional.iter().chain(METADATA).collect()
    }

    /// An object that has nothing but its name.
    pub fn bare(&self, namespace: &str, name: &str) -> Value {
        let api_version = if self.group.is_empty() {
            "v1".to_owned()
        } else {
            format!("{}/v1", self.group)
        };
        json!({"apiVersion": api_version, "kind": self.name, "metadata": {"namespace": namespace, "name": name}})
    }
}

//! Credentials in maps and lists.

use serde_json::json;

use super::{check_structures, shown};
use crate::entry::redact::HIDDEN;

pub(super) const SECRETS: &[&str] = &[
    "{kind: Secret, metadata: {name: ¤, labels: {a: ¤}, annotations: {a: §}}, data: {name: ¶}, type: ¤}",
    "extraObjects: [{kind: Secret, stringData: {path: §}}, {kind: ConfigMap, data: {url: ¤}}]",
    "{kind: SecretList, items: [{data: {url: ¶}}]}",
    "extra: {type: Opaque, data: {url: ¶}}",
    "{kind: Secret, name: ¤, data: {data: {url: ¶}}}",
    "secret: {name: ¤, data: {url: §}}",
    "binaryData: {store: ¶}",
    "metadata: {annotations: {kubectl.kubernetes.io/last-applied-configuration: §, a: ¤}}",
    "{kind: ConfigMap, metadata: {name: ¤, annotations: {driftgate.io/redact: 'true'}}, data: {a: §}}",
];

pub(super) const PATCHES: &[&str] = &[
    "{target: {kind: Secret, name: ¤}, patch: '[{op: add, path: /data/url, value: ¶}]'}",
    "{target: {name: ¤}, patch: '[{op: add, path: /data/url, value: ¶}]'}",
    "{target: {kind: ConfigMap}, patch: '[{op: add, path: /data/url, value: ¤}]'}",
    "[{op: add, path: /data/url, value: ¶}]",
    "{patch: '{kind: Secret, metadata: {name: ¤}, data: {url: ¶}}'}",
    "[{op: add, path: /stringData/name, value: §}, {op: add, path: /spec/replicas, value: ¤}]",
    "[{op: add, path: /spec/db/password, value: §}, {op: add, path: /spec/env/0/value, value: §}]",
];

pub(super) const NAMES: &[&str] = &[
    "auth: {username: ¤, password: §, existingSecret: ¤, secretKeys: {adminPasswordKey: ¤}}",
    "{auth: §, pass: §, bindPW: §, GITHUB_PAT: §, STRIPE_KEY: §, tls.key: §, client-key-data: ¶, SENTRY_DSN: §}",
    "{SLACK_WEBHOOK_URL: §, webhook: {host: ¤}, erlangCookie: §, DB_PASS_PROD: §, secret_id: §}",
    "tokens: [§, {name: ¤, key: §}]",
    "credentials: {user: §, url: §, file: ¤, inner: {a: §}}",
    "{credentialsFile: \"a\\n§\", passwordFile: ¤}",
    "{key: 0123456789§, other: {key: ¤}}",
    "env: [{name: DB_PASSWORD, value: §}, {name: MAX_TOKENS, value: ¤}, {name: TOKEN_URL, value: ¤}]",
    "headers: [{key: Authorization, value: §}, {Name: X-Api-Key, Value: §}]",
    "parameters: [{name: auth.apiKey, value: §}, {name: tokens, array: [§]}, {name: auth.tokenTTL, string: ¤}]",
    "parameters: [{name: 'env[0].value', value: §}, {name: 'env[0].name', value: DB_PASS}, {name: 'env[1].value', value: ¤}]",
    "parameters: [{name: 'extra[0].kind', value: Secret}, {name: 'extra[0].data.url', value: ¶}]",
    "parameters: [{name: 'args[0]', value: --password}, {name: 'args[1]', value: §}, {name: 'args[2]', value: ¤}]",
];

pub(super) const ARGUMENTS: &[&str] = &[
    "args: [--token, §, --client-secret=§, --host, ¤]",
    "args: [--password, 1234, ¤, --use-token, --host=¤]",
    "command: [mysqladmin, ping, -p§, ¤]",
    "{command: [/usr/bin/redis-cli], args: [-a, §, ¤]}",
    "{image: 'r.example.com/mysql:8', args: [-p§, ¤]}",
    "args: [curl, -u, 'admin:§', -H, 'X-Auth-Token: §', ¤]",
    "args: [sh, -c, 'migrate --password § --host ¤']",
    "args: [config, set, requirepass, §]",
    "args: [create, secret, generic, ¤, --from-literal=url=§]",
];

#[test]
fn a_secret_is_hidden_wherever_its_manifest_sits() {
    check_structures(SECRETS);
}

#[test]
fn patches() {
    check_structures(PATCHES);
}

#[test]
fn names_and_pairs() {
    check_structures(NAMES);
}

#[test]
fn lists_of_arguments() {
    check_structures(ARGUMENTS);
}

#[test]
fn references_to_secrets_and_their_neighbours_stay() {
    check_structures(&[
        "containers: [{name: external-secrets, image: ¤, args: [--concurrent, ¤]}, {name: token, workingDir: ¤}]",
        "env: [{name: DB_PASSWORD, valueFrom: {secretKeyRef: {name: ¤, key: ¤}}}]",
        "{envFrom: [{secretRef: {name: ¤}}], imagePullSecrets: [{name: ¤}], global: {imagePullSecrets: [¤]}}",
        "volumes: [{name: token, secret: {secretName: ¤, items: [{key: ¤, path: ¤}]}}]",
        "sources: [{serviceAccountToken: {audience: ¤, path: ¤}}, {secret: {name: ¤}}]",
        "{basicAuth: {password: {name: ¤, key: ¤}}, authorization: {type: ¤, credentials: {name: ¤, key: ¤}}}",
        "{secretStoreRef: {name: ¤}, data: [{secretKey: ¤, remoteRef: {key: ¤, property: ¤}}]}",
        "certificateRefs: [{kind: Secret, name: ¤, namespace: ¤}]",
        "rules: [{resources: [secrets, ¤], verbs: [¤]}]",
        "{tolerations: [{key: ¤, value: ¤}], topologyKey: ¤, matchLabelKeys: [¤]}",
        "external-secrets: {image: {repository: ¤, tag: ¤}, replicaCount: ¤}",
        "parameters: [{name: sealed-secrets.image.tag, value: ¤}, {name: auth.existingSecret, value: ¤}]",
    ]);
    let settings = json!({"automountServiceAccountToken": false, "secret": {"defaultMode": 420}, "password": ""});
    assert_eq!(shown("", "Pod", "spec", &settings), settings);
}

#[test]
fn a_path_says_as_much_as_the_maps_that_it_leads_through() {
    for (path, is_hidden) in [
        ("spec.env[name=DB_PASSWORD].value", true),
        ("spec.source.helm.parameters[name=auth.password]", true),
        (r#"spec.source.helm.parameters[name="env[0].value"]"#, true),
        ("data.credentials.user", true),
        ("spec.tokens[=a]", true),
        ("operation.sync.manifests", true),
        ("spec.source.helm.parameters[name=image.tag]", false),
        ("spec.containers[name=token-refresher].workingDir", false),
        ("spec.env[name=DB_PASSWORD].valueFrom.secretKeyRef.key", false),
    ] {
        assert_eq!(shown("", "Any", path, &json!("a")) == HIDDEN, is_hidden, "{path}");
    }
}

#[test]
fn a_secret_keeps_its_keys_labels_and_type() {
    let secret = |value| json!({"data": {"name": value}, "metadata": {"annotations": {"a": value}, "labels": {"b": "c"}}, "type": "Opaque"});
    assert_eq!(shown("", "Secret", "", &secret("")), secret(HIDDEN));
}

#[test]
fn admins_can_hide_more_by_kind_name_and_path() {
    let config = "redact: {kinds: Sealed*, names: '*_PIN', paths: 'spec.db.*'}";
    assert_eq!(shown(config, "SealedSecret", "spec.a", &json!(1)), HIDDEN);
    assert_eq!(
        shown(config, "Any", "data.a", &json!("kind: Sealed\nspec: b")),
        "kind: Sealed\nspec: (redacted)"
    );
    assert_eq!(shown(config, "Any", "data.CARD_PIN", &json!("1")), HIDDEN);
    assert_eq!(
        shown(config, "Any", "data.a", &json!("CARD_PIN=1")),
        "CARD_PIN=(redacted)"
    );
    assert_eq!(
        shown(config, "Any", "spec", &json!({"db": {"a": 1}, "b": 2})),
        json!({"db": {"a": HIDDEN}, "b": 2})
    );
}

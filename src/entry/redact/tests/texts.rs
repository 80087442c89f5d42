//! Credentials inside strings.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{assert_none, check_texts, filled, has_credential, shown_text};

pub(super) const SETTINGS_FILES: &[&str] = &[
    "[db]\npassword = §\nhost = ¤\n",
    "[db]\r\npassword=a §\r\nhost=¤\r\n",
    "[credentials]\nshop = §\n[server]\nhost = ¤\n",
    "[default]\naws_secret_access_key = §\nregion = ¤",
    "spring.datasource.password=a;b&c §\nserver.host=¤",
    "db.password:§\nhost:¤",
    "db.password=a\\\n§\nhost=¤",
    "password = \"§\"\nhost = \"¤\"",
    "password = \"a\\\"§\"\nhost = \"¤\"",
    "password = \"\"\"\n§\n\"\"\"\nhost = \"¤\"",
    "tokens = [\n\"a]\",\n\"§\",\n]\nhost = \"¤\"",
    "db = { password = \"§\", host = \"¤\" }",
    "password = <<EOT\n§\nEOT\nhost = \"¤\"",
    "resource \"kubernetes_secret\" \"a\" {\n data = {\n  url = \"§\"\n }\n}",
    "credentials {\n shop = \"§\"\n}\nhost = \"¤\"",
    "export DB_PASS=§\nexport HOST=¤",
    "export API_KEY='a §'",
    "ENV GITHUB_TOKEN §",
    "API Key: §\nHost: ¤",
    "//registry.example.com/:_authToken=§\nregistry=¤",
    "machine git.example.com login ¤ password §",
    "PrivateKey = §\nAddress = ¤",
    "sasl.jaas.config=org.example.Login required username=\"¤\" password=\"§\";",
    "; password = §\nhost = ¤",
    "# the password was § until May\nhost = ¤",
    "$config['db_password'] = '§';\n$host = '¤';",
    "define('DB_PASSWORD', '§');\ndefine('DB_HOST', '¤');",
    "$db = ['password' => '§', 'host' => '¤'];",
    "conn.setPassword(\"§\");\nconn.setHost(\"¤\");",
    "connect(host=\"¤\", password=\"§\")",
    "url=${DB_URL:-¤} x=${DB_PASSWORD:-§}",
    "{default_pass, <<\"§\">>},\n{port, ¤}",
];

pub(super) const DIRECTIVES: &[&str] = &[
    "<match **>\n  password §\n  host ¤\n</match>\n",
    "requirepass §\nmaxmemory ¤",
    "masterauth \"a §\"",
    "sentinel auth-pass main §",
    "[OUTPUT]\n    HTTP_Passwd §\n    Shared_Key\t§\n    Time_Key ¤",
    "rocommunity §",
    "set $api_key \"§\";",
    "create user ¤ identified by §;",
    "rootpw §\nsuffix ¤",
    "stats auth admin:§",
    "user admin insecure-password §",
    "proxy_set_header Authorization \"Basic §\";\nproxy_pass http://¤;",
    "proxy_set_header X-Api-Key §;",
    "Authorization: Bearer §\nAccept: ¤",
    "Cookie: a=b; session=§",
    "CREATE USER ¤ WITH PASSWORD '§';",
    "ALTER ROLE ¤ ENCRYPTED PASSWORD\n  'a''§';",
    "CREATE USER '¤'@'%' IDENTIFIED BY '§';",
    "create user ¤ identified by '§';",
    "create user ¤ identified with mysql_native_password by '§';",
    "CREATE LOGIN ¤ WITH PASSWORD = N'§';",
    "SET PASSWORD FOR 'a'@'%' = '§';",
    "INSERT INTO users (name, password) VALUES ('a', '§');",
    "INSERT INTO users (name, password)\nVALUES\n  ('a', '§');\nSELECT ¤;",
    "db.createUser({user: \"¤\", pwd: \"§\"})",
    "user default on >§ ~* +@all",
];

pub(super) const XML: &[&str] = &[
    "<server>\n <password>§</password>\n <id>¤</id>\n</server>",
    "<password>\n§\n</password><id>¤</id>",
    "<wsse:Password Type=\"text\">§</wsse:Password>",
    "<password><![CDATA[§]]></password>",
    "<credentials><a>b</a><c>§</c></credentials><id>¤</id>",
    "<auth><user>¤</user><pass>§</pass></auth>",
    "<Resource password=\"§\" username=\"¤\"/>",
    "<password value=\"§\"/><id>¤</id>",
    "<property name=\"db.password\" value=\"§\"/><property name=\"host\" value=\"¤\"/>",
    "<Environment value=\"§\" name=\"db.password\"/>",
    "<Environment name=\"jdbc/password\" type=\"String\" value=\"§\"/>",
    "<property name='password'>§</property>",
    "<add key=\"ApiKey\" value=\"§\" />",
    "<entry key=\"password\">§</entry><entry key=\"host\">¤</entry>",
    "<name>fs.s3a.secret.key</name>\n<value>§</value>\n<name>host</name>\n<value>¤</value>",
];

pub(super) const COMMANDS: &[&str] = &[
    "migrate --password § --host ¤",
    "migrate --password 'a §' --host ¤",
    "migrate --password=a\\ § --host ¤",
    "migrate --db-pass=\"a §\" --host ¤",
    "--password=a § --host=¤",
    "migrate \\\n  --password \\\n  § \\\n  --host ¤",
    "migrate --use-token --host ¤ -token §",
    "env PGPASSWORD=§ psql -U app -p 5432 -h ¤",
    "PGPASSWORD=§ psql -h ¤",
    "DB_PASSWORD=a §\nHOST=¤",
    "-Xmx1g -Djavax.net.ssl.keyStorePassword=§ -Dhost=¤",
    "mysqldump -h ¤ -p§ ¤",
    "sh -c \"mysql -uroot -p§\" && echo ¤",
    "mysql -p'a §' ¤",
    "tool -u admin -p § ¤",
    "redis-cli -h ¤ -a § ping",
    "redis-cli AUTH §",
    "redis-cli config set requirepass §",
    "sshpass -p § ssh ¤",
    "docker login -p § ¤",
    "echo § | docker login --password-stdin ¤",
    "echo -n § > /run/¤/password",
    "echo 'root:§' | chpasswd",
    "/opt/bin/sqlcmd -S ¤ -U sa -P §",
    "ldapsearch -D ¤ -w §",
    "htpasswd -b users admin §",
    "rabbitmqctl add_user admin §",
    "rabbitmqctl change_password admin §",
    "mc alias set s3 http://minio admin §",
    "vault login §",
    "keytool -storepass § -alias ¤",
    "openssl pkcs12 -passin pass:§",
    "curl -u admin:§ https://¤",
    "curl --user 'admin:a §' https://¤",
    "curl -u §: https://¤",
    "curl -H 'Authorization: Bearer §' https://x",
    "set -e\ncurl -H 'Authorization: Bearer §' https://¤",
    "curl -H \"X-Api-Key:§\" https://x",
    r#"curl -d "{\"password\":\"§\"}" https://¤"#,
    "curl -d 'user=¤&password=§'",
    "kubectl create secret generic db --from-literal=url=§",
    "kubectl -n ¤ create secret generic db \\\n  --from-literal url=§",
    r#"kubectl patch secret db -p '{"data":{"url":"¶"}}'"#,
    "aws configure set aws_secret_access_key §",
    "helm install a --set auth.password=§ --set image.tag=¤",
    "helm install a --set env[0].name=DB_PASSWORD --set env[0].value=§",
    "run([\"mysql\",\n  \"--password\",\n  \"§\"])",
];

pub(super) const ADDRESSES: &[&str] = &[
    "postgres://u:§@¤/x",
    "postgres://u:a/b+§=@¤/x",
    "postgres://u:12/§@¤/x",
    "postgres://u:a@§#?@¤/x",
    "postgres://u@server:§@¤/x",
    "postgres://u@server.example.com:a/§@¤/x",
    "https://§@¤:8443/a",
    "redis://:§@¤",
    "https://§@git.example.com/¤",
    "https://§:x-oauth-basic@git.example.com/¤",
    "https://x-access-token:§@git.example.com/¤",
    "amqp://u:§@a,amqp://u:§@¤",
    "mongodb://u:§@a:1,b:2/¤",
    "jdbc:mysql://db/x?password=§&user=¤",
    "jdbc:sqlserver://db;password={a;§};user=¤",
    "jdbc:oracle:thin:scott/§@¤:1521/x",
    "jdbc:oracle:thin:scott/§@//¤:1521/x",
    "exporter:§@(¤:3306)/",
    "user:§@tcp(¤:3306)/x",
    "host=¤ password=§ dbname=¤",
    "Server=¤;User Id=u;Password=a §;Timeout=¤",
    "Server=¤; Pwd=a;§",
    "Password=§;Server=db",
    "AccountName=¤;AccountKey=§;",
    "Endpoint=sb://¤/;SharedAccessKeyName=¤;SharedAccessKey=§",
    "redis:6379,password=§",
    "https://a.example.com/b?sv=¤&sig=§",
    "https://a.example.com/b?key=§&v=¤",
    "https://a.example.com/b?access_token=§",
    "https://hooks.slack.com/services/T0/B0/§",
    "https://¤.example.com/hooks/0123456789§",
    "https://discord.com/api/webhooks/1/§",
    "https://api.telegram.org/bot1:§/send",
];

/// Helm's templates are not YAML until they are rendered.
pub(super) const BROKEN_YAML: &[&str] = &[
    "{{- if .a }}\npassword: §\nhost: ¤\n{{- end }}",
    "{{- if .a }}\npassword: {{ .b | default \"§\" }}\nhost: ¤",
    "{{- if .a }}\ncredentials: |\n  a\n\n  §\nhost: ¤",
    "{{- if .a }}\ntokens:\n- a\n- §\nhost: ¤",
    "{{- if .a }}\nauth:\n  user: ¤\n  pass: §",
    "{{- if .a }}\nenv:\n- name: DB_PASSWORD\n  value: §\n- name: HOST\n  value: ¤",
    "{{- if .a }}\nenv:\n- value: ¤\n  name: HOST\n- value: §\n  name: DB_PASSWORD",
    "{{- if .a }}\nargs:\n- --password\n- \"§\"\n- ¤",
    "{{- if .a }}\ndata:\n{{- if .b }}\n# c\n  url: ¶\n{{- end }}\nkind: Secret\nmetadata:\n  name: ¤",
    "cat <<EOF | kubectl apply -f -\nkind: Secret\ndata:\n  url: ¶\nEOF\necho ¤",
    "{\"a\": 1}\n{\"kind\":\"Secret\",\"data\":{\"url\":\"¶\"},\"b\":\"¤\"}",
    "// note\n{\"password\": \"§\", \"host\": \"¤\"}",
];

pub(super) const YAML: &[&str] = &[
    "password: |\n  a\n\n  §\nhost: ¤\n",
    "password: >-\n  a\n  §\nhost: ¤\n",
    "password: a\n  §\nhost: ¤\n",
    "password: !!str \"a\\t§\"\nhost: ¤\n",
    "password: a # was §\nhost: ¤ # ¤\n",
    "host: ¤\n# password: §\n",
    "host: ¤\n# kind: Secret\n# data:\n#   url: ¶\n",
    "a: &one §\nb: &two [*one]\ntokens: *two\nhost: ¤\n",
    "a: &kind Secret\nb: {kind: *kind, data: {url: ¶}}\nhost: ¤\n",
    "a: &base {kind: Secret}\nb: {<<: *base, data: {url: ¶}}\nhost: ¤\n",
    "kind: ConfigMap\ndata: {url: ¤}\n---\nkind: Secret\ndata: {url: ¶}\n",
    "é: ü\nconfig: |\n  é: ¤\n  password: §\n  port: ¤\nhost: ¤\n",
    "script: >\n  migrate\n  --password §\n  --host ¤\n",
    "{\"é\":\"¤\",\"inner\":\"{\\\"password\\\":\\\"§\\\"}\",\"host\":\"¤\"}",
    "{\n\t\"password\": \"§\",\n\t\"host\": \"¤\"\n}",
];

#[test]
fn settings_files_and_code() {
    check_texts(SETTINGS_FILES);
}

#[test]
fn directives_headers_and_sql() {
    check_texts(DIRECTIVES);
}

#[test]
fn xml() {
    check_texts(XML);
}

#[test]
fn command_lines() {
    check_texts(COMMANDS);
}

#[test]
fn urls_and_connection_strings() {
    check_texts(ADDRESSES);
}

#[test]
fn yaml_and_json_with_their_blocks_comments_and_aliases() {
    check_texts(YAML);
}

#[test]
fn yaml_and_json_that_do_not_parse() {
    check_texts(BROKEN_YAML);
}

#[test]
fn tokens_and_hashes_are_known_by_their_form() {
    let prefixes = [
        "ghp_",
        "github_pat_",
        "glpat-",
        "xoxb-1-",
        "AKIA",
        "sk-",
        "npm_",
        "hvs.",
        "eyJa.b.",
        "$2y$10$",
    ];
    let samples = prefixes.map(|prefix| format!("¤ {prefix}0123456789§ ¤"));
    check_texts(&samples.each_ref().map(String::as_str));
}

fn pem(label: &str, body: &str) -> String {
    format!("-----BEGIN {label}-----\n{body}\n-----END {label}-----\n")
}

#[test]
fn a_private_key_goes_and_a_certificate_stays() {
    let bundle = [
        pem("CERTIFICATE", "¤"),
        pem("EC PRIVATE KEY", "§"),
        pem("CERTIFICATE", "¤"),
    ]
    .concat();
    check_texts(&[
        &bundle,
        &bundle.replace('\n', "\\n"),
        &pem("PGP PRIVATE KEY BLOCK", "a: b\n\n§"),
    ]);
}

#[test]
fn a_key_without_its_footer_ends_with_its_lines() {
    let block = pem("PRIVATE KEY", "");
    let header = block.lines().next().unwrap();
    check_texts(&[
        &format!("{header}\nabcd\n§"),
        &format!("# It begins with {header}\nhost: ¤"),
    ]);
}

#[test]
fn base64_is_read_too() {
    let wrapped = |text: &str| {
        text.as_bytes()
            .chunks(64)
            .map(|it| str::from_utf8(it).unwrap())
            .collect::<Vec<_>>()
            .join("\n")
    };
    let der = [&[0x30, 0x82, 4, 0xa3, 2, 1, 0][..], &[0xff; 90]].concat();
    for content in [
        pem("PRIVATE KEY", &"a".repeat(200)).as_bytes(),
        b"kind: Secret\ndata: {a: b}",
        &der,
    ] {
        let encoded = BASE64_STANDARD.encode(content);
        assert_eq!(shown_text(&format!("a: {encoded}\nb: c")), "a: (redacted)\nb: c");
        assert_eq!(shown_text(&wrapped(&encoded)), "(redacted)");
    }
    assert_eq!(
        shown_text(&format!("Basic {}", BASE64_STANDARD.encode("somebody:something"))),
        "Basic (redacted)"
    );
    let certificate = BASE64_STANDARD.encode(pem("CERTIFICATE", "abcd"));
    assert_eq!(shown_text(&certificate), certificate);
}

#[test]
fn what_is_shown_keeps_its_layout() {
    for (text, expected) in [
        (
            "db:\n  password: 'x'  \n  port: 1 # c\n",
            "db:\n  password: '(redacted)'  \n  port: 1 # c\n",
        ),
        (
            "tokens:\n- a\n- b\nkey: |\n  c\n",
            "tokens:\n- (redacted)\n- (redacted)\nkey: |\n  c\n",
        ),
        (
            "password: |\n  a\n  b\nport: 1\n",
            "password: |\n  (redacted)\nport: 1\n",
        ),
        (r#"{"password":"x","port":1}"#, r#"{"password":"(redacted)","port":1}"#),
        ("run --token x -v", "run --token (redacted) -v"),
        ("postgres://shop:x@db/shop", "postgres://shop:(redacted)@db/shop"),
    ] {
        assert_eq!(shown_text(text), expected);
        assert_eq!(shown_text(expected), expected);
    }
}

#[test]
fn ordinary_text_stays() {
    let samples = [
        "a: b\r\nc=d",
        "docker.io/bitnami/sealed-secrets-controller:0.27.1",
        "r.example.com/token:2",
        "r.example.com:5000/vault-token-helper:2@sha256:0123456789abcdef0123456789abcdef",
        "oci://r.example.com:5000/chart@sha256:0123",
        "http://token-service:8080/users/a@example.com",
        "ssh://git@example.com/a git@example.com:a/b.git",
        "serviceAccount:ci@shop.example.com",
        "arn:aws:secretsmanager:eu-west-1:1:secret:shop",
        "https://id.example.com/oauth/token?scope=a",
        "--token-file=/run/token --secret-name db --tls-key /etc/tls/tls.key --enable-token=true",
        "psql postgres://shop:$(DB_PASSWORD)@db --password=$(DB_PASSWORD) -p 5432",
        "mysql -uroot -p\"${MYSQL_ROOT_PASSWORD}\" shop",
        "cat /run/secrets/db/password > out && echo $DB_PASSWORD done",
        "kubectl get secret db -n shop",
        "mkdir -p out && docker run -u 1000:1000 -p 8080:80 web",
        "password: {{ .Values.password | quote }}",
        "server_tokens off;\nssl_certificate_key /etc/tls/tls.key;\nproxy_pass http://web;",
        "sum(rate(tokens_total{job=\"a\"}[5m])) by (key)",
        "max_tokens = 4096\npassword_encryption = scram-sha-256\nkey = name",
        "nginx.ingress.kubernetes.io/auth-secret: users",
        "https://example.com/hooks/deploy",
        "npm_config_cache=out sk-learn-model-server-v2",
    ];
    let changed = |sample| Some(shown_text(sample)).filter(|shown| shown != sample);
    assert_none(samples.into_iter().filter_map(changed));
}

#[test]
fn the_samples_would_show_a_leak() {
    assert!(has_credential(&shown_text(&filled("motto: §"))) && has_credential(&shown_text(&filled("motto: ¶"))));
}

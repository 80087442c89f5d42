//! The one route of Argo CD's API that `driftgate repair` asks: what git declares for an app.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::thread;

use driftgate_e2e::Port;
use serde_json::{Value, json};

pub struct PlayedArgoCdApi {
    port: Port,
    answers: Arc<Mutex<BTreeMap<String, String>>>,
}

impl PlayedArgoCdApi {
    pub fn start() -> Self {
        let api = Self {
            port: Port::reserve(),
            answers: Arc::default(),
        };
        let listener = TcpListener::bind(api.port.to_string()).unwrap();
        let answers = api.answers.clone();
        thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let head: Vec<_> = BufReader::new(&client)
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|it| !it.is_empty())
                    .collect();
                let app = head.first().and_then(|line| line.split('/').nth(4)).unwrap_or_default();
                let body = answers.lock().unwrap().get(app).cloned().unwrap_or("{}".into());
                let _ = write!(
                    client,
                    "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
                    body.len()
                );
            }
        });
        api
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.port)
    }

    /// Like Argo CD, it shows a Secret's keys under `data`, and hides their values.
    pub fn declare(&self, app: &str, group: &str, mut manifest: Value) {
        if manifest["kind"] == "Secret" {
            let fields = manifest.as_object_mut().unwrap();
            if let Some(Value::Object(keys)) = fields.remove("stringData").or_else(|| fields.remove("data")) {
                manifest["data"] = keys.keys().map(|key| (key.clone(), "++++++++")).collect();
            }
        }
        let metadata = &manifest["metadata"];
        let item = json!({
            "group": group, "kind": manifest["kind"], "namespace": metadata["namespace"], "name": metadata["name"],
            "targetState": manifest.to_string(),
        });
        self.answers
            .lock()
            .unwrap()
            .insert(app.to_owned(), json!({"items": [item]}).to_string());
    }
}

//! Headless Chromium, driven over `WebDriver`.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::{Http, Port, Process, Scratch, tools};

/// The keys that have no character, as `WebDriver` spells them.
pub mod keys {
    pub const TAB: &str = "\u{e004}";
    pub const ENTER: &str = "\u{e007}";
}

/// A browser that can reach loopback and nothing else.
pub struct Browser {
    session: Http,
    _driver: Process,
    _port: Port,
    _dir: Scratch,
}

impl Browser {
    /// A name that this browser resolves to 127.0.0.1, as a foreign site's name can be made to.
    pub const FOREIGN_NAME: &str = "foreign.test";

    /// None, after saying so, if `chromedriver` is not on `PATH`.
    #[track_caller]
    pub fn start() -> Option<Self> {
        let Some(program) = tools::on_path("chromedriver") else {
            tools::announce("SKIPPED the checks in a browser: install Chromium and chromedriver to run them");
            return None;
        };
        let (dir, port) = (Scratch::new("browser"), Port::reserve());
        let mut command = Command::new(program);
        command.arg(format!("--port={}", port.number())).env("TMPDIR", &*dir);
        let (mut driver, http) = (
            Process::spawn("chromedriver", &dir, command),
            Http::new(&format!("http://{port}")),
        );
        driver.wait_until_ready(|| http.answers("/status"));

        let usual = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
            --disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server --window-size=1280,1000";
        let mut args: Vec<_> = usual.split_whitespace().map(str::to_owned).collect();
        args.push(format!("--user-data-dir={}", dir.folder("profile").display()));
        args.push(format!(
            "--host-resolver-rules=MAP {} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            Self::FOREIGN_NAME
        ));
        // Chromium does not start as root with its sandbox.
        args.extend(rustix::process::geteuid().is_root().then(|| "--no-sandbox".into()));
        let wanted = json!({"goog:chromeOptions": {"args": args}, "goog:loggingPrefs": {"browser": "ALL"}});
        let created = http
            .post_json(
                "/session",
                &json!({"capabilities": {"alwaysMatch": wanted}}).to_string(),
            )
            .ok();
        let id = created["value"]["sessionId"].as_str().expect("a session has an id");
        Some(Self {
            session: Http::new(&format!("http://{port}/session/{id}")),
            _driver: driver,
            _port: port,
            _dir: dir,
        })
    }

    #[track_caller]
    fn command(&self, path: &str, body: &Value) -> Value {
        self.session.post_json(path, &body.to_string()).ok()["value"].take()
    }

    /// Returns once the page has loaded.
    #[track_caller]
    pub fn open(&self, url: &str) {
        self.command("/url", &json!({"url": url}));
    }

    /// The value of a JavaScript expression.
    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.command(
            "/execute/sync",
            &json!({"script": format!("return {expression}"), "args": []}),
        )
    }

    /// What a visitor sees of each element that a CSS selector finds.
    #[track_caller]
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let found = self.evaluate(&format!(
            "[...document.querySelectorAll({})].map(it => it.innerText ?? it.textContent)",
            json!(selector)
        ));
        serde_json::from_value(found).expect("a list of texts")
    }

    /// Types into whatever has the focus.
    #[track_caller]
    pub fn press(&self, keys: &str) {
        let stroke = |key: char| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key}));
        let actions: Vec<_> = keys.chars().flat_map(stroke).collect();
        self.command(
            "/actions",
            &json!({"actions": [{"type": "key", "id": "keyboard", "actions": actions}]}),
        );
    }

    /// Clicks the first element that a CSS selector finds.
    #[track_caller]
    pub fn click(&self, selector: &str) {
        let found = self.command("/element", &json!({"using": "css selector", "value": selector}));
        let id = found.as_object().and_then(|it| it.values().next()?.as_str());
        self.command(
            &format!("/element/{}/click", id.expect("an element has an id")),
            &json!({}),
        );
    }

    /// In CSS pixels.
    #[track_caller]
    pub fn set_width(&self, width: u32) {
        let params = json!({"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false});
        self.command(
            "/goog/cdp/execute",
            &json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": params}),
        );
    }

    /// Saves the whole page as `NAME.png`, if `E2E_SCREENSHOTS` names a folder.
    #[track_caller]
    pub fn take_screenshot(&self, name: &str) {
        let Some(folder) = tools::path_from_env("E2E_SCREENSHOTS") else {
            return;
        };
        let clip =
            self.evaluate("{x: 0, y: 0, scale: 1, width: innerWidth, height: document.documentElement.scrollHeight}");
        let params = json!({"captureBeyondViewport": true, "clip": clip});
        let picture = self.command(
            "/goog/cdp/execute",
            &json!({"cmd": "Page.captureScreenshot", "params": params}),
        );
        let png = BASE64_STANDARD.decode(picture["data"].as_str().unwrap_or_default());
        std::fs::write(folder.join(format!("{name}.png")), png.expect("a picture")).expect("cannot save a screenshot");
    }

    /// `light` or `dark`.
    #[track_caller]
    pub fn prefer_scheme(&self, scheme: &str) {
        let params = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.command(
            "/goog/cdp/execute",
            &json!({"cmd": "Emulation.setEmulatedMedia", "params": params}),
        );
    }

    /// What the console has had since the last call: failed loads and breaches of the content policy among it.
    #[track_caller]
    pub fn complaints(&self) -> Value {
        self.command("/se/log", &json!({"type": "browser"}))
    }
}

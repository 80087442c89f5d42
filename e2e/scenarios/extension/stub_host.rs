//! Stands in for Argo CD's UI and its proxy. It gives the script the globals and the props that those do.

use std::fs;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use driftgate_e2e::{Http, Port, Server, run};
use http::{Request, Response};
use serde_json::{Value, json};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Under a base path, as with argocd-server's `--basehref`.
const PAGE: &str = r#"<!doctype html><base href="/cd/"><link rel="icon" href="data:,"><meta charset="utf-8">
<div id="root"></div>
<script src="host.js"></script><script src="extensions.js"></script><script>start()</script>"#;

const HOST: &str = r"
const registered = {};
window.extensionsAPI = {
  registerResourceExtension: (tab) => Object.assign(registered, { tab }),
  registerStatusPanelExtension: (item, title, id, flyout) => Object.assign(registered, { item, id, flyout }),
};
const query = new URLSearchParams(location.search);
let opened = query.get('extension');
let root;
function show(name, node) {
  const application = apps.find((app) => app.metadata.name === name);
  const resource = apps.find((app) => app.metadata.name === node);
  const openFlyout = () => { opened = registered.id; show(name, node); };
  const part = (id, component, props) => React.createElement('div', { id }, React.createElement(component, props));
  const page = React.createElement(React.StrictMode, null,
    part('status', registered.item, { application, openFlyout }),
    part('tab', registered.tab, { application, resource }),
    opened === registered.id && part('flyout', registered.flyout, { application }));
  const container = document.getElementById('root');
  if (ReactDOM.createRoot) {
    root ??= ReactDOM.createRoot(container);
    ReactDOM.flushSync(() => root.render(page));
  } else {
    ReactDOM.render(page, container);
  }
}
const start = () => show(query.get('app'), query.get('node') ?? query.get('app'));
";

pub struct StubHost {
    refuses: Arc<AtomicBool>,
    _server: Server,
    port: Port,
}

impl StubHost {
    pub fn start(react: u32, backend: Http, apps: &[Value]) -> Self {
        let host = format!("{}\nconst apps = {};{HOST}", react_as_globals(react), json!(apps));
        let extension = fs::read_to_string(format!("{ROOT}/charts/driftgate/files/extension.js")).unwrap();
        let refuses = Arc::new(AtomicBool::new(false));
        let is_refusing = refuses.clone();
        let port = Port::reserve();
        let server = Server::on(&port, move |request| {
            let path = request.uri().to_string();
            match (path.strip_prefix("/cd/extensions/driftgate"), path.as_str()) {
                (Some(_), _) if is_refusing.load(Ordering::Relaxed) => answer(401, "text/plain", "Unauthorized"),
                (Some(rest), _) => pass_on(&backend, &request, rest),
                (_, "/cd/host.js") => answer(200, "text/javascript", &host),
                (_, "/cd/extensions.js") => answer(200, "application/javascript", &extension),
                _ => answer(200, "text/html", PAGE),
            }
        });
        Self {
            refuses,
            _server: server,
            port,
        }
    }

    pub fn url(&self, query: &str) -> String {
        format!("http://{}/cd/applications/argocd/any?{query}", self.port)
    }

    /// As Argo CD does for a user without the right.
    pub fn refuse_calls(&self) {
        self.refuses.store(true, Ordering::Relaxed);
    }
}

fn answer(status: u16, content_type: &str, body: &str) -> Response<String> {
    let response = Response::builder().status(status).header("Content-Type", content_type);
    // Chromium has hung on its third load of a React 19 that it was allowed to keep.
    response.header("Cache-Control", "no-store").body(body.into()).unwrap()
}

fn pass_on(backend: &Http, request: &Request<String>, path: &str) -> Response<String> {
    let with_header = |http: Http, name: &str| http.header(name, request.headers()[name].to_str().unwrap());
    let names = ["Argocd-Application-Name", "Argocd-Project-Name"];
    let reply = names.into_iter().fold(backend.clone(), with_header).get(path);
    answer(reply.status, reply.header("Content-Type").unwrap(), &reply.text)
}

/// The development builds, which warn of mistakes.
fn react_as_globals(version: u32) -> String {
    let folder = format!("{ROOT}/extension");
    if !fs::exists(format!("{folder}/node_modules")).unwrap() {
        run(Command::new("npm").arg("ci").current_dir(&folder), "").ok();
    }
    let read = |path: &str| fs::read_to_string(format!("{folder}/node_modules/{path}.development.js")).unwrap();
    if version == 16 {
        return read("react-16/umd/react") + &read("react-dom-16/umd/react-dom");
    }
    // React 19 comes only as CommonJS modules.
    let modules = [
        ("scheduler", "scheduler/cjs/scheduler"),
        ("react", "react/cjs/react"),
        ("react-dom", "react-dom/cjs/react-dom"),
        ("client", "react-dom/cjs/react-dom-client"),
    ];
    let wrapped = |(name, path)| format!("((exports) => {{ {} }})(modules['{name}'] = {{}});\n", read(path));
    format!(
        "const modules = {{}}, require = (name) => modules[name], process = {{ env: {{}} }}, module = {{}};\n{}\
         window.React = modules.react; window.ReactDOM = {{ ...modules['react-dom'], ...modules.client }};",
        modules.map(wrapped).concat()
    )
}

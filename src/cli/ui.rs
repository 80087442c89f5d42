//! `driftgate ui`.

use std::process::{Command, ExitCode, Stdio};

use serde_json::{Value, json};

use super::Global;
use super::connect::Server;
use super::output::plain;
use crate::argocd::AppId;
use crate::web::{api, page};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  driftgate ui
  driftgate ui shop
  driftgate ui --no-open --port 8080")]
pub struct Args {
    /// Start at this app's view: NAME or NAMESPACE/NAME
    app: Option<String>,
    /// The loopback port to forward from [default: any that is free]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
    /// Only print the address
    #[arg(long)]
    no_open: bool,
}

pub async fn run(global: &Global, args: Args) -> anyhow::Result<ExitCode> {
    let config = global.config()?;
    let server = Server::connect(global).await?;
    // If the server is down or wants a token, say so here, before a browser opens on an error.
    server.get::<Value>(api::FEED).await?;
    let path = args.app.map_or_else(
        || "/".into(),
        |app| page::app_path(&AppId::parse(&app, &config.argocd_namespace)),
    );
    let url = server.local_url(args.port).await? + &path;
    global
        .output
        .print(&json!({"url": url}), |_| format!("{}\n", plain(&url)))?;
    if !args.no_open && open(&url).is_err() {
        anstream::eprintln!("No browser could be started: open the address yourself, or set BROWSER.");
    }
    if server.is_forwarded() {
        anstream::eprintln!("Forwarding until Ctrl-C.");
        tokio::signal::ctrl_c().await?;
    }
    Ok(ExitCode::SUCCESS)
}

fn open(url: &str) -> std::io::Result<()> {
    let usual = match std::env::consts::OS {
        "macos" => "open",
        "windows" => "explorer",
        _ => "xdg-open",
    };
    let program = std::env::var_os("BROWSER")
        .filter(|browser| !browser.is_empty())
        .unwrap_or_else(|| usual.into());
    Command::new(program)
        .arg(url)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .map(drop)
}

//! `driftgate notify`.

use std::process::ExitCode;

use super::Global;
use super::connect::Server;
use super::output::table;
use crate::entry::summary;
use crate::sidecar::notify::{self, SinkStatus, TestResult};
use crate::web::sinks::{SINKS, TEST};

const NO_SINKS: &str = "there is no sink: add one to `notify` in the settings, as docs/notifications.md shows";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  driftgate notify
  driftgate notify --test
  driftgate notify --test --config driftgate.yaml    # from this machine, before you deploy the file")]
pub struct Args {
    /// Send a test message to each sink. The server sends it, unless --config lists sinks
    #[arg(long)]
    test: bool,
}

pub async fn run(global: &Global, args: Args) -> anyhow::Result<ExitCode> {
    if args.test {
        return test(global).await;
    }
    let sinks: Vec<SinkStatus> = Server::connect(global).await?.get(SINKS).await?;
    let row = |sink: &SinkStatus| {
        let state = match sink.waiting_since {
            Some(time) => format!("has entries waiting since {}", summary::time(time)),
            None => "up to date".into(),
        };
        [sink.name.clone(), sink.format.to_string(), state]
    };
    global.output.print(&sinks, |sinks| {
        if sinks.is_empty() {
            "There is no sink. docs/notifications.md shows how to add one.\n".into()
        } else {
            table(["SINK", "FORMAT", "STATE"], sinks.iter().map(row))
        }
    })?;
    Ok(ExitCode::SUCCESS)
}

async fn test(global: &Global) -> anyhow::Result<ExitCode> {
    let config = global.full_config_with([])?;
    let results: Vec<TestResult> = if config.reach.notify.is_empty() {
        Server::connect(global).await?.post(TEST).await?
    } else {
        notify::test(&config.reach.notify, &config.cluster).await
    };
    anyhow::ensure!(!results.is_empty(), NO_SINKS);
    let row = |result: &TestResult| {
        let outcome = result.error.clone().unwrap_or_else(|| "sent".into());
        [result.name.clone(), result.format.to_string(), outcome]
    };
    let text = |results: &Vec<_>| table(["SINK", "FORMAT", "RESULT"], results.iter().map(row));
    global.output.print(&results, text)?;
    Ok(if results.iter().all(|result| result.error.is_none()) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

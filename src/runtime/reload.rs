//! Follows the config file, and puts its new settings in force without a restart.
//!
//! Each process reads the file for itself. The one with the webhook also records what came of it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::{ConfigFileState, Context};
use crate::clock;
use crate::config::{self, FlatConfig, FullConfig};
use crate::entry::redact::without_credentials;
use crate::entry::{Entry, settings};
use crate::ledger::in_time;
use crate::metrics::Gauge;

const POLL: Duration = Duration::from_millis(500);
const RETRY_PAUSE: Duration = Duration::from_secs(2);
/// How many changes can wait for a ledger that is down. Later ones are recorded with the next that finds room.
const MAX_UNRECORDED: usize = 64;

/// The file that the process started with.
pub(crate) struct ConfigFile {
    pub path: PathBuf,
    pub text: String,
    /// They go on winning over the file.
    pub flags: Vec<(&'static str, Value)>,
}

impl ConfigFile {
    /// A pipe gives its text only once.
    fn can_be_read_again(&self) -> bool {
        self.path.as_os_str() != "-" && self.path.is_file()
    }

    async fn read(&self) -> Result<String, String> {
        let bytes = tokio::fs::read(&self.path).await.map_err(|error| error.to_string())?;
        config::decode_text(&bytes).map_err(|error| error.to_string())
    }

    fn load(&self, text: &str) -> Result<FullConfig, String> {
        // More likely a failed write than a wish for the defaults, which would lift `deny`.
        if is_empty(text) && !is_empty(&self.text) {
            return Err("it is empty: write {} to ask for the defaults".into());
        }
        FullConfig::load(Some(text), self.flags.clone()).map_err(|error| error.to_string())
    }
}

fn is_empty(text: &str) -> bool {
    config::parse_yaml(text).is_ok_and(|documents| documents.is_empty())
}

/// Settings that came into force, and the entry that is to tell of any change in them.
type Unrecorded = (FlatConfig, Entry);

/// Returns once the file's first state is known, and goes on in the background until shutdown.
pub(crate) fn start(context: &Arc<Context>, file: Option<ConfigFile>, records: bool) {
    let mut reloader = Reloader {
        context: context.clone(),
        failing: context.metrics.metric(
            "config_reload_failing",
            "1 while the config file is refused, and the last good settings hold",
        ),
        unrecorded: None,
    };
    if records {
        let (sender, receiver) = mpsc::channel(MAX_UNRECORDED);
        tokio::spawn(record_changes(context.clone(), receiver));
        reloader.unrecorded = Some(sender);
        reloader.record(
            settings::recorded(&context.current_config()),
            "Started with other settings",
        );
    }
    let Some(file) = file else { return };
    context.snapshot.set_config_file(ConfigFileState {
        is_empty: is_empty(&file.text),
        ..ConfigFileState::default()
    });
    if file.can_be_read_again() {
        tokio::spawn(
            context
                .shutdown
                .clone()
                .run_until_cancelled_owned(reloader.follow(file)),
        );
    }
}

struct Reloader {
    context: Arc<Context>,
    failing: Gauge,
    /// None in a process that does not record.
    unrecorded: Option<mpsc::Sender<Unrecorded>>,
}

impl Reloader {
    async fn follow(self, mut file: ConfigFile) {
        let mut handled = Ok(file.text.clone());
        let mut last_read = handled.clone();
        loop {
            sleep(POLL).await;
            let read = file.read().await;
            // Half of a file that is being written may be valid, so two reads in a row must agree.
            if read != last_read {
                last_read = read;
            } else if read != handled {
                handled.clone_from(&read);
                match read.and_then(|text| Ok((file.load(&text)?, text))) {
                    Ok((wanted, text)) => {
                        self.apply(&wanted, is_empty(&text));
                        file.text = text;
                    }
                    Err(why) => self.refuse(&format!("cannot use {}: {why}", file.path.display())).await,
                }
            }
        }
    }

    fn apply(&self, wanted: &FullConfig, is_empty: bool) {
        let before = self.context.current_config();
        let config = Arc::new(before.reloaded(wanted));
        let awaiting_restart = config.differing_keys(wanted);
        tracing::info!(changed = ?before.differing_keys(&config), ?awaiting_restart, "reloaded the settings");
        let shared = &self.context.snapshot;
        shared.set_config(config.clone());
        shared.set_config_file(ConfigFileState {
            refusal: None,
            is_empty,
            awaiting_restart,
        });
        self.failing.set(0);
        self.record(settings::recorded(&config), "Reloaded the settings");
    }

    async fn refuse(&self, why: &str) {
        let why = without_credentials(why);
        tracing::warn!(%why, "keeping the last good settings");
        self.failing.set(1);
        self.context.snapshot.set_config_file(ConfigFileState {
            refusal: Some(why.to_string()),
            ..ConfigFileState::default()
        });
        if self.unrecorded.is_some() {
            let entry = settings::refused(&self.context.config, clock::now(), &why);
            self.context.recorder.record([entry]).await;
        }
    }

    fn record(&self, current: FlatConfig, message: &str) {
        let Some(unrecorded) = &self.unrecorded else { return };
        let entry = settings::changed(&self.context.config, clock::now(), message);
        if unrecorded.try_send((current, entry)).is_err() {
            tracing::warn!("cannot record a change of settings: too many wait for the ledger");
        }
    }
}

async fn record_changes(context: Arc<Context>, mut unrecorded: mpsc::Receiver<Unrecorded>) {
    let mut previous = None;
    while let Some((current, entry)) = unrecorded.recv().await {
        while let Err(error) = in_time(context.ledger.record_settings(previous.as_ref(), &current, &entry)).await {
            tracing::debug!(%error, "cannot record the settings yet");
            sleep(RETRY_PAUSE).await;
        }
        previous = Some(current);
    }
}

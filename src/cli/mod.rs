//! The command line. Each command's file has its flags, its help and its `run`.
//!
//! 1. clap parses the arguments, and `flags` lays them over the config file.
//! 2. The command reads or writes the cluster with the caller's credentials (`apps`, `live`), asks driftgate's server
//!    (`connect`), or starts that server (`serve`).
//! 3. `output` prints the result as text or JSON.
//!
//! The mistake to avoid is to print what users wrote in an object as it is: a control character in it would command
//! the terminal. So such text goes through `output::plain`.

mod apps;
mod blame;
mod completions;
pub mod connect;
mod coverage;
mod deletions;
mod doctor;
mod drift;
mod explain;
mod flags;
mod forward;
mod help;
mod history;
mod live;
mod logging;
mod manifests;
mod notify;
pub mod output;
mod overrides;
mod pause;
mod repair;
mod report;
mod request;
mod restore;
mod revert;
mod review;
mod rollback;
mod serve;
mod show;
mod spoke;
mod status;
mod switch;
mod ui;
mod unlock;
mod verify;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use self::serve::Roles;
pub use flags::{Global, ObjectNamespace, ServerFlags};

/// See who changed what in a cluster run by Argo CD, undo it, and end the syncs that are stuck
#[derive(Parser)]
#[command(name = "driftgate", version, max_term_width = 110)]
#[command(after_help = "Examples:
  driftgate status
  driftgate drift shop
  driftgate history deploy/web -n shop")]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

#[derive(Subcommand)]
enum Command {
    /// Show every app's guard, open drift, overrides, unlock, pause and held deletions
    Status(status::Args),
    /// List what differs from git now, and who changed it
    Drift(drift::Args),
    /// Undo an app's open drift
    Revert(revert::Args),
    /// Show who changed or deleted what
    History(history::Args),
    /// Show a live object with the user behind each field
    Blame(blame::Args),
    /// Show an object as it was at a time
    Show(show::Args),
    /// Write up a period for an auditor: drift, emergencies, deletions and gaps
    Report(report::Args),
    /// Check that nobody has altered the recorded history
    Verify(verify::Args),
    /// Say why an app is OutOfSync, and how to fix that
    Explain(explain::Args),
    /// Find and remove the fields that git dropped and the cluster kept
    Repair(repair::Args),
    /// List the image overrides that are being kept
    Overrides(overrides::ListArgs),
    /// End an app's image overrides, pins and rollbacks, so that its template applies again
    Release(overrides::ReleaseArgs),
    /// Allow hand edits to an app for a while. Your name and reason are recorded
    Unlock(unlock::Args),
    /// Turn an app's auto-sync off for a while. Its ApplicationSet or parent cannot undo that
    Pause(pause::PauseArgs),
    /// End a pause, once Argo CD has seen the latest commit
    Resume(pause::ResumeArgs),
    /// Return an updated image to its previous value, and reject the bad one
    Rollback(rollback::RollbackArgs),
    /// Keep an image at one value, whatever Image Updater finds
    Pin(rollback::PinArgs),
    /// List the mass deletions that are held until somebody approves them
    Deletions,
    /// Let a held deletion happen
    Approve(deletions::ApproveArgs),
    /// Recreate deleted objects from the recorded history
    Restore(restore::Args),
    /// Open the page in a browser
    Ui(ui::Args),
    /// List where notifications go, or send a test
    Notify(notify::Args),
    /// Check the installation, and name each fault and its fix
    Doctor(doctor::Args),
    /// Stop the API server from calling driftgate
    Off(switch::OffArgs),
    /// Undo `off`
    On(switch::OnArgs),
    /// On the hub: print the kubeconfig, the SQL and the values for a new spoke
    Spoke(spoke::Args),
    /// Print the webhook configurations, to register them by hand
    Manifests(manifests::Args),
    /// Replay a saved AdmissionReview, without a cluster
    Review(review::Args),
    /// Run the webhook and the sidecar in one process
    Serve(serve::Args),
    /// Run only the admission webhook
    Webhook(serve::Args),
    /// Run only the sidecar, with the page and the API
    Sidecar(serve::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
}

impl Cli {
    async fn run(self) -> anyhow::Result<ExitCode> {
        let global = &self.global;
        // These print only after they have written to the cluster, so `-o csv` has to be refused before they start.
        let writes = matches!(
            self.command,
            Command::Repair(_)
                | Command::Revert(_)
                | Command::Release(_)
                | Command::Unlock(_)
                | Command::Pause(_)
                | Command::Resume(_)
                | Command::Rollback(_)
                | Command::Pin(_)
                | Command::Approve(_)
                | Command::Restore(_)
                | Command::Spoke(_)
                | Command::Notify(_)
                | Command::Off(_)
                | Command::On(_)
        );
        anyhow::ensure!(!writes || global.output != output::Format::Csv, output::NO_CSV);
        match self.command {
            Command::Status(args) => status::run(global, args).await,
            Command::Drift(args) => drift::run(global, args).await,
            Command::Revert(args) => revert::run(global, args).await,
            Command::History(args) => history::run(global, args).await,
            Command::Blame(args) => blame::run(global, args).await,
            Command::Show(args) => show::run(global, args).await,
            Command::Report(args) => report::run(global, args).await,
            Command::Verify(args) => verify::run(global, args).await,
            Command::Explain(args) => explain::run(global, args).await,
            Command::Repair(args) => repair::run(global, args).await,
            Command::Overrides(args) => overrides::list(global, args).await,
            Command::Release(args) => overrides::release(global, args).await,
            Command::Unlock(args) => unlock::run(global, args).await,
            Command::Pause(args) => pause::pause(global, args).await,
            Command::Resume(args) => pause::resume(global, args).await,
            Command::Rollback(args) => rollback::rollback(global, args).await,
            Command::Pin(args) => rollback::pin(global, args).await,
            Command::Deletions => deletions::list(global).await,
            Command::Approve(args) => deletions::approve(global, args).await,
            Command::Restore(args) => restore::run(global, args).await,
            Command::Ui(args) => ui::run(global, args).await,
            Command::Notify(args) => notify::run(global, args).await,
            Command::Doctor(args) => doctor::run(global, args).await,
            Command::Off(args) => switch::off(global, args).await,
            Command::On(args) => switch::on(global, args).await,
            Command::Spoke(args) => spoke::run(global, args).await,
            Command::Manifests(args) => manifests::run(global, args).await,
            Command::Review(args) => review::run(global, &args),
            Command::Serve(args) => serve::run(global, args, Roles::Both).await,
            Command::Webhook(args) => serve::run(global, args, Roles::Webhook).await,
            Command::Sidecar(args) => serve::run(global, args, Roles::Sidecar).await,
            Command::Completions(args) => completions::run(&args, Self::command()),
        }
    }
}

/// The whole program.
pub fn main() -> ExitCode {
    let mut command = help::as_called(Cli::command(), std::env::args_os().next());
    let cli = Cli::from_arg_matches(&command.get_matches_mut());
    let cli = cli.unwrap_or_else(|error| error.format(&mut command).exit());
    let run = || {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(workers())
            .enable_all()
            .build()?;
        let result = runtime.block_on(Box::pin(cli.run()));
        runtime.shutdown_background();
        result
    };
    run().unwrap_or_else(|error| output::failure(&error))
}

/// One thread answers thousands of reviews a second, and threads that wake each other cost more than they give.
fn workers() -> usize {
    (std::thread::available_parallelism().map_or(1, usize::from) / 2).clamp(1, 4)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_flags_do_not_clash() {
        super::Cli::command().debug_assert();
    }
}

//! `driftgate completions`.

use std::process::ExitCode;

use clap_complete::Shell;

use super::output;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  source <(driftgate completions bash)
  driftgate completions zsh > \"${fpath[1]}/_driftgate\"
  driftgate completions fish > ~/.config/fish/completions/driftgate.fish")]
pub struct Args {
    /// bash, zsh, fish, elvish or powershell
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub fn run(args: &Args, mut command: clap::Command) -> anyhow::Result<ExitCode> {
    // The generator panics on a closed pipe, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "driftgate", &mut script);
    output::print(&String::from_utf8_lossy(&script))?;
    Ok(ExitCode::SUCCESS)
}

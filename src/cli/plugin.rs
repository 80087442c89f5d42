//! Under the name `kubectl-driftgate` or `argocd-driftgate`, the program is a plugin of that tool.

use std::ffi::OsString;
use std::path::Path;

use clap::Command;

/// The command, with usage and examples as its caller has to type them. `program` is the first argument.
pub(super) fn as_called(command: Command, program: Option<OsString>) -> Command {
    let program = program.unwrap_or_default();
    let file = Path::new(&program).file_stem().and_then(|name| name.to_str());
    let Some(tool @ ("kubectl" | "argocd")) = file.and_then(|file| file.strip_suffix("-driftgate")) else {
        return command;
    };
    let name = format!("{tool} driftgate");
    let with_examples = |subcommand: Command| match subcommand.get_after_help().map(ToString::to_string) {
        Some(examples) => subcommand.after_help(examples.replace("\n  driftgate ", &format!("\n  {name} "))),
        None => subcommand,
    };
    command.bin_name(&name).mut_subcommands(with_examples)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::cli::Cli;

    fn help(program: &str) -> String {
        let command = as_called(Cli::command(), Some(program.into()));
        let help = command.try_get_matches_from([program, "history", "--help"]);
        help.unwrap_err().to_string()
    }

    #[test]
    fn help_follows_the_programs_name() {
        for (program, typed) in [
            ("/home/a/.krew/bin/kubectl-driftgate", "kubectl driftgate"),
            ("argocd-driftgate", "argocd driftgate"),
            ("./driftgate", "driftgate"),
        ] {
            let help = help(program);
            assert!(help.contains(&format!("Usage: {typed} history")), "{help}");
            assert!(help.contains(&format!("\n  {typed} history deploy/web")), "{help}");
        }
    }
}

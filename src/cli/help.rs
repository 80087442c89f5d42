//! How `--help` is laid out, and under which name.
//!
//! As `kubectl-driftgate` or `argocd-driftgate`, the program is a plugin of that tool.

use std::ffi::OsString;
use std::path::Path;

use clap::Command;

/// The examples come first, since they answer most questions.
const TEMPLATE: &str = "{about-with-newline}\n{usage-heading} {usage}{after-help}\n\n{all-args}";

/// The command, with usage and examples as its caller has to type them. `program` is the first argument.
pub(super) fn as_called(command: Command, program: Option<OsString>) -> Command {
    let program = program.unwrap_or_default();
    let file = Path::new(&program).file_stem().and_then(|name| name.to_str());
    let name = match file.and_then(|file| file.strip_suffix("-driftgate")) {
        Some(tool @ ("kubectl" | "argocd")) => format!("{tool} driftgate"),
        _ => "driftgate".into(),
    };
    let laid_out = |command: Command| {
        let examples = command.get_after_help().map(ToString::to_string);
        let command = command.help_template(TEMPLATE);
        match examples {
            Some(examples) => command.after_help(examples.replace("\n  driftgate ", &format!("\n  {name} "))),
            None => command,
        }
    };
    laid_out(command).bin_name(&name).mut_subcommands(laid_out)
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
            assert!(help.find("Examples:") < help.find("Options"), "{help}");
        }
    }
}

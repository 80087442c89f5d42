//! The demo, and then each command of the tutorial, which must print what the tutorial says.

#[path = "../demo/tour/mod.rs"]
mod tour;

use std::process::Command;

use driftgate_e2e::{Peer, isolation, run, until};
use wildmatch::WildMatch;

use self::tour::Tour;

const TUTORIAL: &str = include_str!("../../docs/tutorial.md");
const README: &str = include_str!("../../README.md");

struct Step {
    command: &'static str,
    output: Vec<&'static str>,
}

fn steps(page: &'static str) -> Vec<Step> {
    let blocks = page.split("```console\n").skip(1);
    let mut steps: Vec<Step> = Vec::new();
    for line in blocks.flat_map(|rest| rest.lines().take_while(|line| *line != "```")) {
        match line.strip_prefix("$ ") {
            Some(command) => steps.push(Step {
                command,
                output: Vec::new(),
            }),
            None => steps.last_mut().unwrap().output.push(line),
        }
    }
    steps
}

/// Times and ids differ from run to run, and with them the width of a column.
fn normal(text: &str) -> String {
    let is_id = |word: &str| {
        let has_digit = word.contains(|c: char| c.is_ascii_digit());
        word.starts_with('#') || (has_digit && (word.contains(':') || word.len() >= 10) && !word.contains('/'))
    };
    let words = text
        .split_whitespace()
        .map(|word| if is_id(word) { "ID" } else { word });
    words.collect::<Vec<_>>().join(" ")
}

impl Step {
    /// A `…` stands for anything.
    fn is_printed_in(&self, text: &str) -> bool {
        let pattern = normal(&self.output.join(" "))
            .replace(" … ", "*")
            .replace(" …", "*")
            .replace("… ", "*");
        WildMatch::new(&pattern.replace('…', "*")).matches(&normal(text))
    }

    /// A person types slowly enough for the ledger to catch up, so a command that only reads may be tried again.
    fn only_reads(&self) -> bool {
        self.command.starts_with("driftgate ") && !self.command.contains("--yes") && !self.command.contains("--reason")
    }

    fn follow(&self, tour: &Tour) {
        let script = format!("{}\nexec 2>&1\n{}", tour.exports().join("\n"), self.command);
        let mut last = String::new();
        until(self.command, || {
            let printed = run(Command::new("sh").args(["-c", &script]), "").stdout;
            if printed != last {
                println!("$ {}\n{printed}", self.command);
            }
            let is_right = self.is_printed_in(&printed);
            assert!(is_right || self.only_reads(), "`{}` printed:\n{printed}", self.command);
            last = printed;
            is_right
        });
        tour.driftgate.settled_history();
    }
}

#[test]
fn the_readme_and_the_tutorial_show_what_is_printed() {
    let body = || {
        let tour = Tour::give(env!("CARGO_BIN_EXE_driftgate").as_ref());
        for page in [README, TUTORIAL] {
            let steps = steps(page);
            assert!(!steps.is_empty());
            for step in steps {
                step.follow(&tour);
            }
        }
    };
    // The demo takes the real Argo CD where it finds one.
    if Peer::ArgoCd.is_available() {
        isolation::test(body);
    } else {
        body();
    }
}

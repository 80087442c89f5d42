//! What the demo prints. Colours are dropped when the output is not a terminal.

use anstream::println;
use anstyle::{AnsiColor, Style};
use driftgate_e2e::Output;

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const GREEN: Style = AnsiColor::Green.on_default();
const YELLOW: Style = AnsiColor::Yellow.on_default();
const CYAN: Style = AnsiColor::Cyan.on_default();

pub fn heading(text: &str) {
    println!("\n{BOLD}{text}{BOLD:#}");
}

pub fn done(text: &str) {
    println!("   {GREEN}✓{GREEN:#} {text}");
}

pub fn to_paste(line: &str) {
    println!("   {CYAN}{line}{CYAN:#}");
}

/// A command, and what it has printed.
pub fn command(line: &str, output: &Output) {
    to_paste(&format!("{DIM}${DIM:#}{CYAN} {line}"));
    for line in output.stderr.lines() {
        println!("     {YELLOW}{line}{YELLOW:#}");
    }
    for line in output.stdout.lines() {
        println!("     {line}");
    }
}

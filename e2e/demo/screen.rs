//! What the demo prints. Colours are dropped when the output is not a terminal.

use anstream::println;
use anstyle::{AnsiColor, Style};
use driftgate_e2e::{Cluster, Driftgate, Entry, User, isolation, tools};

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const RED: Style = AnsiColor::Red.on_default();
const GREEN: Style = AnsiColor::Green.on_default();
const YELLOW: Style = AnsiColor::Yellow.on_default();
const CYAN: Style = AnsiColor::Cyan.on_default();

pub fn heading(text: &str) {
    println!("\n{BOLD}{text}{BOLD:#}");
}

pub fn done(text: &str) {
    println!("   {GREEN}✓{GREEN:#} {text}");
}

pub fn command(text: &str) {
    println!("   {DIM}${DIM:#} {CYAN}{text}{CYAN:#}");
}

pub fn warning(text: &str) {
    println!("     {YELLOW}{text}{YELLOW:#}");
}

pub fn entry(entry: &Entry) {
    let Entry {
        id, operation, object, ..
    } = entry;
    let author = entry
        .user
        .as_deref()
        .filter(|user| !user.is_empty())
        .unwrap_or("driftgate");
    let author = author.rsplit(':').next().unwrap_or(author);
    let drift = if entry.drift {
        format!("  {YELLOW}drift{YELLOW:#}")
    } else {
        String::new()
    };
    done(&format!(
        "{DIM}ledger #{id}{DIM:#}  {BOLD}{operation}{BOLD:#} {}/{} by {author}{drift}",
        object.kind, object.name
    ));
    for change in &entry.changes {
        println!("       {}", change.path);
        for (sign, style, value) in [('-', RED, &change.before), ('+', GREEN, &change.after)] {
            if !value.is_null() {
                println!("       {style}{sign} {value}{style:#}");
            }
        }
    }
    if !entry.last_state.is_null() {
        println!("       {DIM}its last state is kept{DIM:#}");
    }
}

/// How to reach the cluster and driftgate, as lines that can be pasted.
pub fn invitation(cluster: &Cluster, driftgate: &Driftgate) {
    let paste = |line: &str| println!("   {CYAN}{line}{CYAN:#}");
    if isolation::is_active() {
        heading("It all runs in a network namespace. In another terminal, enter that first:");
        paste(&isolation::nsenter_command());
    }
    heading("Your turn. In another terminal, as Alice:");
    let kubectl = tools::find("kubectl");
    let [driftgate_dir, kubectl_dir] = [driftgate.binary(), &kubectl].map(|it| it.parent().unwrap_or(it).display());
    paste(&format!("export PATH=\"{driftgate_dir}:{kubectl_dir}:$PATH\""));
    paste(&format!(
        "export KUBECONFIG=\"{}\"",
        cluster.kubeconfig(User::Alice).display()
    ));
    paste(&format!("export DRIFTGATE_SERVER={}", driftgate.server_url()));
    paste("kubectl -n shop scale deployment/web --replicas=5");
    paste("driftgate history --app shop");
    println!("\n{DIM}Ctrl-C stops everything and removes its files.{DIM:#}");
}

//! `driftgate verify`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context as _;
use serde_json::Value;

use super::Global;
use super::connect::Server;
use super::flags::read_text;
use super::output::{self, plain};
use crate::entry::summary;
use crate::seal::Seal;
use crate::seal::chain::{Chain, Verification};
use crate::seal::key::PublicKey;
use crate::seal::members::Tampering;
use crate::text::counted;
use crate::web::verify::{VERIFY, VerifyPage};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  driftgate verify
  driftgate history --operation seal --limit 1 -o json > seal.json
  driftgate verify --key public-key.pem --seal seal.json")]
pub struct Args {
    #[command(flatten)]
    outside: OutsideCopies,
}

/// What the auditor has kept outside the cluster.
#[derive(clap::Args)]
pub struct OutsideCopies {
    /// Trust this public key. Repeat it for each key that the ledger has had [default: the one in the Secret]
    #[arg(long, value_name = "FILE")]
    key: Vec<PathBuf>,
    /// Seals that were exported, as JSON. They show whether the ledger's end was cut off
    #[arg(long, value_name = "FILE")]
    seal: Vec<PathBuf>,
}

pub struct Verifier {
    keys: Vec<PublicKey>,
    exported: Vec<Seal>,
}

pub async fn run(global: &Global, args: Args) -> anyhow::Result<ExitCode> {
    let verifier = args.outside.read()?;
    let result = verifier.verify(&Server::connect(global).await?).await?;
    let text = |result: &Verification| sentences(result).iter().map(|line| plain(line) + "\n").collect();
    global.output.print(&result, text)?;
    Ok(exit_code(&result))
}

pub fn exit_code(result: &Verification) -> ExitCode {
    if result.intact {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

impl OutsideCopies {
    pub fn read(&self) -> anyhow::Result<Verifier> {
        let key = |path: &PathBuf| {
            let expected = || {
                format!(
                    "{} has no Ed25519 public key: give the Secret's `public-key`",
                    path.display()
                )
            };
            PublicKey::parse(&read_text(path)?).with_context(expected)
        };
        let mut exported = Vec::new();
        for path in &self.seal {
            exported.extend(seals_in(&read_text(path)?, path)?);
        }
        Ok(Verifier {
            keys: self.key.iter().map(key).collect::<anyhow::Result<_>>()?,
            exported,
        })
    }
}

/// A seal or an entry, an array of them, or one to a line as in the export. Other entries and log lines are passed over.
fn seals_in(text: &str, path: &Path) -> anyhow::Result<Vec<Seal>> {
    let values = match serde_json::from_str(text) {
        Ok(Value::Array(values)) => values,
        Ok(value) => vec![value],
        Err(_) => {
            let lines = text.lines().filter(|line| line.contains("signature"));
            lines.filter_map(|line| serde_json::from_str(line).ok()).collect()
        }
    };
    let seal = |value: &Value| {
        let inner = value.get("seal").or_else(|| value.get("lastSeal"));
        serde_json::from_value(inner.unwrap_or(value).clone()).ok()
    };
    let seals: Vec<_> = values.iter().filter_map(seal).collect();
    anyhow::ensure!(
        !seals.is_empty(),
        "{} has no seal: save one with `driftgate history --operation seal --limit 1 -o json`",
        path.display()
    );
    Ok(seals)
}

impl Verifier {
    pub async fn verify(self, server: &Server) -> anyhow::Result<Verification> {
        let mut page: VerifyPage = server.get(VERIFY).await?;
        let has_own_key = !self.keys.is_empty();
        let has_own_seal = !self.exported.is_empty();
        let trusted = if has_own_key {
            self.keys
        } else {
            page.key.take().into_iter().collect()
        };
        let mut chain = Chain::new(trusted, page.copy.take().into_iter().chain(self.exported).collect());
        chain.add_faults(&page.inserted);
        let bar = output::progress("Verifying {wide_bar} {pos}/{len} seals, {eta} left");
        let first = page.seals.first().map_or(1, |first| first.number);
        let count_to = |number: i64| u64::try_from(number.saturating_sub(first).saturating_add(1)).unwrap_or_default();
        let unsealed = loop {
            let after = page.seals.last().map_or(0, |last| last.number);
            page.seals.into_iter().for_each(|checked| chain.add(checked));
            bar.set_length(count_to(page.last_number));
            bar.set_position(count_to(after));
            if let Some(unsealed) = page.unsealed {
                break unsealed;
            }
            page = server.get(&format!("{VERIFY}?after={after}")).await?;
        };
        let mut result = chain.finish(unsealed);
        if !has_own_key && result.seals > 0 {
            result
                .notes
                .push("The key is the one that the cluster has now. To trust your own copy, give --key".into());
        }
        if !has_own_seal {
            result
                .notes
                .push("Only an exported seal shows whether the end was cut off: give --seal".into());
        }
        Ok(result)
    }
}

pub fn sentences(result: &Verification) -> Vec<String> {
    let covered = format!(
        "{} under {}",
        counted(result.entries, "entry"),
        counted(result.seals, "seal")
    );
    let mut lines = vec![match &result.last_seal {
        _ if !result.intact => "The ledger is NOT as it was sealed.".into(),
        Some(last) => format!(
            "The ledger is as it was sealed: {covered}, the last at {}.",
            summary::time(last.time)
        ),
        None => "The ledger has no seal yet, so nothing is proved.".into(),
    }];
    for fault in &result.faults {
        let what = match fault.kind {
            Tampering::Altered => "altered",
            Tampering::Deleted => "deleted",
            Tampering::Inserted => "inserted",
            Tampering::Reordered => "reordered",
        };
        lines.push(format!("Entry {} was {what}.", fault.id));
    }
    if result.omitted_faults > 0 {
        lines.push(format!("{} more are not as they were sealed.", result.omitted_faults));
    }
    lines.extend(result.problems.iter().map(|problem| format!("{problem}.")));
    if result.found > 0 {
        lines.push(format!(
            "From an earlier release, and sealed as found: {}.",
            counted(result.found, "entry")
        ));
    }
    if result.unsealed > 0 {
        lines.push(format!("Not sealed yet: {}.", counted(result.unsealed, "entry")));
    }
    lines.extend(result.notes.iter().map(|note| format!("{note}.")));
    lines
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_seal_is_found_however_it_was_saved() {
        let seal = Seal {
            number: 7,
            ..Seal::default()
        };
        let entry = json!({"id": 3, "seal": seal});
        for text in [
            format!("{:#}", json!(seal)),
            format!("{entry:#}"),
            format!("{:#}", json!([{"id": 4}, entry])),
            json!({"intact": true, "lastSeal": seal}).to_string(),
            format!("a log line\r\n{{\"id\":2}}\r\n{entry}\r\n"),
        ] {
            assert_eq!(
                seals_in(&text, Path::new("f")).unwrap(),
                std::slice::from_ref(&seal),
                "{text}"
            );
        }
        assert!(
            seals_in("[]", Path::new("f"))
                .unwrap_err()
                .to_string()
                .contains("f has no seal")
        );
    }
}

//! `driftgate report`.
//!
//! 1. Each section is read from the server, page by page. `emergencies` pairs the start of each with its end.
//! 2. `row` puts each thing into words.
//! 3. `writer` prints it at once, as text, JSON, CSV or HTML.
//!
//! The mistake to avoid is to collect a section: a quarter's can be larger than memory.

mod emergencies;
mod row;
mod writer;

use std::process::ExitCode;

use jiff::Timestamp;
use serde::Serialize;

use self::emergencies::{Emergency, EmergencyKind, Pairing};
use self::row::Row;
use self::writer::{Heading, ReportFormat, Writer};
use super::connect::Server;
use super::history::Pages;
use super::output::Format;
use super::verify::{self, OutsideCopies};
use super::{Global, coverage};
use crate::argocd::{AppId, names};
use crate::drift::Drift;
use crate::entry::{Action, Outcome, RawEntry};
use crate::web::drift::{DRIFT, DriftAnswer, DriftQuery};
use crate::web::params::{FullParams, MAX_PAGE, Span};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  driftgate report --since 7d
  driftgate report --since 2027-01-01 --until 2027-03-31 --project payments -o html > q1.html")]
pub struct Args {
    /// From this time: 90m, 7d, 03:00, 2027-01-05 or 2027-01-05T09:30:00Z
    #[arg(long, value_name = "TIME", default_value = "90d")]
    since: String,
    /// Up to this time, or to the end of this day
    #[arg(long, value_name = "TIME", default_value = "now")]
    until: String,
    /// Only the apps of this project
    #[arg(long, value_name = "NAME")]
    project: Option<String>,
    #[command(flatten)]
    outside: OutsideCopies,
    /// How to print the result [default: text]
    #[arg(short = 'o', long = "output", value_name = "FORMAT", value_enum, ignore_case = true)]
    format: Option<ReportFormat>,
    /// Takes the place of every command's `-o`, which has no `html`, and still passes its variable on.
    #[arg(
        long = "common-output",
        hide = true,
        global = true,
        env = "DRIFTGATE_OUTPUT",
        value_enum,
        ignore_case = true,
        default_value_t
    )]
    output: Format,
}

struct Report {
    server: Server,
    span: Span,
    now: Timestamp,
    /// For the project's entries in the period.
    search: FullParams,
    writer: Writer,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct TimedDrift<'d> {
    #[serde(flatten)]
    drift: &'d Drift,
    /// So far, if it is open.
    duration_seconds: i64,
}

pub async fn run(global: &Global, args: Args) -> anyhow::Result<ExitCode> {
    let now = Timestamp::now();
    let span = Span::read(&args.since, &args.until, now).map_err(anyhow::Error::msg)?;
    let verifier = args.outside.read()?;
    let server = Server::connect(global).await?;
    let search = FullParams::default().edited(|search| {
        [search.base.since, search.base.until] = span.texts();
        search.later.project = args.project.clone().unwrap_or_default();
    });
    let answer = coverage::fetch(&server, &search, MAX_PAGE).await?;
    // An empty report must not be the answer to a name that is mistyped.
    if let Some(unknown) = answer.unknown.first() {
        anyhow::bail!("{unknown}");
    }
    let verification = verifier.verify(&server).await?;
    let heading = Heading {
        since: span.since,
        until: span.until,
        project: args.project.as_deref(),
        made: now,
        oldest: answer.coverage.oldest,
        more_gaps: answer.coverage.more_gaps,
        verify: &verification,
    };
    let writer = Writer::start(args.format.unwrap_or(args.output.into()), &heading)?;
    let mut report = Report {
        server,
        span,
        now,
        search,
        writer,
    };
    report.drifts().await?;
    report.emergencies(EmergencyKind::Unlock).await?;
    report.emergencies(EmergencyKind::Pause).await?;
    report.deletions().await?;
    report.writer.section("gaps", "Gaps")?;
    for gap in &answer.coverage.gaps {
        report.writer.item(gap, &Row::of_gap(gap))?;
    }
    report.writer.finish()?;
    Ok(verify::exit_code(&verification))
}

impl Report {
    async fn drifts(&mut self) -> anyhow::Result<()> {
        self.writer.section("drifts", "Drift")?;
        for ended in [false, true] {
            let mut query = DriftQuery {
                ended,
                ..DriftQuery::default()
            };
            loop {
                let url = format!("{DRIFT}?{}", serde_urlencoded::to_string(&query)?);
                let page: DriftAnswer = self.server.get(&url).await?;
                self.writer.count_read(page.drifts.len());
                page.drifts.iter().try_for_each(|drift| self.drift(drift))?;
                query.cursor = page.next;
                if query.cursor.is_none() {
                    break;
                }
            }
        }
        Ok(())
    }

    /// The project is checked here, since the server refuses one that no longer exists.
    fn drift(&mut self, drift: &Drift) -> anyhow::Result<()> {
        let project = self.search.later.project.trim();
        if !self.span.overlaps(drift.since, drift.ended) || !(project.is_empty() || project == drift.project) {
            return Ok(());
        }
        let row = Row::of_drift(drift, self.now);
        let duration_seconds = row.duration.unwrap_or_default().as_secs();
        self.writer.item(
            &TimedDrift {
                drift,
                duration_seconds,
            },
            &row,
        )
    }

    async fn emergencies(&mut self, kind: EmergencyKind) -> anyhow::Result<()> {
        let operation = match kind {
            EmergencyKind::Unlock => {
                self.writer.section("unlocks", "Unlocks")?;
                Action::Unlock
            }
            EmergencyKind::Pause => {
                self.writer.section("pauses", "Pauses")?;
                Action::Override
            }
        };
        // One may have begun before the period, and ended after it.
        let at_any_time = self.search.edited(|search| {
            search.operation = operation.to_string();
            search.since.clear();
            search.until.clear();
        });
        let mut pages = Pages::new(at_any_time, 0);
        let mut pairing = Pairing::new(kind, self.now);
        while let Some(page) = self.next_page(&mut pages).await? {
            for emergency in page.iter().filter_map(|entry| pairing.consider(entry)) {
                if self.span.overlaps(emergency.since, emergency.until) {
                    self.emergency(emergency).await?;
                }
            }
        }
        Ok(())
    }

    async fn emergency(&mut self, mut emergency: Emergency) -> anyhow::Result<()> {
        let in_its_time = |emergency: &Emergency| {
            FullParams::default().edited(|search| {
                let span = Span {
                    since: Some(emergency.since),
                    until: emergency.until,
                };
                [search.base.since, search.base.until] = span.texts();
                search.app = emergency.app.to_string();
            })
        };
        if let Some(deleted) = self.deletion_of(&emergency.app, &in_its_time(&emergency)).await? {
            emergency.until = Some(deleted);
            emergency.ending = Some("The app was deleted".into());
        }
        if !self.span.overlaps(emergency.since, emergency.until) {
            return Ok(());
        }
        let under_it = in_its_time(&emergency);
        let gaps = coverage::fetch(&self.server, &under_it, MAX_PAGE).await?.coverage.gaps;
        emergency.gaps = gaps.iter().map(|gap| gap.id).collect();
        self.writer
            .open_item(&emergency, &Row::of_emergency(&emergency, self.now))?;
        let mut pages = Pages::new(under_it, 0);
        while let Some(page) = self.next_page(&mut pages).await? {
            for entry in page.iter().filter(|entry| emergencies::is_done_by_hand(entry)) {
                self.writer.entry_of_item(entry, &Row::of_entry(entry))?;
            }
        }
        self.writer.close_item()
    }

    /// When the Application itself was first deleted, in the time of the search.
    async fn deletion_of(&self, app: &AppId, search: &FullParams) -> anyhow::Result<Option<Timestamp>> {
        let search = search.edited(|search| {
            search.operation = Action::Delete.to_string();
            search.kind = format!("Application.{}", names::GROUP);
            search.name = app.name().into();
        });
        let deletions = self.next_page(&mut Pages::new(search, 0)).await?.unwrap_or_default();
        let stored = deletions.iter().filter(|entry| entry.outcome == Outcome::Stored);
        Ok(stored.map(|entry| entry.time).min())
    }

    async fn deletions(&mut self) -> anyhow::Result<()> {
        self.writer.section("deletions", "Deletions")?;
        let mut pages = Pages::new(
            self.search
                .edited(|search| search.operation = Action::Delete.to_string()),
            0,
        );
        while let Some(page) = self.next_page(&mut pages).await? {
            for mut entry in page.into_iter().filter(|entry| entry.outcome != Outcome::Denied) {
                entry.last_state = None;
                self.writer.item(&entry, &Row::of_entry(&entry))?;
            }
        }
        Ok(())
    }

    async fn next_page(&self, pages: &mut Pages) -> anyhow::Result<Option<Vec<RawEntry>>> {
        let page = pages.next(&self.server).await?;
        self.writer.count_read(page.as_ref().map_or(0, Vec::len));
        Ok(page)
    }
}

//! The questions that the API, the page and the loops put to the ledger.

use jiff::SignedDuration;
use sqlx::{AssertSqlSafe, Row as _};

use super::filter::Condition;
use super::search::{Match, SEARCHES};
use super::{Filter, FullFilter, Matches};
use crate::entry::{DriftKinds, Entry, Outcome};
use crate::ledger::numbering::{IS_NOT_FROZEN, reserve_seq};
use crate::ledger::{Ledger, Result, row};

/// A stretch of the order in which entries were settled.
#[derive(Debug, Default, serde::Deserialize, serde::Serialize)]
pub struct Stretch {
    /// Those that match, oldest first.
    pub entries: Vec<Entry>,
    /// Where the next stretch starts.
    pub cursor: i64,
    /// Whether there is a next one already.
    pub more: bool,
}

/// How many entries of drift an app has in one step of time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tally {
    pub step: i64,
    pub app: String,
    pub outcome: Outcome,
    pub count: i64,
}

impl Ledger {
    /// Newest first. It holds them all at once, whatever their size.
    pub async fn query(&self, filter: &Filter) -> Result<Vec<Entry>> {
        self.find(&filter.clone().into()).await?.read_all().await
    }

    pub async fn entry(&self, id: i64) -> Result<Option<Entry>> {
        Ok(self.find_id(id).await?.read_all().await?.pop())
    }

    /// Looks at as many settled entries past `cursor` as the filter's limit says.
    pub async fn stretch(&self, filter: &Filter, cursor: i64) -> Result<Stretch> {
        let (matches, stretch) = self.find_settled(&filter.clone().into(), cursor).await?;
        Ok(Stretch {
            entries: matches.read_all().await?,
            ..stretch
        })
    }

    /// The entries of [`Self::query`], to be read in batches.
    pub(crate) async fn find(&self, filter: &FullFilter) -> Result<Matches> {
        let found = match filter.before {
            None => self.find_older(filter, None).await?,
            Some(id) => match self.place_of(id).await? {
                Some(place) => self.find_older(filter, Some(place)).await?,
                None => Vec::new(),
            },
        };
        Ok(Matches::newest_first(self, filter, found))
    }

    /// The `before` of the page that leads to the filter's. None if that is the first page.
    pub(crate) async fn newer_page(&self, filter: &FullFilter) -> Result<Option<i64>> {
        let Some(id) = filter.before else { return Ok(None) };
        let Some(place) = self.place_of(id).await? else {
            return Ok(None);
        };
        let newer = self.find_newer(filter, place).await?;
        let is_full = newer.len() == filter.limit() as usize;
        Ok(newer.last().filter(|_| is_full).map(|newest| newest.id))
    }

    /// The entry itself may have been folded into another since. Some of its neighbours may have come late, with
    /// earlier times, so the latest of theirs stands for its own.
    async fn place_of(&self, id: i64) -> Result<Option<Match>> {
        let nearest = sqlx::query_scalar(
            "SELECT time FROM (SELECT id, time FROM entries WHERE id <= $1 ORDER BY id DESC LIMIT 1000) AS near \
            ORDER BY id = $1 DESC, time DESC LIMIT 1",
        );
        let time = nearest.bind(id).fetch_optional(&self.reader).await?;
        Ok(time.map(|time| Match {
            id,
            time,
            ..Match::default()
        }))
    }

    pub(crate) async fn find_id(&self, id: i64) -> Result<Matches> {
        let sql = format!("SELECT {} FROM entries WHERE id = $1", Match::columns(self.dialect));
        let row = sqlx::query(AssertSqlSafe(sql))
            .bind(id)
            .fetch_optional(&self.reader)
            .await?;
        let found = row.iter().map(Match::read).collect::<Result<_>>()?;
        Ok(Matches::new(
            self,
            &FullFilter::default().edited(|filter| filter.all = true),
            found,
        ))
    }

    /// The entries of [`Self::stretch`], to be read in batches, and the rest of the stretch.
    pub(crate) async fn find_settled(&self, filter: &FullFilter, cursor: i64) -> Result<(Matches, Stretch)> {
        let _turn = SEARCHES.acquire().await;
        let sql = "SELECT COUNT(*), COALESCE(MAX(seq), 0) \
            FROM (SELECT seq FROM entries WHERE seq > $1 ORDER BY seq LIMIT $2) AS next";
        let query = sqlx::query_as(sql).bind(cursor).bind(i64::from(filter.limit()));
        let (count, last): (i64, i64) = query.fetch_one(&self.reader).await?;
        let mut found = Vec::new();
        if count > 0 {
            for mut conditions in filter.alternatives() {
                conditions.push(Condition::numbers("seq > ? AND seq <= ?", &[cursor, last]));
                found.extend(self.select_matches("seq", &conditions, "").await?);
            }
        }
        found.sort_by_key(|it| it.seq);
        let more = count > 0 && count == i64::from(filter.limit());
        Ok((
            Matches::new(self, filter, found),
            Stretch {
                entries: Vec::new(),
                cursor: last.max(cursor),
                more,
            },
        ))
    }

    /// Counts the settled drift that matches, in steps of `width` from 1970.
    pub async fn tally_drift(&self, filter: &Filter, width: SignedDuration) -> Result<Vec<Tally>> {
        let filter = FullFilter {
            base: filter.clone(),
            drift_kinds: DriftKinds::DECLARED,
            ..FullFilter::default()
        };
        self.tally(&filter, width).await
    }

    /// Like [`Self::tally_drift`], for the filter's kinds of drift, or else for all.
    pub(crate) async fn tally(&self, filter: &FullFilter, width: SignedDuration) -> Result<Vec<Tally>> {
        let mut filter = filter.edited(|filter| filter.all = false);
        if filter.drift_kinds.is_empty() {
            filter.drift_kinds = DriftKinds::all();
        }
        let _turn = SEARCHES.acquire().await;
        let columns = format!("time / {}, app, outcome, COUNT(*)", width.as_micros().max(1));
        let mut tallies = Vec::new();
        for conditions in filter.alternatives() {
            for row in self
                .select(
                    &columns,
                    self.narrowest(&conditions).await?,
                    &conditions,
                    "GROUP BY 1, 2, 3",
                )
                .await?
            {
                let outcome = row::enum_from_text(row.try_get(2)?);
                tallies.push(Tally {
                    step: row.try_get(0)?,
                    app: row.try_get(1)?,
                    outcome,
                    count: row.try_get(3)?,
                });
            }
        }
        Ok(tallies)
    }

    /// Notes whom an entry's write was probably made for, unless the entry has been sealed.
    pub async fn infer_user(&self, id: i64, user: &str) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        reserve_seq(&mut transaction, 0).await?;
        // Every cluster would wait with this, if a spoke's link froze while it had the row.
        let unless_locked = if self.is_shared() { "FOR UPDATE SKIP LOCKED" } else { "" };
        let sql = format!(
            "UPDATE entries SET inferred = $1 WHERE id IN (SELECT id FROM entries WHERE id = $2 {unless_locked}) \
            AND {IS_NOT_FROZEN}"
        );
        let query = sqlx::query(AssertSqlSafe(sql)).bind(row::indexable_text(user.into()));
        query.bind(id).execute(&mut *transaction).await?;
        Ok(transaction.commit().await?)
    }
}

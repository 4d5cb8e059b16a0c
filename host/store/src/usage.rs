//! Usage by day, tenant and model.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use jiff::civil::Date;

use crate::store::storable;
use crate::{Error, Result, Store, now};

/// How long a writer may take to send a batch again.
const BATCH_MEMORY_SECONDS: i64 = 30 * 86_400;

/// What one row of usage is about. The fields are in the order that rows are listed.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct UsageKey {
    /// In UTC.
    pub day: Date,
    /// The tenant's name.
    pub tenant: String,
    /// Tells apart tenants that had the same name.
    pub tenant_id: String,
    /// The model's own name, not an alias.
    pub model: String,
}

/// Work that was done.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Counts {
    /// Generations that began to run.
    pub generations: u64,
    /// Their prompts' tokens, cached ones included.
    pub prompt_tokens: u64,
    /// Those of them that the prefix cache held.
    pub cached_tokens: u64,
    /// Tokens drawn.
    pub output_tokens: u64,
}

impl Counts {
    /// What limits and budgets count.
    pub fn tokens(&self) -> u64 {
        self.prompt_tokens + self.output_tokens
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.generations += other.generations;
        self.prompt_tokens += other.prompt_tokens;
        self.cached_tokens += other.cached_tokens;
        self.output_tokens += other.output_tokens;
    }
}

/// Usage to add. However often it is sent, it counts once.
#[derive(Debug, Clone)]
pub struct UsageBatch {
    /// New with each run of a server.
    pub writer: String,
    /// Counts up from 1. A writer sends the next only when this one is known to be written.
    pub number: i64,
    /// What to add to each row.
    pub rows: BTreeMap<UsageKey, Counts>,
}

/// Which rows to read.
#[derive(Debug, Clone)]
pub struct UsageFilter {
    /// The first day.
    pub from: Date,
    /// The last day.
    pub to: Date,
    /// Only the tenants that had this name.
    pub tenant: Option<String>,
}

impl UsageFilter {
    /// Whether [`Store::usage`] would return this row.
    pub fn matches(&self, key: &UsageKey) -> bool {
        (self.from..=self.to).contains(&key.day)
            && self.tenant.as_ref().is_none_or(|name| *name == key.tenant)
    }
}

type Row = (String, String, String, String, i64, i64, i64, i64);

impl Store {
    /// Adds to the rows, all of them or none.
    pub async fn add_usage(&self, batch: &UsageBatch) -> Result<()> {
        self.in_time(async move {
            let mut transaction = self.writes.begin().await?;
            let note = sqlx::query(
                "INSERT INTO usage_batches (writer, number, written_at) VALUES ($1, $2, $3)
                 ON CONFLICT (writer) DO UPDATE SET number = $2, written_at = $3
                 WHERE usage_batches.number < $2",
            );
            let note = note.bind(&batch.writer).bind(batch.number).bind(now());
            if note.execute(&mut *transaction).await?.rows_affected() == 0 {
                return Ok(());
            }
            if batch.number == 1 {
                let forget = sqlx::query("DELETE FROM usage_batches WHERE written_at < $1");
                let forget = forget.bind(now() - BATCH_MEMORY_SECONDS);
                forget.execute(&mut *transaction).await?;
            }
            // Every writer locks its rows in this one order.
            for (key, counts) in &batch.rows {
                sqlx::query(
                    "INSERT INTO daily_usage (day, tenant, tenant_id, model,
                         generations, prompt_tokens, cached_tokens, output_tokens)
                     VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
                     ON CONFLICT (day, tenant_id, model) DO UPDATE SET
                         generations = daily_usage.generations + excluded.generations,
                         prompt_tokens = daily_usage.prompt_tokens + excluded.prompt_tokens,
                         cached_tokens = daily_usage.cached_tokens + excluded.cached_tokens,
                         output_tokens = daily_usage.output_tokens + excluded.output_tokens",
                )
                .bind(key.day.to_string())
                .bind(&key.tenant)
                .bind(&key.tenant_id)
                .bind(storable(&key.model))
                .bind(counts.generations as i64)
                .bind(counts.prompt_tokens as i64)
                .bind(counts.cached_tokens as i64)
                .bind(counts.output_tokens as i64)
                .execute(&mut *transaction)
                .await?;
            }
            Ok(transaction.commit().await?)
        })
        .await
    }

    /// Whether a batch was added, when its writer did not hear.
    pub async fn has_usage(&self, batch: &UsageBatch) -> Result<bool> {
        self.in_time(async move {
            let query =
                sqlx::query("SELECT 1 FROM usage_batches WHERE writer = $1 AND number >= $2");
            let query = query.bind(&batch.writer).bind(batch.number);
            Ok(query.fetch_optional(&self.reads).await?.is_some())
        })
        .await
    }

    /// Each tenant's id, with its prompt and output tokens in this day's month.
    pub async fn month_tokens(&self, day: Date) -> Result<Vec<(String, i64)>> {
        self.in_time(async move {
            let query = sqlx::query_as(
                "SELECT tenant_id, CAST(SUM(prompt_tokens + output_tokens) AS BIGINT) FROM daily_usage
                 WHERE day BETWEEN $1 AND $2 GROUP BY tenant_id",
            );
            let query = query.bind(day.first_of_month().to_string());
            let query = query.bind(day.last_of_month().to_string());
            Ok(query.fetch_all(&self.reads).await?)
        })
        .await
    }

    /// The rows that match.
    pub async fn usage(&self, filter: &UsageFilter) -> Result<BTreeMap<UsageKey, Counts>> {
        self.in_time(async move {
            // Two statements, since one with an optional condition could not use the tenant's index.
            let query = sqlx::query_as(match filter.tenant {
                None => {
                    "SELECT day, tenant, tenant_id, model,
                         generations, prompt_tokens, cached_tokens, output_tokens
                     FROM daily_usage WHERE day BETWEEN $1 AND $2"
                }
                Some(_) => {
                    "SELECT day, tenant, tenant_id, model,
                         generations, prompt_tokens, cached_tokens, output_tokens
                     FROM daily_usage WHERE day BETWEEN $1 AND $2 AND tenant = $3"
                }
            });
            let mut query = query
                .bind(filter.from.to_string())
                .bind(filter.to.to_string());
            if let Some(tenant) = &filter.tenant {
                query = query.bind(storable(tenant));
            }
            let rows: Vec<Row> = query.fetch_all(&self.reads).await?;
            rows.into_iter().map(parse).collect()
        })
        .await
    }
}

fn parse(row: Row) -> Result<(UsageKey, Counts)> {
    let (day, tenant, tenant_id, model, generations, prompt, cached, output) = row;
    let damaged = |_| Error::Damaged(format!("{day:?} is not a day"));
    let key = UsageKey {
        day: day.parse().map_err(damaged)?,
        tenant,
        tenant_id,
        model,
    };
    let counts = Counts {
        generations: generations as u64,
        prompt_tokens: prompt as u64,
        cached_tokens: cached as u64,
        output_tokens: output as u64,
    };
    Ok((key, counts))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Place, on_each_database};

    fn row(day: &str, tenant: &str, times: u64) -> (UsageKey, Counts) {
        let key = UsageKey {
            day: day.parse().unwrap(),
            tenant: tenant.to_owned(),
            tenant_id: format!("id of {tenant}"),
            model: "m".to_owned(),
        };
        let counts = Counts {
            generations: times,
            prompt_tokens: 5_000_000_000 * times,
            cached_tokens: 3 * times,
            output_tokens: 4 * times,
        };
        (key, counts)
    }

    on_each_database!(usage_adds_up_once_and_is_read_by_day_and_tenant);

    async fn usage_adds_up_once_and_is_read_by_day_and_tenant(place: Place) {
        let store = place.open().await;
        let rows = BTreeMap::from([
            row("2026-01-31", "a", 1),
            row("2026-02-01", "a", 1),
            row("2026-02-28", "b", 1),
            row("2026-03-01", "b", 1),
        ]);
        let batch = |writer: &str, number| UsageBatch {
            writer: writer.to_owned(),
            number,
            rows: rows.clone(),
        };
        // Two batches, each sent several times at once.
        let sent = ["x", "y", "x", "x", "y"].map(|writer| batch(writer, 1));
        let sending = sent.iter().map(|batch| store.add_usage(batch));
        futures::future::try_join_all(sending).await.unwrap();
        assert!(store.has_usage(&batch("x", 1)).await.unwrap());
        assert!(!store.has_usage(&batch("x", 2)).await.unwrap());
        let march = store.month_tokens("2026-03-09".parse().unwrap()).await;
        assert_eq!(march.unwrap(), [("id of b".to_owned(), 10_000_000_008)]);

        let mut filter = UsageFilter {
            from: "2026-02-01".parse().unwrap(),
            to: "2026-02-28".parse().unwrap(),
            tenant: None,
        };
        let (a, b) = (row("2026-02-01", "a", 2), row("2026-02-28", "b", 2));
        assert_eq!(store.usage(&filter).await.unwrap(), [a, b.clone()].into());
        filter.tenant = Some("b".to_owned());
        assert_eq!(store.usage(&filter).await.unwrap(), [b].into());
        assert_eq!(rows.keys().filter(|key| filter.matches(key)).count(), 1);
        filter.tenant = Some("b\0".to_owned());
        assert_eq!(store.usage(&filter).await.unwrap(), [].into());
    }
}

//! Usage by day, tenant and model.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use jiff::civil::Date;

use crate::{Error, Result, Store};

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
    pub async fn add_usage(&self, rows: &BTreeMap<UsageKey, Counts>) -> Result<()> {
        let mut transaction = self.writes.begin().await?;
        for (key, counts) in rows {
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
            .bind(&key.model)
            .bind(counts.generations as i64)
            .bind(counts.prompt_tokens as i64)
            .bind(counts.cached_tokens as i64)
            .bind(counts.output_tokens as i64)
            .execute(&mut *transaction)
            .await?;
        }
        Ok(transaction.commit().await?)
    }

    /// The rows that match.
    pub async fn usage(&self, filter: &UsageFilter) -> Result<BTreeMap<UsageKey, Counts>> {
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
            query = query.bind(tenant);
        }
        let rows: Vec<Row> = query.fetch_all(&self.reads).await?;
        rows.into_iter().map(parse).collect()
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
    use crate::testing;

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

    #[tokio::test]
    async fn usage_adds_up_and_is_read_by_day_and_tenant() {
        let (store, _folder) = testing::store().await;
        let rows = BTreeMap::from([
            row("2026-01-31", "a", 1),
            row("2026-02-01", "a", 1),
            row("2026-02-28", "b", 1),
            row("2026-03-01", "b", 1),
        ]);
        store.add_usage(&rows).await.unwrap();
        store.add_usage(&rows).await.unwrap();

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
    }
}

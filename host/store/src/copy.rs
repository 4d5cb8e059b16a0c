//! Copying a whole store, from either database to either.

use futures::TryStreamExt;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Row};

use crate::{DEFAULT_TENANT, Error, Result, Store};

/// What one statement inserts at most, beyond its last row.
const ROWS_AT_ONCE: usize = 200;
const BYTES_AT_ONCE: usize = 4 << 20;

/// A table, and its columns by type.
struct Table {
    name: &'static str,
    texts: &'static str,
    numbers: &'static str,
    blobs: &'static str,
}

const fn table(name: &'static str, [texts, numbers, blobs]: [&'static str; 3]) -> Table {
    Table {
        name,
        texts,
        numbers,
        blobs,
    }
}

/// Each comes after those that it refers to. The rest are about running replicas, and stay behind.
#[rustfmt::skip]
const TABLES: [Table; 12] = [
    table("facts", ["name value", "", ""]),
    table("tenants", ["id name settings", "created_at", ""]),
    table("api_keys", ["id tenant_id hint label", "created_at revoked_at", "digest"]),
    table("daily_usage", ["day tenant_id tenant model", "generations prompt_tokens cached_tokens output_tokens", ""]),
    table("usage_batches", ["writer", "number written_at", ""]),
    table("audit_log", ["request_id actor address action error detail", "at_micros status", ""]),
    table("value_spaces", ["tenant_id plugin", "entries bytes", ""]),
    table("plugin_values", ["tenant_id plugin", "bytes expires_at_millis", "name value"]),
    table("live_records", ["id owner tenant_id value", "", ""]),
    table("plugin_files", ["record_id digest", "", "bytes"]),
    table("job_queues", ["tenant_id plugin", "submitted unfinished bytes", ""]),
    table("jobs", ["tenant_id plugin state lease", "number attempts bytes input_bytes keep_millis ended_at_millis expires_at_millis leased_until_millis", "name data"]),
];

/// PostgreSQL wants the type even of a null.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Cell {
    Text(Option<String>),
    Number(Option<i64>),
    Blob(Option<Vec<u8>>),
}

impl Store {
    /// Copies one moment of this store into an empty one, whole or not at all. Returns how many
    /// rows each table had.
    pub async fn copy_to(&self, target: &Self) -> Result<Vec<(&'static str, u64)>> {
        self.check_schema().await?;
        if target.replicas_behind(i64::MAX).await? > 0 {
            let fault = "replicas are using the database; stop them first";
            return Err(Error::Unfit(fault.to_owned()));
        }
        let (mut from, mut to) = (self.snapshot().await?, target.begin_change().await?);
        // Each side is idle while the other works.
        for (store, db) in [(self, &mut from), (target, &mut to)] {
            if store.is_shared() {
                let patience = sqlx::query("SET LOCAL idle_in_transaction_session_timeout = 0");
                patience.execute(&mut **db).await?;
            }
        }
        let untouched = sqlx::query("DELETE FROM tenants WHERE id = $1 AND settings = '{}'");
        check_empty(&mut to).await?;
        untouched.bind(DEFAULT_TENANT).execute(&mut *to).await?;
        let mut counts = Vec::new();
        for table in &TABLES {
            counts.push((table.name, table.copy(&mut from, &mut to).await?));
        }
        to.commit().await?;
        Ok(counts)
    }
}

/// A store that was only opened has its default tenant, and counts as empty.
async fn check_empty(db: &mut AnyConnection) -> Result<()> {
    for Table { name, .. } in &TABLES {
        let but = match *name {
            "tenants" => format!("WHERE id <> '{DEFAULT_TENANT}' OR settings <> '{{}}'"),
            _ => String::new(),
        };
        let any = sqlx::query(AssertSqlSafe(format!("SELECT 1 FROM {name} {but} LIMIT 1")));
        if any.fetch_optional(&mut *db).await?.is_some() {
            return Err(Error::Unfit(format!(
                "it already has data, in the table `{name}`, and stores are never merged; use a \
                 new database or data folder"
            )));
        }
    }
    Ok(())
}

impl Table {
    fn columns(&self) -> Vec<&'static str> {
        let all = [self.texts, self.numbers, self.blobs];
        all.into_iter().flat_map(str::split_whitespace).collect()
    }

    fn selection(&self) -> AssertSqlSafe<String> {
        let columns = self.columns().join(", ");
        AssertSqlSafe(format!("SELECT {columns} FROM {}", self.name))
    }

    fn cells(&self, row: &AnyRow) -> Result<Vec<Cell>> {
        let mut cells = Vec::new();
        for column in self.texts.split_whitespace() {
            cells.push(Cell::Text(row.try_get(column)?));
        }
        for column in self.numbers.split_whitespace() {
            cells.push(Cell::Number(row.try_get(column)?));
        }
        for column in self.blobs.split_whitespace() {
            cells.push(Cell::Blob(row.try_get(column)?));
        }
        Ok(cells)
    }

    async fn copy(&self, from: &mut AnyConnection, to: &mut AnyConnection) -> Result<u64> {
        let mut rows = sqlx::query(self.selection()).fetch(from);
        let (mut batch, mut bytes, mut count) = (Vec::new(), 0, 0);
        while let Some(row) = rows.try_next().await? {
            let cells = self.cells(&row)?;
            bytes += cells.iter().map(Cell::size).sum::<usize>();
            batch.push(cells);
            count += 1;
            if batch.len() == ROWS_AT_ONCE || bytes >= BYTES_AT_ONCE {
                self.insert(to, std::mem::take(&mut batch)).await?;
                bytes = 0;
            }
        }
        if !batch.is_empty() {
            self.insert(to, batch).await?;
        }
        Ok(count)
    }

    async fn insert(&self, db: &mut AnyConnection, rows: Vec<Vec<Cell>>) -> Result<()> {
        let columns = self.columns();
        let parameters = |row: usize| {
            let each = (1..=columns.len()).map(|at| format!("${}", row * columns.len() + at));
            format!("({})", Vec::from_iter(each).join(", "))
        };
        let values = Vec::from_iter((0..rows.len()).map(parameters)).join(", ");
        let (name, columns) = (self.name, columns.join(", "));
        let sql = format!("INSERT INTO {name} ({columns}) VALUES {values}");
        let mut query = sqlx::query(AssertSqlSafe(sql));
        for cell in rows.into_iter().flatten() {
            query = match cell {
                Cell::Text(text) => query.bind(text),
                Cell::Number(number) => query.bind(number),
                Cell::Blob(bytes) => query.bind(bytes),
            };
        }
        query.execute(db).await?;
        Ok(())
    }
}

impl Cell {
    fn size(&self) -> usize {
        match self {
            Self::Text(text) => text.as_ref().map_or(0, String::len),
            Self::Number(_) => size_of::<i64>(),
            Self::Blob(bytes) => bytes.as_ref().map_or(0, Vec::len),
        }
    }
}

#[cfg(test)]
mod tests;

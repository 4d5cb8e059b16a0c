//! Plugins' key-value data. An expired value counts as absent, and goes at the next write.

use sqlx::AnyConnection;

use crate::store::now_millis;
use crate::{Result, Store};

/// No UTF-8 text has this byte, so a prefix with it sorts after every name that has the prefix.
const AFTER_ALL_TEXT: u8 = 0xff;

/// What the name of a tenant's own plugin is stored after.
const OWN: &str = "own/";

/// One plugin's values and jobs for one tenant.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct ValueSpace {
    pub(crate) tenant_id: String,
    pub(crate) plugin: String,
}

impl ValueSpace {
    /// A tenant's `own` plugin is kept apart from the operator's of the same name.
    pub fn new(tenant_id: &str, plugin: &str, own: bool) -> Self {
        let origin = if own { OWN } else { "" };
        Self {
            tenant_id: tenant_id.to_owned(),
            plugin: format!("{origin}{plugin}"),
        }
    }

    /// From rows of a tenant's id and a plugin.
    pub(crate) fn all(rows: Vec<(String, String)>) -> Vec<Self> {
        let space = |(tenant_id, plugin)| Self { tenant_id, plugin };
        rows.into_iter().map(space).collect()
    }

    /// Whose it is.
    pub fn tenant_id(&self) -> &str {
        &self.tenant_id
    }

    /// The plugin's name, and whether it is the tenant's own.
    pub fn plugin(&self) -> (&str, bool) {
        let own = self.plugin.strip_prefix(OWN);
        (own.unwrap_or(&self.plugin), own.is_some())
    }
}

/// A change to one value.
#[derive(Debug, Clone)]
pub struct ValueWrite {
    /// The value's name.
    pub key: String,
    /// `None` deletes it.
    pub value: Option<Vec<u8>>,
    /// What must be there now.
    pub expected: Expected,
    /// In milliseconds since the Unix epoch.
    pub expires_at_millis: Option<i64>,
    /// The most values that the space may grow to.
    pub max_keys: u64,
    /// The most bytes of names and values that the space may grow to.
    pub max_bytes: u64,
}

/// The condition of a write.
#[derive(Debug, Clone)]
pub enum Expected {
    /// There is none.
    Anything,
    /// No value has the name.
    Absent,
    /// The value is exactly this.
    Value(Vec<u8>),
}

/// How a write ended. Unless it is done, nothing has changed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Written {
    /// It is on the disk.
    Done,
    /// Its condition did not hold.
    Mismatch,
    /// The space would pass a limit.
    Full,
}

/// How much a space holds.
#[derive(Clone, Copy)]
struct Size {
    entries: i64,
    bytes: i64,
}

impl Store {
    /// The value of this name.
    pub async fn value(&self, space: &ValueSpace, key: &str) -> Result<Option<Vec<u8>>> {
        self.in_time(async move {
            let mut connection = self.reads.acquire().await?;
            read(&mut connection, space, key, now_millis()).await
        })
        .await
    }

    /// Up to `most` names that begin with `prefix` and come after `after`, in byte order.
    pub async fn value_keys(
        &self,
        space: &ValueSpace,
        prefix: &str,
        after: Option<&str>,
        most: usize,
    ) -> Result<Vec<String>> {
        self.in_time(async move {
            let (first, end) = name_range(prefix, after);
            let names: Vec<Vec<u8>> = sqlx::query_scalar(
                "SELECT name FROM plugin_values WHERE tenant_id = $1 AND plugin = $2
                     AND name >= $3 AND name < $4 AND expires_at_millis > $5
                 ORDER BY name LIMIT $6",
            )
            .bind(&space.tenant_id)
            .bind(&space.plugin)
            .bind(first)
            .bind(end)
            .bind(now_millis())
            .bind(i64::try_from(most).unwrap_or(i64::MAX))
            .fetch_all(&self.reads)
            .await?;
            let text = |name: &Vec<u8>| String::from_utf8_lossy(name).into_owned();
            Ok(names.iter().map(text).collect())
        })
        .await
    }

    /// Checks the condition and the limits and makes the change, as one step.
    pub async fn write_value(&self, space: &ValueSpace, write: ValueWrite) -> Result<Written> {
        self.in_time(async move {
            let mut transaction = self.writes.begin().await?;
            let written = apply(&mut transaction, space, write).await?;
            match written {
                Written::Done => transaction.commit().await?,
                Written::Mismatch | Written::Full => transaction.rollback().await?,
            }
            Ok(written)
        })
        .await
    }
}

/// Drops the values and jobs of a tenant's own plugin, or with no `owner`, those that the operator's plugin
/// keeps for every tenant.
pub(crate) async fn delete_all(
    db: &mut AnyConnection,
    owner: Option<&str>,
    plugin: &str,
) -> Result<()> {
    let space = ValueSpace::new(owner.unwrap_or_default(), plugin, owner.is_some());
    for sql in [
        "DELETE FROM value_spaces WHERE plugin = $2 AND ($1 IS NULL OR tenant_id = $1)",
        "DELETE FROM job_queues WHERE plugin = $2 AND ($1 IS NULL OR tenant_id = $1)",
    ] {
        let query = sqlx::query(sql).bind(owner).bind(&space.plugin);
        query.execute(&mut *db).await?;
    }
    Ok(())
}

async fn apply(db: &mut AnyConnection, space: &ValueSpace, write: ValueWrite) -> Result<Written> {
    let before = lock(db, space).await?;
    let now = now_millis();
    let holds = match write.expected {
        Expected::Anything => true,
        Expected::Absent => read(db, space, &write.key, now).await?.is_none(),
        Expected::Value(value) => read(db, space, &write.key, now).await? == Some(value),
    };
    if !holds {
        return Ok(Written::Mismatch);
    }

    let mut size = before;
    for bytes in remove_with_expired(db, space, &write.key, now).await? {
        size.entries -= 1;
        size.bytes -= bytes;
    }
    if let Some(value) = write.value {
        let bytes = (write.key.len() + value.len()) as i64;
        size.entries += 1;
        size.bytes += bytes;
        // A space that is over a lowered limit may still shrink.
        if size.entries as u64 > write.max_keys.max(before.entries as u64)
            || size.bytes as u64 > write.max_bytes.max(before.bytes as u64)
        {
            return Ok(Written::Full);
        }
        sqlx::query(
            "INSERT INTO plugin_values (tenant_id, plugin, name, bytes, expires_at_millis, value)
             VALUES ($1, $2, $3, $4, $5, $6)",
        )
        .bind(&space.tenant_id)
        .bind(&space.plugin)
        .bind(write.key.into_bytes())
        .bind(bytes)
        .bind(write.expires_at_millis.unwrap_or(i64::MAX))
        .bind(value)
        .execute(&mut *db)
        .await?;
    }
    sqlx::query(
        "UPDATE value_spaces SET entries = $3, bytes = $4 WHERE tenant_id = $1 AND plugin = $2",
    )
    .bind(&space.tenant_id)
    .bind(&space.plugin)
    .bind(size.entries)
    .bind(size.bytes)
    .execute(db)
    .await?;
    Ok(Written::Done)
}

/// Writing the space's row first makes its writers take turns, in a database that has several.
async fn lock(db: &mut AnyConnection, space: &ValueSpace) -> Result<Size> {
    let (entries, bytes) = sqlx::query_as(
        "INSERT INTO value_spaces (tenant_id, plugin, entries, bytes) VALUES ($1, $2, 0, 0)
         ON CONFLICT (tenant_id, plugin) DO UPDATE SET entries = value_spaces.entries
         RETURNING entries, bytes",
    )
    .bind(&space.tenant_id)
    .bind(&space.plugin)
    .fetch_one(db)
    .await?;
    Ok(Size { entries, bytes })
}

async fn read(
    db: &mut AnyConnection,
    space: &ValueSpace,
    key: &str,
    now: i64,
) -> Result<Option<Vec<u8>>> {
    let query = sqlx::query_scalar(
        "SELECT value FROM plugin_values
         WHERE tenant_id = $1 AND plugin = $2 AND name = $3 AND expires_at_millis > $4",
    );
    let query = query.bind(&space.tenant_id).bind(&space.plugin);
    let query = query.bind(key.as_bytes()).bind(now);
    Ok(query.fetch_optional(db).await?)
}

/// Returns the size of each value that it removed.
async fn remove_with_expired(
    db: &mut AnyConnection,
    space: &ValueSpace,
    key: &str,
    now: i64,
) -> Result<Vec<i64>> {
    // Two statements, so that each has its index.
    let named = sqlx::query_scalar(
        "DELETE FROM plugin_values WHERE tenant_id = $1 AND plugin = $2 AND name = $3
         RETURNING bytes",
    );
    let named = named.bind(&space.tenant_id).bind(&space.plugin);
    let mut sizes: Vec<i64> = named.bind(key.as_bytes()).fetch_all(&mut *db).await?;
    let expired = sqlx::query_scalar::<_, i64>(
        "DELETE FROM plugin_values WHERE tenant_id = $1 AND plugin = $2 AND expires_at_millis <= $3
         RETURNING bytes",
    );
    let expired = expired.bind(&space.tenant_id).bind(&space.plugin);
    sizes.extend(expired.bind(now).fetch_all(db).await?);
    Ok(sizes)
}

/// The first name that begins with `prefix` and comes after `after`, and one past the last.
pub(crate) fn name_range(prefix: &str, after: Option<&str>) -> (Vec<u8>, Vec<u8>) {
    let next = after.map(|after| [after.as_bytes(), &[0]].concat());
    let first = next.unwrap_or_default().max(prefix.as_bytes().to_vec());
    (first, [prefix.as_bytes(), &[AFTER_ALL_TEXT]].concat())
}

#[cfg(test)]
mod tests;

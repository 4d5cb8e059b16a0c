//! The files of plugins that a replica is about to add, so that the others compile them meanwhile.

use std::ops::RangeInclusive;

use sqlx::AnyConnection;

use crate::changes::{commit_change, last_change};
use crate::{Changed, Result, Store};

/// A file that is this old was left by a replica that died.
const ABANDONED_MILLIS: i64 = 3_600_000;

/// A plugin that is not in any record yet.
#[derive(Debug, PartialEq, Eq)]
pub struct UpcomingFile {
    /// JSON that only servers read.
    pub signatures: String,
    /// The `.wasm` file.
    pub bytes: Vec<u8>,
}

impl Store {
    /// Tells the other replicas of a file, and returns the number of that change.
    pub async fn announce_file(
        &self,
        replica: &str,
        owner: &str,
        file: UpcomingFile,
    ) -> Result<i64> {
        self.in_time(async move {
            let mut db = self.begin_change().await?;
            let now = self.clock(&mut db).await?;
            drop_abandoned(&mut db, now).await?;
            sqlx::query(
                "INSERT INTO upcoming_files
                 (number, owner, replica, announced_at_millis, ready, signatures, bytes)
                 VALUES ($1, $2, $3, $4, 0, $5, $6)",
            )
            .bind(last_change(&mut db).await?)
            .bind(owner)
            .bind(replica)
            .bind(now)
            .bind(file.signatures)
            .bind(file.bytes)
            .execute(&mut *db)
            .await?;
            commit_change(db, Changed::Upcoming, owner).await
        })
        .await
    }

    /// An owner's files that replicas other than this one announced in these changes, by number.
    pub async fn upcoming_files(
        &self,
        replica: &str,
        owner: &str,
        changes: RangeInclusive<i64>,
    ) -> Result<Vec<(i64, UpcomingFile)>> {
        self.in_time(async move {
            let rows: Vec<(i64, String, Vec<u8>)> = sqlx::query_as(
                "SELECT number, signatures, bytes FROM upcoming_files
                 WHERE replica <> $1 AND owner = $2 AND number BETWEEN $3 AND $4 ORDER BY number",
            )
            .bind(replica)
            .bind(owner)
            .bind(changes.start())
            .bind(changes.end())
            .fetch_all(&self.reads)
            .await?;
            let file = |(number, signatures, bytes)| (number, UpcomingFile { signatures, bytes });
            Ok(rows.into_iter().map(file).collect())
        })
        .await
    }

    /// Says that one more replica is done with a file.
    pub async fn mark_ready_for(&self, number: i64) -> Result<()> {
        let sql = "UPDATE upcoming_files SET ready = ready + 1 WHERE number = $1";
        self.write_upcoming(sql, number).await
    }

    /// How many have said so, unless the file has been withdrawn.
    pub async fn replicas_ready_for(&self, number: i64) -> Result<Option<i64>> {
        self.in_time(async move {
            let query = sqlx::query_scalar("SELECT ready FROM upcoming_files WHERE number = $1");
            Ok(query.bind(number).fetch_optional(&self.reads).await?)
        })
        .await
    }

    /// Drops a file once its plugin is about to be added, or was refused.
    pub async fn withdraw_file(&self, number: i64) -> Result<()> {
        let sql = "DELETE FROM upcoming_files WHERE number = $1";
        self.write_upcoming(sql, number).await
    }

    async fn write_upcoming(&self, sql: &'static str, number: i64) -> Result<()> {
        self.in_time(async move {
            sqlx::query(sql).bind(number).execute(&self.writes).await?;
            Ok(())
        })
        .await
    }
}

pub(crate) async fn drop_abandoned(db: &mut AnyConnection, now_millis: i64) -> Result<()> {
    let query = sqlx::query("DELETE FROM upcoming_files WHERE announced_at_millis < $1");
    query
        .bind(now_millis - ABANDONED_MILLIS)
        .execute(db)
        .await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Place, on_each_database};

    on_each_database!(a_file_is_shown_to_the_others_until_it_is_withdrawn_or_abandoned);

    async fn a_file_is_shown_to_the_others_until_it_is_withdrawn_or_abandoned(place: Place) {
        let store = place.open().await;
        let file = || UpcomingFile {
            signatures: "[]".to_owned(),
            bytes: b"\0asm".to_vec(),
        };
        let seen = async |replica, owner, changes| {
            store.upcoming_files(replica, owner, changes).await.unwrap()
        };
        for number in [1, 2] {
            assert_eq!(store.announce_file("a", "", file()).await.unwrap(), number);
        }
        let changes = store.changes_after(0).await.unwrap();
        assert_eq!((changes[0].number, changes[0].kind), (2, Changed::Upcoming));
        assert_eq!(store.live_revision("").await.unwrap(), 0);
        assert_eq!(seen("b", "", 2..=2).await, [(2, file())]);
        assert_eq!(seen("a", "", 1..=2).await, []);
        assert_eq!(seen("b", "default", 1..=2).await, []);

        store.mark_ready_for(1).await.unwrap();
        store.mark_ready_for(1).await.unwrap();
        assert_eq!(store.replicas_ready_for(1).await.unwrap(), Some(2));
        assert_eq!(store.replicas_ready_for(2).await.unwrap(), Some(0));
        store.withdraw_file(1).await.unwrap();
        assert_eq!(store.replicas_ready_for(1).await.unwrap(), None);
        assert_eq!(seen("b", "", 1..=9).await, [(2, file())]);

        let age = sqlx::query("UPDATE upcoming_files SET announced_at_millis = 0");
        age.execute(&store.writes).await.unwrap();
        store.announce_file("a", "", file()).await.unwrap();
        assert_eq!(seen("b", "", 1..=9).await, [(3, file())]);

        let owner = store
            .add_tenant("t", serde_json::json!({}))
            .await
            .unwrap()
            .id;
        let number = store.announce_file("a", &owner, file()).await.unwrap();
        store.remove_tenant(&owner).await.unwrap();
        assert_eq!(store.replicas_ready_for(number).await.unwrap(), None);
    }
}

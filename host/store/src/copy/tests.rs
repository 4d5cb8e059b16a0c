use super::*;
use crate::testing::{Place, on_each_database};
use crate::{Submission, ValueSpace};

/// Written by release 0.1.0. It never changes, and every later release must open it whole.
const FIRST_RELEASE: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../../tests/fixtures/store-0.1.0.db"
);

async fn contents(store: &Store) -> Vec<Vec<Vec<Cell>>> {
    let mut all = Vec::new();
    for table in &TABLES {
        let rows = sqlx::query(table.selection()).fetch_all(&store.reads).await;
        let mut rows = Vec::from_iter(rows.unwrap().iter().map(|row| table.cells(row).unwrap()));
        rows.sort();
        all.push(rows);
    }
    all
}

on_each_database!(
    the_first_release_s_store_opens_whole_and_is_copied_there_and_back,
    a_copy_is_of_one_moment_while_others_write
);

async fn the_first_release_s_store_opens_whole_and_is_copied_there_and_back(place: Place) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("old.db");
    std::fs::copy(FIRST_RELEASE, &path).unwrap();
    let (old, there) = (Store::open(&path).await.unwrap(), place.open().await);
    let counts = old.copy_to(&there).await.unwrap();
    let counts = Vec::from_iter(counts.into_iter().map(|(_, rows)| rows));
    assert_eq!(counts, [1, 2, 2, 1, 1, 11, 1, 1, 5, 1, 1, 1]);
    let back = Store::open(&folder.path().join("back.db")).await.unwrap();
    there.copy_to(&back).await.unwrap();
    assert!(contents(&back).await == contents(&old).await);

    let again = old.copy_to(&there).await.unwrap_err();
    assert!(again.to_string().contains("already has data"), "{again}");
    assert!(contents(&there).await == contents(&old).await);
}

async fn a_copy_is_of_one_moment_while_others_write(place: Place) {
    let store = place.open().await;
    let space = ValueSpace::new(DEFAULT_TENANT, "p", false);
    let submit = |ids: std::ops::Range<u32>| {
        let new = Submission {
            jobs: ids.map(|id| (id.to_string(), Vec::new())).collect(),
            wait_millis: 1000,
            keep_millis: 1000,
            max_unfinished: u64::MAX,
            max_bytes: u64::MAX,
        };
        store.submit_jobs(&space, new)
    };
    submit(0..450).await.unwrap();
    let writing = async {
        for id in 450..u32::MAX {
            submit(id..id + 1).await.unwrap();
        }
    };
    let target = Place::sqlite();
    let copy = target.open().await;
    tokio::select! {
        () = writing => unreachable!(),
        copied = store.copy_to(&copy) => drop(copied.unwrap()),
    }
    let totals = sqlx::query_as("SELECT unfinished, (SELECT COUNT(*) FROM jobs) FROM job_queues");
    let (kept, counted): (i64, i64) = totals.fetch_one(&copy.reads).await.unwrap();
    assert!(kept == counted && kept >= 450, "{kept} {counted}");
}

#[tokio::test]
async fn no_table_or_column_is_forgotten() {
    let place = Place::sqlite();
    let query = sqlx::query_as(
        "SELECT t.name, c.name FROM sqlite_schema t, pragma_table_info(t.name) c
         WHERE t.type = 'table'
         AND t.name NOT IN ('_sqlx_migrations', 'changes', 'counters', 'replicas', 'upcoming_files')
         ORDER BY 1, 2",
    );
    let found: Vec<(String, String)> = query.fetch_all(&place.open().await.reads).await.unwrap();
    let mut copied = Vec::new();
    for table in &TABLES {
        let named = |column: &str| (table.name.to_owned(), column.to_owned());
        copied.extend(table.columns().into_iter().map(named));
    }
    copied.sort();
    assert_eq!(found, copied);
}

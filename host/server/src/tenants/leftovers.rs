//! The usage of a replica that was stopped in an outage, kept in its data folder for its next start.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result};
use sconce_store::{Counts, Store, UsageBatch, UsageKey};

/// The day, the tenant's name and id, and the model; then the counts.
type Row = ([String; 4], [u64; 4]);

/// A writer, a number and rows.
type Batch = (String, i64, Vec<Row>);

/// Makes the file, whole or not at all.
pub(super) fn write(path: &Path, batches: &[UsageBatch]) -> io::Result<()> {
    let row = |(key, counts): (&UsageKey, &Counts)| -> Row {
        let UsageKey {
            day,
            tenant,
            tenant_id,
            model,
        } = key.clone();
        let Counts {
            generations,
            prompt_tokens,
            cached_tokens,
            output_tokens,
        } = *counts;
        (
            [day.to_string(), tenant, tenant_id, model],
            [generations, prompt_tokens, cached_tokens, output_tokens],
        )
    };
    let batch = |batch: &UsageBatch| -> Batch {
        let rows = batch.rows.iter().map(row).collect();
        (batch.writer.clone(), batch.number, rows)
    };
    let mut file = tempfile::NamedTempFile::new_in(path.with_file_name(""))?;
    file.write_all(&serde_json::to_vec(&Vec::from_iter(
        batches.iter().map(batch),
    ))?)?;
    file.as_file().sync_all()?;
    Ok(file.persist(path).map(drop)?)
}

/// Stores what the file has, if there is one, and removes it. A batch never counts twice, so this
/// may be interrupted.
pub async fn store_leftovers(path: &Path, store: &Store) -> Result<()> {
    let storing = async {
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            bytes => bytes?,
        };
        for (writer, number, kept) in serde_json::from_slice::<Vec<Batch>>(&bytes)? {
            let rows = kept.into_iter().map(parse).collect::<Result<_>>()?;
            store
                .add_usage(&UsageBatch {
                    writer,
                    number,
                    rows,
                })
                .await?;
        }
        anyhow::Ok(fs::remove_file(path)?)
    };
    let failure = || format!("cannot store the usage in {}", path.display());
    storing.await.with_context(failure)
}

fn parse(([day, tenant, tenant_id, model], counts): Row) -> Result<(UsageKey, Counts)> {
    let [generations, prompt_tokens, cached_tokens, output_tokens] = counts;
    let day = day.parse()?;
    Ok((
        UsageKey {
            day,
            tenant,
            tenant_id,
            model,
        },
        Counts {
            generations,
            prompt_tokens,
            cached_tokens,
            output_tokens,
        },
    ))
}

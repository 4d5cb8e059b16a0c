//! Work for later, which outlasts a crash. The manifest must ask for `jobs`, and the plugin must
//! export a [`Worker`](crate::Worker).

use crate::{Result, Value, context, json};

pub use crate::bindings::api::sconce::plugin::jobs::{
    Counts, Job, State, cancel, collect, count, find, get, remove, submit,
};

/// Queues one job, and returns its id, which cannot be guessed. `options` are those of [`submit`].
pub fn add(input: &[u8], options: &Value) -> Result<String> {
    let id = context::random_id("");
    submit(&[(id.clone(), input.to_vec())], &options.to_string())?;
    Ok(id)
}

/// Hands `each` every job whose id starts with `prefix`, in the order of their ids. `options` are
/// those of [`find`].
pub fn for_each(
    prefix: &str,
    options: &Value,
    mut each: impl FnMut(Job) -> Result<()>,
) -> Result<()> {
    let mut after = None;
    loop {
        let page = find(prefix, after.as_deref(), u32::MAX, &options.to_string())?;
        let Some(last) = page.last() else {
            return Ok(());
        };
        after = Some(last.id.clone());
        page.into_iter().try_for_each(&mut each)?;
    }
}

impl Counts {
    /// A key of `extra`, such as `ended_at_ms`; null if it is absent.
    pub fn detail(&self, key: &str) -> Value {
        json::key(&self.extra, key)
    }
}

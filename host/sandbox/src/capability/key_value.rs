//! Values that outlast a request, apart for each plugin and tenant.

use std::sync::Arc;
use std::time::SystemTime;

use super::over_limit;
use super::storage::{Space, Storage, Stored, check_key};
use crate::{Error, Plugin, Scope};

const MAX_VALUE_BYTES: usize = 1 << 20;
const MAX_KEYS: u64 = 10_000;
const MAX_LISTED_KEYS: usize = 1000;

/// Where plugins' values are kept. An entry that has expired counts as absent everywhere.
pub trait KeyValue: Send + Sync {
    /// The value of a key.
    fn get<'a>(&'a self, space: &'a Space, key: &'a str) -> Stored<'a, Option<Vec<u8>>>;

    /// Compares, checks the limits and writes, all in one step.
    fn write<'a>(&'a self, space: &'a Space, write: Write) -> Stored<'a, Written>;

    /// Up to `most` of the keys that start with `prefix` and come after `after`, by their bytes.
    fn list<'a>(
        &'a self,
        space: &'a Space,
        prefix: &'a str,
        after: Option<&'a str>,
        most: usize,
    ) -> Stored<'a, Vec<String>>;
}

/// A change to one key.
#[derive(Debug, Clone)]
pub struct Write {
    /// The key.
    pub key: String,
    /// `None` deletes it.
    pub value: Option<Vec<u8>>,
    /// What must be there for the change to be made.
    pub expected: Expected,
    /// Since the Unix epoch.
    pub expires_at_ms: Option<i64>,
    /// The most keys that the space may have afterwards.
    pub max_keys: u64,
    /// The most bytes that its keys and values may take afterwards.
    pub max_bytes: u64,
}

/// The condition of a [`Write`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Expected {
    /// There is none.
    Anything,
    /// The key has no value.
    Absent,
    /// The key has this value.
    Value(Vec<u8>),
}

/// What came of a [`Write`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Written {
    /// The change was made.
    Done,
    /// The condition did not hold.
    Mismatch,
    /// The space would pass a limit.
    Full,
}

impl Storage {
    pub(crate) fn open(scope: &Arc<Scope>, plugin: &Plugin) -> Result<Self, Error> {
        plugin.grants.key_value()?;
        Ok(Self::new(scope, plugin))
    }

    pub(crate) async fn get(self, key: String) -> Result<Option<Vec<u8>>, Error> {
        check_key(&key)?;
        self.call(|store, space| async move { store.get(&space, &key).await })
            .await
    }

    /// False if the key was not as expected.
    pub(crate) async fn write(
        self,
        key: String,
        expected: Expected,
        value: Option<Vec<u8>>,
        ttl_ms: Option<u64>,
    ) -> Result<bool, Error> {
        check_key(&key)?;
        let too_large = |value: &Vec<u8>| value.len() > MAX_VALUE_BYTES;
        if value.as_ref().is_some_and(too_large) {
            let message = format!("a value may have at most {MAX_VALUE_BYTES} bytes");
            return Err(over_limit(message));
        }
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let max_bytes = self.scope.sandbox.limits.storage_bytes as u64;
        let write = Write {
            key,
            value,
            expected,
            expires_at_ms: ttl_ms.map(|ttl| (now.as_millis() as i64).saturating_add_unsigned(ttl)),
            max_keys: MAX_KEYS,
            max_bytes,
        };
        let written = self.call(|store, space| async move { store.write(&space, write).await });
        match written.await? {
            Written::Done => Ok(true),
            Written::Mismatch => Ok(false),
            Written::Full => Err(over_limit(format!(
                "this plugin's storage is full: it holds at most {MAX_KEYS} keys and {max_bytes} \
                 bytes for each tenant; delete some"
            ))),
        }
    }

    pub(crate) async fn keys(
        self,
        prefix: String,
        after: Option<String>,
        most: usize,
    ) -> Result<Vec<String>, Error> {
        check_key(&prefix)?;
        after.as_deref().map_or(Ok(()), check_key)?;
        let most = most.min(MAX_LISTED_KEYS);
        self.call(move |store, space| async move {
            store.list(&space, &prefix, after.as_deref(), most).await
        })
        .await
    }

    async fn call<T, F>(self, call: impl FnOnce(Arc<dyn KeyValue>, Space) -> F) -> Result<T, Error>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, String>> + Send + 'static,
    {
        let store = self.scope.sandbox.key_value.clone();
        self.in_space(|space| call(store, space)).await
    }
}

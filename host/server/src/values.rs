//! The sandbox's key-value storage, on the store.

use sconce_sandbox::{Expected, KeyValue, Space, Stored, Write, Written};
use sconce_store::{self as store, Store, ValueSpace, ValueWrite};

/// Plugins' values, by tenant and plugin.
pub struct PluginValues(Store);

impl PluginValues {
    /// Keeps them in this store.
    pub fn new(store: Store) -> Self {
        Self(store)
    }
}

impl KeyValue for PluginValues {
    fn get<'a>(&'a self, space: &'a Space, key: &'a str) -> Stored<'a, Option<Vec<u8>>> {
        Box::pin(async move {
            let value = self.0.value(&stored(space), key).await;
            value.map_err(|error| error.to_string())
        })
    }

    fn write<'a>(&'a self, space: &'a Space, write: Write) -> Stored<'a, Written> {
        let write = ValueWrite {
            key: write.key,
            value: write.value,
            expected: match write.expected {
                Expected::Anything => store::Expected::Anything,
                Expected::Absent => store::Expected::Absent,
                Expected::Value(value) => store::Expected::Value(value),
            },
            expires_at_millis: write.expires_at_ms,
            max_keys: write.max_keys,
            max_bytes: write.max_bytes,
        };
        Box::pin(async move {
            match self.0.write_value(&stored(space), write).await {
                Ok(store::Written::Done) => Ok(Written::Done),
                Ok(store::Written::Mismatch) => Ok(Written::Mismatch),
                Ok(store::Written::Full) => Ok(Written::Full),
                Err(error) => Err(error.to_string()),
            }
        })
    }

    fn list<'a>(
        &'a self,
        space: &'a Space,
        prefix: &'a str,
        after: Option<&'a str>,
        most: usize,
    ) -> Stored<'a, Vec<String>> {
        Box::pin(async move {
            let keys = self.0.value_keys(&stored(space), prefix, after, most).await;
            keys.map_err(|error| error.to_string())
        })
    }
}

/// A space, as the store names it.
pub fn stored(space: &Space) -> ValueSpace {
    ValueSpace::new(&space.tenant, &space.plugin, space.own)
}

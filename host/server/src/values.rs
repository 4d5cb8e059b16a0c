//! The sandbox's key-value storage, on the store.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use sconce_sandbox::{Expected, KeyValue, Space, Stored, Write, Written};
use sconce_store::{self as store, Store, ValueSpace, ValueWrite};
use tokio::sync::{Mutex, OwnedMutexGuard};

const LANES: usize = 64;

/// Plugins' values, by tenant and plugin.
pub struct PluginValues {
    store: Store,
    /// A tenant's calls take turns in its lane, so a flood of them is one call ahead of others'.
    lanes: [Arc<Mutex<()>>; LANES],
    hasher: RandomState,
}

impl PluginValues {
    /// Keeps them in this store.
    pub fn new(store: Store) -> Self {
        Self {
            store,
            lanes: std::array::from_fn(|_| Arc::default()),
            hasher: RandomState::new(),
        }
    }

    async fn enter(&self, space: &Space) -> (OwnedMutexGuard<()>, ValueSpace) {
        let lane = self.hasher.hash_one(&space.tenant) as usize % LANES;
        let turn = self.lanes[lane].clone().lock_owned().await;
        (
            turn,
            ValueSpace::new(&space.tenant, &space.plugin, space.own),
        )
    }
}

impl KeyValue for PluginValues {
    fn get<'a>(&'a self, space: &'a Space, key: &'a str) -> Stored<'a, Option<Vec<u8>>> {
        Box::pin(async move {
            let (_turn, space) = self.enter(space).await;
            let value = self.store.value(&space, key).await;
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
            let (turn, space) = self.enter(space).await;
            let store = self.store.clone();
            // In a task of its own, so that a plugin that is stopped leaves no transaction open.
            let task = tokio::spawn(async move {
                let _turn = turn;
                store.write_value(&space, write).await
            });
            match task.await.map_err(|error| error.to_string())? {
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
            let (_turn, space) = self.enter(space).await;
            let keys = self.store.value_keys(&space, prefix, after, most).await;
            keys.map_err(|error| error.to_string())
        })
    }
}

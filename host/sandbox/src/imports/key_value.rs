//! The `key-value` interface.

use super::Fallible;
use crate::bindings::key_value::Host;
use crate::capability::storage::Storage;
use crate::instance::Guest;
use crate::{Error, Expected};

impl Host for Guest {
    async fn get(&mut self, key: String) -> Fallible<Option<Vec<u8>>> {
        self.with_storage(|storage| storage.get(key)).await
    }

    async fn set(&mut self, key: String, value: Vec<u8>, ttl_ms: Option<u64>) -> Fallible<()> {
        let set = |storage: Storage| storage.write(key, Expected::Anything, Some(value), ttl_ms);
        Ok(self.with_storage(set).await?.map(drop))
    }

    async fn delete(&mut self, key: String) -> Fallible<()> {
        let delete = |storage: Storage| storage.write(key, Expected::Anything, None, None);
        Ok(self.with_storage(delete).await?.map(drop))
    }

    async fn compare_and_swap(
        &mut self,
        key: String,
        expected: Option<Vec<u8>>,
        value: Option<Vec<u8>>,
        ttl_ms: Option<u64>,
    ) -> Fallible<bool> {
        let expected = expected.map_or(Expected::Absent, Expected::Value);
        self.with_storage(|storage| storage.write(key, expected, value, ttl_ms))
            .await
    }

    async fn keys(
        &mut self,
        prefix: String,
        after: Option<String>,
        most: u32,
    ) -> Fallible<Vec<String>> {
        self.with_storage(|storage| storage.keys(prefix, after, most as usize))
            .await
    }
}

impl Guest {
    async fn with_storage<T, F>(&mut self, call: impl FnOnce(Storage) -> F) -> Fallible<T>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let outcome = match Storage::open(self.scope(), self.plugin()) {
            Ok(storage) => call(storage).await,
            Err(error) => Err(error),
        };
        self.hand_over(outcome)
    }
}

//! A store of one test's own.

use std::path::PathBuf;

use tempfile::TempDir;

use crate::Store;

/// An empty store, and the folder that must outlive it.
pub async fn store() -> (Store, TempDir) {
    let folder = TempDir::new().unwrap();
    (Store::open(&path(&folder)).await.unwrap(), folder)
}

/// The store's file in its folder.
pub fn path(folder: &TempDir) -> PathBuf {
    folder.path().join("store.db")
}

//! The `files` interface.

use std::fs::File;
use std::path::Path;

use super::Fallible;
use crate::bindings::files::Host;
use crate::capability::files;
use crate::instance::Guest;

impl Host for Guest {
    async fn size(&mut self, folder: String, path: String) -> Fallible<u64> {
        let size = files::within(&self.warden, &folder, path, files::size).await;
        self.hand_over(size)
    }

    async fn read(
        &mut self,
        folder: String,
        path: String,
        offset: u64,
        most: u32,
    ) -> Fallible<Vec<u8>> {
        let read = move |root: &File, path: &Path| files::read(root, path, offset, most);
        let bytes = files::within(&self.warden, &folder, path, read).await;
        self.hand_over(bytes)
    }

    async fn entries(&mut self, folder: String, path: String) -> Fallible<Vec<String>> {
        let names = files::within(&self.warden, &folder, path, files::entries).await;
        self.hand_over(names)
    }
}

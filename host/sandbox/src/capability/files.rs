//! Reading below a granted folder.
//!
//! Every path is resolved from the folder's descriptor by cap-primitives, so neither `..` nor a
//! link leads out of it, even one that is changed meanwhile. No file stays open between calls.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::path::Path;

use cap_primitives::ambient_authority;
use cap_primitives::fs::{self as beneath, OpenOptions, OpenOptionsExt};
use rustix::fs::OFlags;

use super::{denied, over_limit};
use crate::Error;
use crate::instance::Warden;

const MAX_PATH_BYTES: usize = 4096;
const MAX_READ_BYTES: u32 = 4 << 20;
const MAX_ENTRIES: usize = 100_000;

/// Runs `read` on another thread, with the granted folder and the path below it.
pub(crate) async fn within<T: Send + 'static>(
    warden: &Warden,
    name: &str,
    path: String,
    read: impl FnOnce(&File, &Path) -> io::Result<T> + Send + 'static,
) -> Result<T, Error> {
    let root = warden.plugin.grants.folder(name)?.to_owned();
    if path.len() > MAX_PATH_BYTES {
        let message = format!("a path may have at most {MAX_PATH_BYTES} bytes");
        return Err(over_limit(message));
    }
    let name = name.to_owned();
    let read = warden.scope.account().offload(move || {
        let root = beneath::open_ambient_dir(&root, ambient_authority()).map_err(|error| {
            let message = format!("the folder that is granted as `{name}` cannot be read: {error}");
            Error::new(503, "storage_failed", message)
        })?;
        read(&root, Path::new(if path.is_empty() { "." } else { &path })).map_err(explain)
    });
    let (outcome, time) = read.await?;
    warden.meter.charge(time);
    outcome
}

pub(crate) fn size(root: &File, path: &Path) -> io::Result<u64> {
    Ok(open(root, path)?.metadata()?.len())
}

pub(crate) fn read(root: &File, path: &Path, offset: u64, most: u32) -> io::Result<Vec<u8>> {
    let mut file = open(root, path)?;
    file.seek(SeekFrom::Start(offset.min(file.metadata()?.len())))?;
    let mut bytes = Vec::new();
    file.take(most.min(MAX_READ_BYTES).into())
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub(crate) fn entries(root: &File, path: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in beneath::read_dir(root, path)? {
        let entry = entry?;
        let Ok(name) = entry.file_name().into_string() else {
            continue;
        };
        if names.len() == MAX_ENTRIES {
            return Err(ErrorKind::FileTooLarge.into());
        }
        let suffix = if entry.file_type()?.is_dir() { "/" } else { "" };
        names.push(name + suffix);
    }
    names.sort();
    Ok(names)
}

fn open(root: &File, path: &Path) -> io::Result<File> {
    // Opening a pipe would otherwise wait for its writer.
    let flags = (OFlags::NONBLOCK | OFlags::NOCTTY).bits() as i32;
    let file = beneath::open(
        root,
        path,
        OpenOptions::new().read(true).custom_flags(flags),
    )?;
    match file.metadata()?.is_file() {
        true => Ok(file),
        false => Err(ErrorKind::NotFound.into()),
    }
}

fn explain(error: io::Error) -> Error {
    match error.kind() {
        ErrorKind::PermissionDenied => {
            denied("the path leads out of the granted folder, or the server may not read it")
        }
        ErrorKind::NotFound
        | ErrorKind::NotADirectory
        | ErrorKind::InvalidInput
        | ErrorKind::InvalidFilename => {
            Error::new(404, "file_not_found", "there is no such file or folder")
        }
        ErrorKind::FileTooLarge => {
            over_limit(format!("the folder has more than {MAX_ENTRIES} entries"))
        }
        _ => Error::new(503, "storage_failed", format!("cannot read it: {error}")),
    }
}

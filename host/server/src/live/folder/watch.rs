//! Hears from the system when the plugins folder may hold something else, with no polling.
//!
//! Watching the folder alone would miss a change at the far end of a link, and the swap of a
//! link on the way, which is how Kubernetes and many deploy scripts replace files.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use notify::{Config, Event, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;

use super::scan::{is_read, plugin_paths};
use crate::registry::signature_path;

/// As many as Linux follows in one path.
const MAX_LINKS: usize = 40;

/// The paths on which the folder's contents depend. They have no links but in their last part.
#[derive(Clone, Default, PartialEq)]
struct Interest {
    /// Where the folder really is, if it is anywhere.
    folder: Option<PathBuf>,
    /// Links on the way, linked files, and where something is missing.
    entries: BTreeSet<PathBuf>,
}

/// Signals `changed` until the result is dropped. After a signal, watch anew and then read.
pub fn watch(folder: &Path, changed: &Arc<Notify>) -> notify::Result<RecommendedWatcher> {
    let interest = Interest::of(folder);
    let handler = {
        let (interest, changed) = (interest.clone(), changed.clone());
        move |event: notify::Result<Event>| {
            let matters = |event: Event| {
                event.need_rescan() || event.paths.iter().any(|path| interest.covers(path))
            };
            if event.map_or(true, matters) {
                changed.notify_one();
            }
        }
    };
    // Not opening and closing, or reading the files would be news too.
    let config = Config::default().with_event_kinds(EventKindMask::CORE);
    let mut watcher = RecommendedWatcher::new(handler, config)?;
    let parents = interest.entries.iter().filter_map(|entry| entry.parent());
    let watched = BTreeSet::from_iter(parents.chain(interest.folder.as_deref()))
        .into_iter()
        .try_for_each(|path| watcher.watch(path, RecursiveMode::NonRecursive));
    if Interest::of(folder) == interest {
        watched?;
    } else {
        // Something moved while the watches were being set.
        changed.notify_one();
    }
    Ok(watcher)
}

impl Interest {
    fn of(folder: &Path) -> Self {
        let mut interest = Self::default();
        let folder = std::path::absolute(folder).unwrap_or_else(|_| folder.to_owned());
        interest.folder = interest.follow(PathBuf::new(), &folder, &mut 0);
        for path in plugin_paths(&folder).unwrap_or_default() {
            for path in [signature_path(&path), path] {
                let file = interest.follow(PathBuf::new(), &path, &mut 0);
                interest.entries.extend(file);
            }
        }
        interest
    }

    /// Walks `path` from the real folder `at`, as the system would, and notes each link.
    fn follow(&mut self, mut at: PathBuf, path: &Path, links: &mut usize) -> Option<PathBuf> {
        for component in path.components() {
            let next = at.join(component);
            if component == Component::ParentDir {
                at.pop();
            } else if let Ok(target) = next.read_link() {
                self.entries.insert(next);
                *links += 1;
                at = (*links <= MAX_LINKS).then(|| self.follow(at, &target, links))??;
            } else if !next.exists() {
                self.entries.insert(next);
                return None;
            } else if component != Component::CurDir {
                at = next;
            }
        }
        Some(at)
    }

    fn covers(&self, path: &Path) -> bool {
        let folder = self.folder.as_deref();
        // A watched folder's own move or removal is reported under its path.
        let mut entries = self.entries.iter().map(PathBuf::as_path).chain(folder);
        entries.any(|entry| entry == path || entry.parent() == Some(path))
            || (path.parent() == folder && path.file_name().is_some_and(is_read))
    }
}

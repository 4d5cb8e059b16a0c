//! The `--plugins` folder: a file that is added, changed or deleted is a change like any other.

mod scan;
mod watch;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde_json::json;
use tokio::sync::Notify;
use tokio::time::timeout;
use utoipa::ToSchema;

pub use scan::Scan;

use super::plugins::{Candidate, FolderFile, Manner, Record, Subject};
use super::{Live, Result};

/// The folder is read once it has been still for this long, so that deleting a file and writing
/// it anew is one change. One that is never still is read anyway, after the longest wait.
const STILL: Duration = Duration::from_millis(200);
const LONGEST_WAIT: Duration = Duration::from_secs(3);

/// Why a file in the folder does not serve.
#[derive(Clone, PartialEq, Serialize, ToSchema)]
pub struct FileProblem {
    /// Its name in the folder. Empty if the folder itself is at fault.
    pub file: String,
    /// The plugin that it is, if its manifest could be read.
    pub plugin: Option<String>,
    /// What to fix.
    pub problem: String,
}

impl FileProblem {
    fn new(file: String, plugin: Option<&str>, problem: String) -> Self {
        let plugin = plugin.map(str::to_owned);
        Self {
            file,
            plugin,
            problem,
        }
    }
}

impl Live {
    /// The files in the folder that were refused.
    pub fn folder_problems(&self) -> Vec<FileProblem> {
        self.folder_problems.lock().clone()
    }

    /// Follows the folder for as long as the server runs.
    pub(super) async fn follow_folder(self: Arc<Self>, folder: PathBuf) {
        let changed = Arc::new(Notify::new());
        let mut watcher;
        loop {
            let (path, signal, sandbox) = (folder.clone(), changed.clone(), self.sandbox.clone());
            let looking = tokio::task::spawn_blocking(move || {
                let watcher = watch::watch(&path, &signal);
                (watcher, Scan::read(&path, sandbox.limits()))
            });
            let scan;
            (watcher, scan) = match looking.await {
                Ok(found) => found,
                Err(_) => return,
            };
            let mut problems = match scan {
                Ok(scan) => self.apply_scan(&scan).await,
                Err(problem) => vec![FileProblem::new(String::new(), None, problem)],
            };
            if let Err(cause) = &watcher {
                let problem = format!("changes go unnoticed, as it cannot be watched: {cause}");
                problems.push(FileProblem::new(String::new(), None, problem));
            }
            self.report_files(problems);

            tokio::select! {
                () = changed.notified() => {}
                () = self.retry_folder.notified() => {}
            }
            let settling = async { while timeout(STILL, changed.notified()).await.is_ok() {} };
            let _ = timeout(LONGEST_WAIT, settling).await;
        }
    }

    /// Makes the changes that a scan shows, and returns the problems that are left.
    pub(super) async fn apply_scan(self: &Arc<Self>, scan: &Scan) -> Vec<FileProblem> {
        let mut problems = scan.problems.clone();
        let state = self.state();
        let lost: Vec<_> = (state.plugins_of(None))
            .filter(|(id, entry)| scan.has_lost(&id.name, &entry.record))
            .filter_map(|(id, entry)| Some((id.name.clone(), entry.record.file.clone()?.name)))
            .collect();
        drop(state);
        for (plugin, file) in lost {
            if let Err(error) = self.drop_file(&plugin, &file).await {
                let problem = format!("{file} was deleted, but its plugin stays: {error}");
                problems.push(FileProblem::new(file, Some(&plugin), problem));
            }
        }
        for (plugin, (file, candidate)) in &scan.plugins {
            if let Err(error) = self.take_file(file, candidate).await {
                problems.push(FileProblem::new(file.clone(), Some(plugin), error.message));
            }
        }
        problems
    }

    /// Logs the problems that are new, and keeps them all for the listing.
    pub(super) fn report_files(&self, problems: Vec<FileProblem>) {
        let mut known = self.folder_problems.lock();
        for new in problems.iter().filter(|new| !known.contains(new)) {
            let (file, cause) = (new.file.as_str(), new.problem.as_str());
            tracing::error!(file, cause, "plugin file refused");
        }
        *known = problems;
    }

    async fn take_file(self: &Arc<Self>, name: &str, candidate: &Candidate) -> Result<()> {
        let subject = Subject::new(None, &candidate.name);
        let version = &candidate.version;
        let file = FolderFile {
            name: name.to_owned(),
            digest: version.digest.clone(),
        };
        let entry = self.entry(&subject.id).unwrap_or_default();
        let last = entry.record.file.as_ref();
        let mut signed = entry.record.clone();
        signed.add_signatures(version);
        if last == Some(&file) && signed == entry.record {
            return Ok(());
        }
        // A file that was only renamed must not undo a rollback or an upload.
        let is_new = last.is_none_or(|last| last.digest != file.digest);
        let take = |record: &mut Record| {
            record.file = Some(file.clone());
            record.add_signatures(version);
            match is_new {
                true => record.add(version.clone(), None, subject.history()),
                false => Ok(()),
            }
        };
        self.change(&subject, Manner::Adding(candidate), take)
            .await?;
        if is_new {
            let (plugin, label) = (candidate.name.as_str(), version.label.as_str());
            tracing::info!(plugin, version = label, file = name, "plugin found");
            let detail =
                json!({ "plugin": plugin, "version": label, "digest": file.digest, "file": name });
            self.access.audit.system("folder add", detail).await;
        }
        Ok(())
    }

    async fn drop_file(self: &Arc<Self>, plugin: &str, file: &str) -> Result<()> {
        let forget = |record: &mut Record| {
            record.drop_file();
            Ok(())
        };
        let subject = Subject::new(None, plugin);
        self.change(&subject, Manner::Removing, forget).await?;
        tracing::info!(plugin, file, "plugin file deleted");
        let detail = json!({ "plugin": plugin, "file": file });
        self.access.audit.system("folder remove", detail).await;
        Ok(())
    }
}

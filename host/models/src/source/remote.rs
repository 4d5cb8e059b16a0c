//! Talks to the hub: lists one commit of a repository, and downloads its files into the cache.
//!
//! The client has no timeouts. So each call runs on a thread of its own, which is left behind if
//! it falls silent.

use std::path::PathBuf;
use std::sync::mpsc::{self, Sender};
use std::{fs, io, thread};

use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClient, HFError, HFRepositorySync, HFResult, RepoTypeModel};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::cache::Snapshot;
use super::hub::Hub;
use crate::error::{Problem, quoted, shortened};
use crate::files;

/// Enough to ride out a dropped connection, and to fail within a second when there is no network.
const RETRIES: usize = 2;

const BAR: &str = "{msg} [{bar:30}] {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left";

/// The newest commit of a repository.
pub(super) struct Remote<'a> {
    hub: &'a Hub,
    repository: HFRepositorySync<RepoTypeModel>,
    pub snapshot: Snapshot,
    pub files: Vec<String>,
}

impl<'a> Remote<'a> {
    pub fn connect(hub: &'a Hub, id: &str) -> Result<Self, Problem> {
        let client = HFClient::builder()
            .endpoint(&hub.endpoint)
            .cache_dir(&hub.cache)
            .retry_max_attempts(RETRIES);
        let client = client.build_sync().map_err(|error| match error {
            HFError::Url(error) => format!("HF_ENDPOINT is not a URL: {error}"),
            error => format!("cannot set up a connection: {}", root_cause(&error)),
        })?;
        let (owner, name) = hf_hub::split_id(id);
        let repository = client.model(owner, name);

        let (sender, receiver) = mpsc::channel();
        let asked = repository.clone();
        thread::spawn(move || sender.send(asked.info().send()).is_ok());
        let info = match receiver.recv_timeout(hub.listing_timeout) {
            Ok(Ok(info)) => info,
            // The hub answers alike for a private model and for none.
            Ok(Err(
                HFError::RepoNotFound { .. }
                | HFError::AuthRequired { .. }
                | HFError::Forbidden { .. },
            )) => {
                return Err(
                    "it is not a file or folder, and the hub has no such model; check the name, \
                            or set HF_TOKEN if the model is private"
                        .into(),
                );
            }
            Ok(Err(error)) => return Err(describe(hub, &error)),
            Err(_) => {
                return Err(unreachable_hub(
                    hub,
                    &format!("no answer in {:?}", hub.listing_timeout),
                ));
            }
        };

        let snapshot = info
            .sha
            .and_then(|commit| Snapshot::new(&hub.cache, id, &commit));
        let files = info
            .siblings
            .into_iter()
            .flatten()
            .map(|file| file.rfilename);
        Ok(Self {
            hub,
            repository,
            snapshot: snapshot.ok_or("the hub's answer names no commit")?,
            files: files.filter(|name| files::stays_inside(name)).collect(),
        })
    }

    pub fn lists(&self, file: &str) -> bool {
        self.files.iter().any(|listed| listed == file)
    }

    /// Downloads those of the files that the cache lacks, if the repository has them all.
    pub fn download_all(&self, files: &[String]) -> Result<(), Problem> {
        if let Some(file) = files.iter().find(|file| !self.lists(file)) {
            return Err(format!(
                "the repository lacks {}, which the model needs",
                quoted(file)
            ));
        }
        for file in files.iter().filter(|file| !self.snapshot.has(file)) {
            self.download_whole(file)
                .map_err(|problem| format!("downloading {file} failed: {problem}"))?;
        }
        Ok(())
    }

    /// Records what lets the next start do without the network: the commit, and which of the
    /// `optional` files it lacks.
    pub fn finish(&self, optional: &[&str]) -> Result<(), Problem> {
        let mut absent = optional.iter().filter(|file| !self.lists(file));
        let noted = absent.try_for_each(|file| self.snapshot.note_absent(file));
        noted
            .and_then(|()| self.snapshot.make_current())
            .map_err(|error| unwritable_cache(self.hub, &error))
    }

    /// The client trusts any file that it once stored, and stores whatever body it gets, even an
    /// error page. So one of the wrong size is deleted, and asked for once more.
    fn download_whole(&self, file: &str) -> Result<(), Problem> {
        let mut problem = Problem::new();
        for _ in 0..2 {
            let (path, expected) = self.download(file)?;
            let size = path.metadata().map_err(|error| error.to_string())?.len();
            if expected == 0 || size == expected {
                return Ok(());
            }
            path.canonicalize()
                .and_then(fs::remove_file)
                .map_err(|error| unwritable_cache(self.hub, &error))?;
            problem = format!("the hub sent {size} bytes in place of {expected}; try again");
        }
        Err(problem)
    }

    /// Returns the file's path, and the size that the hub gave for it, or 0.
    fn download(&self, file: &str) -> Result<(PathBuf, u64), Problem> {
        let (sender, updates) = mpsc::channel();
        let (repository, name, commit) = (
            self.repository.clone(),
            file.to_owned(),
            self.snapshot.commit().to_owned(),
        );
        thread::spawn(move || {
            let request = repository.download_file().filename(name).revision(commit);
            let result = request.progress(Reporter(sender.clone())).send();
            sender.send(Update::Finished(result)).is_ok()
        });

        let style =
            ProgressStyle::with_template(BAR).unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = ProgressBar::new(0).with_style(style.progress_chars("=> "));
        let bar = bar
            .with_message(file.to_owned())
            .with_finish(ProgressFinish::AndClear);
        loop {
            match updates.recv_timeout(self.hub.stall_timeout) {
                Ok(Update::Started(bytes)) => {
                    // The bar is drawn only on a terminal, and a log should show the wait too.
                    if bar.is_hidden() {
                        tracing::info!(file, bytes, "downloading");
                    }
                    bar.set_length(bytes);
                }
                Ok(Update::Reached(bytes)) => bar.set_position(bytes),
                Ok(Update::Finished(Ok(path))) => return Ok((path, bar.length().unwrap_or(0))),
                Ok(Update::Finished(Err(error))) => return Err(describe(self.hub, &error)),
                Err(_) => {
                    return Err(unreachable_hub(
                        self.hub,
                        &format!("no data for {:?}", self.hub.stall_timeout),
                    ));
                }
            }
        }
    }
}

enum Update {
    Started(u64),
    Reached(u64),
    Finished(HFResult<PathBuf>),
}

struct Reporter(Sender<Update>);

impl ProgressHandler for Reporter {
    fn on_progress(&self, event: &ProgressEvent) {
        let update = match event {
            ProgressEvent::Download(DownloadEvent::Start { total_bytes, .. }) => {
                Update::Started(*total_bytes)
            }
            ProgressEvent::Download(DownloadEvent::AggregateProgress {
                bytes_completed, ..
            }) => Update::Reached(*bytes_completed),
            ProgressEvent::Download(DownloadEvent::Progress { files }) if !files.is_empty() => {
                Update::Reached(files[0].bytes_completed)
            }
            _ => return,
        };
        // Nobody listens to a download that was given up on.
        self.0.send(update).ok();
    }
}

fn describe(hub: &Hub, error: &HFError) -> Problem {
    match error {
        HFError::AuthRequired { .. } | HFError::Forbidden { .. } => {
            "the model is gated; accept its terms on the hub, and set HF_TOKEN".into()
        }
        HFError::Request { source, .. } if source.is_decode() => {
            format!(
                "the answer from {} was cut off or garbled ({}); try again",
                address(hub),
                root_cause(error)
            )
        }
        HFError::Request { .. } => unreachable_hub(hub, &root_cause(error)),
        HFError::RateLimited { .. } => {
            "the hub is limiting requests; wait a few minutes, or set HF_TOKEN".into()
        }
        HFError::Http { context } => {
            format!("the hub answered {}; try again later", context.status)
        }
        HFError::CacheLockTimeout { .. } => {
            "another program is downloading it; try again when that is done".into()
        }
        HFError::Io(error) => unwritable_cache(hub, error),
        error => shortened(&error.to_string()),
    }
}

fn unreachable_hub(hub: &Hub, cause: &str) -> Problem {
    format!(
        "cannot reach {} ({cause}); check the network, or give a local folder or .gguf file",
        address(hub)
    )
}

fn unwritable_cache(hub: &Hub, error: &io::Error) -> Problem {
    format!(
        "cannot write to the cache at {} ({error}); HF_HOME sets another place",
        hub.cache.display()
    )
}

/// The endpoint, less any password in it.
fn address(hub: &Hub) -> &str {
    hub.endpoint.rsplit('@').next().unwrap_or_default()
}

fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    shortened(&error.to_string())
}

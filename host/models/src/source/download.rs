//! Downloads one file into the cache. It goes on from where an earlier try ended, and a file is
//! put in its place only once it is known to be whole.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::thread;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use reqwest::{Method, Response, StatusCode};

use super::blob::Blob;
use super::http::header;
use super::remote::Remote;
use crate::error::Problem;

/// How often in a row a request may bring nothing new.
const TRIES: u32 = 3;

const BAR: &str = "{msg} [{bar:30}] {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left";

enum Failure {
    /// Another try may do better.
    Passing(Problem),
    Lasting(Problem),
}

impl Remote<'_> {
    /// Leaves the file in the snapshot, checked against the hub's size and hash.
    pub fn download(&self, file: &str) -> Result<(), Problem> {
        let blob = self.persist(|| 0, || self.describe(file))?;
        let unwritable = |error| self.unwritable(error);
        let _lock = self.snapshot.lock(&blob.name).map_err(unwritable)?;
        if blob
            .matches(&self.snapshot.folder().join(file))
            .map_err(unwritable)?
        {
            return Ok(());
        }
        let whole = self.snapshot.blob_path(&blob.name).map_err(unwritable)?;
        if !blob.matches(&whole).map_err(unwritable)? {
            let part = whole.with_extension("incomplete");
            self.fill_and_check(file, &blob, &part)?;
            fs::rename(&part, &whole).map_err(unwritable)?;
        }
        self.snapshot.link(file, &blob.name).map_err(unwritable)
    }

    fn describe(&self, file: &str) -> Result<Blob, Failure> {
        let response = self.ask(&Method::HEAD, file, 0).map_err(Failure::Passing)?;
        if response.status().as_u16() >= 400 {
            return Err(self.failure(&response));
        }
        let vague = || Failure::Lasting("the hub gives no ETag and size for it".into());
        Blob::described_by(&response).ok_or_else(vague)
    }

    /// What an earlier try left may be what is wrong, so a bad file gets one fresh start.
    fn fill_and_check(&self, file: &str, blob: &Blob, part: &Path) -> Result<(), Problem> {
        let style =
            ProgressStyle::with_template(BAR).unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = ProgressBar::new(blob.size)
            .with_style(style.progress_chars("=> "))
            .with_message(file.to_owned())
            .with_finish(ProgressFinish::AndClear);
        for _ in 0..2 {
            // The bar is drawn only on a terminal, and a log should show the wait too.
            if bar.is_hidden() {
                tracing::info!(
                    file,
                    bytes = blob.size,
                    kept = length_of(part),
                    "downloading"
                );
            }
            self.persist(
                || length_of(part),
                || self.fill(file, blob.size, part, &bar),
            )?;
            if blob.matches(part).map_err(|error| self.unwritable(error))? {
                return Ok(());
            }
            fs::remove_file(part).map_err(|error| self.unwritable(error))?;
        }
        Err(
            "what arrived does not have the hash that the hub gives for it; try again, and check \
             any proxy or mirror on the way"
                .into(),
        )
    }

    /// Tries for as long as `progress` keeps rising, with a pause after each try that it does not.
    fn persist<T>(
        &self,
        progress: impl Fn() -> u64,
        attempt: impl Fn() -> Result<T, Failure>,
    ) -> Result<T, Problem> {
        let (mut best, mut idle_tries) = (progress(), 0);
        loop {
            let problem = match attempt() {
                Ok(done) => return Ok(done),
                Err(Failure::Lasting(problem)) => return Err(problem),
                Err(Failure::Passing(problem)) => problem,
            };
            idle_tries = if progress() > best { 0 } else { idle_tries + 1 };
            best = best.max(progress());
            match (idle_tries, best) {
                (TRIES, 0) => return Err(problem),
                (TRIES, _) => return Err(format!("{problem}; the next try goes on from there")),
                _ => thread::sleep(self.hub.retry_pause * idle_tries),
            }
        }
    }

    /// One request, for all that `part` lacks.
    fn fill(&self, file: &str, size: u64, part: &Path, bar: &ProgressBar) -> Result<(), Failure> {
        let unwritable = |error| Failure::Lasting(self.unwritable(error));
        let mut output = File::options()
            .create(true)
            .append(true)
            .open(part)
            .map_err(unwritable)?;
        let mut held = length_of(part);
        if held >= size {
            return Ok(());
        }
        let mut response = self
            .ask(&Method::GET, file, held)
            .map_err(Failure::Passing)?;
        let range = header(&response, "content-range").unwrap_or_default();
        match response.status() {
            StatusCode::PARTIAL_CONTENT if range.starts_with(&format!("bytes {held}-")) => {}
            // A server may ignore the range, and send it all.
            StatusCode::OK => {
                if let Some(sent) = response.content_length().filter(|&sent| sent != size) {
                    let problem = format!("the hub sent {sent} bytes in place of {size}");
                    return Err(Failure::Passing(problem));
                }
                output.set_len(0).map_err(unwritable)?;
                held = 0;
            }
            StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE => {
                output.set_len(0).map_err(unwritable)?;
                return Err(Failure::Passing("the hub sent the wrong part of it".into()));
            }
            _ => return Err(self.failure(&response)),
        }
        bar.set_position(held);
        bar.reset_eta();
        while held < size {
            let piece = self.http.read(&mut response).map_err(Failure::Passing)?;
            let piece = piece.ok_or_else(|| Failure::Passing("the answer was cut off".into()))?;
            output.write_all(&piece).map_err(unwritable)?;
            held += piece.len() as u64;
            bar.set_position(held);
        }
        output.sync_all().map_err(unwritable)
    }

    fn failure(&self, response: &Response) -> Failure {
        match response.status().is_server_error() {
            true => Failure::Passing(self.explain(response)),
            false => Failure::Lasting(self.explain(response)),
        }
    }
}

fn length_of(path: &Path) -> u64 {
    path.metadata().map_or(0, |found| found.len())
}

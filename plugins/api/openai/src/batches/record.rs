//! What is kept of a batch, under `batches/KEY`. Its progress is read from its jobs, so no crash can
//! set the two apart. Once they have all ended, the outcome is written here.

use sconce_sdk::jobs::{self, Counts};
use sconce_sdk::{Result, Value, context, json, key_value};

use super::output::{self, ERRORS, OUTPUT};
use crate::pieces;

pub const PREFIX: &str = "batches/";

/// A batch that has no jobs after this long was interrupted while it was made.
const SUBMIT_SECONDS: u64 = 600;

#[derive(Clone)]
pub struct Record {
    pub key: String,
    /// `batch` is what clients see. `kept_until` is in seconds. Once the batch has ended,
    /// `ended_at` says when, and `files` has the size of each file that is left.
    value: Value,
}

impl Record {
    /// Stores a new batch. Its jobs come next.
    pub fn create(key: String, batch: Value, kept_until: u64) -> Result<Self> {
        let value = json!({ "batch": batch, "kept_until": kept_until });
        let record = Self { key, value };
        pieces::set(
            &record.place(),
            record.value.to_string().as_bytes(),
            record.ttl_ms(),
        )?;
        Ok(record)
    }

    /// The batch as it is now.
    pub fn load(key: &str) -> Result<Option<Self>> {
        let value = key_value::get_json(&format!("{PREFIX}{key}"))?;
        let key = key.to_owned();
        let record = value.is_object().then_some(Self { key, value });
        record.map(Self::catch_up).transpose()
    }

    pub fn into_batch(mut self) -> Value {
        self.value["batch"].take()
    }

    /// The prefix of its jobs' ids.
    pub fn jobs(&self) -> String {
        format!("{}/", self.key)
    }

    pub fn place(&self) -> String {
        format!("{PREFIX}{}", self.key)
    }

    pub fn status(&self) -> &str {
        self.value["batch"]["status"].as_str().unwrap_or_default()
    }

    pub fn has_ended(&self) -> bool {
        self.ended_at() > 0
    }

    pub fn ended_at(&self) -> u64 {
        self.value["ended_at"].as_u64().unwrap_or(0)
    }

    pub fn kept_until(&self) -> u64 {
        self.value["kept_until"].as_u64().unwrap_or(0)
    }

    pub fn file_id(&self, word: &str) -> String {
        format!("file-{}-{word}", self.key)
    }

    pub fn file_bytes(&self, word: &str) -> Option<u64> {
        self.value["files"][word].as_u64()
    }

    /// With its last file, a batch's jobs go too.
    pub fn delete_file(mut self, word: &str) -> Result<()> {
        self.update(|value| value["files"][word] = Value::Null)?;
        match self.file_bytes(OUTPUT.0).or(self.file_bytes(ERRORS.0)) {
            Some(_) => Ok(()),
            None => jobs::remove(&self.jobs()),
        }
    }

    pub fn cancel(mut self) -> Result<Self> {
        self.update(|value| {
            if value["batch"]["status"] == "in_progress" {
                value["batch"]["status"] = "cancelling".into();
                value["batch"]["cancelling_at"] = (context::now_ms() / 1000).into();
            }
        })?;
        self.catch_up()
    }

    fn catch_up(mut self) -> Result<Self> {
        if self.has_ended() {
            return Ok(self);
        }
        // Each time, since a job that was running may have been put back.
        if self.status() == "cancelling" {
            jobs::cancel(&self.jobs())?;
        }
        let counts = jobs::count(&self.jobs())?;
        let age = (context::now_ms() / 1000).saturating_sub(self.created_at());
        let is_unborn = counts.done + counts.failed == 0 && age < SUBMIT_SECONDS;
        if counts.queued + counts.running > 0 || is_unborn {
            set_counts(&mut self.value, &counts);
            if counts.queued > 0 && counts.detail("full") == true {
                self.report_full_storage();
            }
        } else {
            self.end(&counts)?;
        }
        Ok(self)
    }

    /// For as long as it lasts, so it is not stored.
    fn report_full_storage(&mut self) {
        let message = "the batch waits, since this tenant's results fill the server's --job-storage; \
                       delete the result files of earlier batches, or cancel this one to get its own";
        let errors = &mut self.value["batch"]["errors"];
        let mut data = errors["data"].as_array().cloned().unwrap_or_default();
        data.insert(0, json!({ "code": "job_storage_full", "message": message }));
        *errors = json!({ "object": "list", "data": data });
    }

    fn end(&mut self, counts: &Counts) -> Result<()> {
        let mut error_bytes = 0;
        output::lines(&self.jobs(), ERRORS.1, |line| {
            error_bytes += line.len() as u64;
            Ok(())
        })?;
        let output_bytes = counts.detail("result_bytes").as_u64().unwrap_or(0);
        let files = [(OUTPUT.0, output_bytes), (ERRORS.0, error_bytes)];
        let files = files.map(|(word, bytes)| (word, bytes, self.file_id(word)));
        let last = counts.detail("ended_at_ms").as_u64();
        let ended_at = last.map_or(self.created_at(), |ms| ms / 1000);
        self.update(|value| {
            if value["ended_at"].is_u64() {
                return;
            }
            let status = match () {
                () if last.is_none() => "failed",
                () if value["batch"]["status"] == "cancelling" => "cancelled",
                () if counts.detail("expired") != 0 => "expired",
                () => "completed",
            };
            set_counts(value, counts);
            value["ended_at"] = ended_at.into();
            value["batch"]["status"] = status.into();
            value["batch"][format!("{status}_at")] = ended_at.into();
            for (word, bytes, id) in files.iter().filter(|(_, bytes, _)| *bytes > 0) {
                value["files"][word] = json!(bytes);
                value["batch"][format!("{word}_file_id")] = json!(id);
            }
        })
    }

    fn update(&mut self, change: impl Fn(&mut Value)) -> Result<()> {
        let (place, ttl_ms) = (self.place(), self.ttl_ms());
        self.value = pieces::making_room(&place, || {
            key_value::update_json(&place, Some(ttl_ms), |mut value| {
                // It has expired this moment.
                if value.is_null() {
                    value = self.value.clone();
                }
                change(&mut value);
                Ok(value)
            })
        })?;
        Ok(())
    }

    fn created_at(&self) -> u64 {
        self.value["batch"]["created_at"].as_u64().unwrap_or(0)
    }

    fn ttl_ms(&self) -> u64 {
        (self.kept_until() * 1000).saturating_sub(context::now_ms())
    }
}

fn set_counts(record: &mut Value, counts: &Counts) {
    let shown = &mut record["batch"]["request_counts"];
    (shown["completed"], shown["failed"]) = (counts.done.into(), counts.failed.into());
}

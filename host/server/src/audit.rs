//! The record of what was changed, and of who was turned away from changing it.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::Instant;

use sconce_store::{AuditEntry, KEY_PREFIX, Store};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::data_folder::TOKEN_PREFIX;
use crate::tenants::Bucket;

/// Anyone can cause a refusal, and each entry is a write to the disk.
const REFUSALS_PER_MINUTE: u64 = 60;

/// What is kept of each tenant's entries, and of those with no known actor.
const ENTRIES_PER_OUTSIDER: u32 = 10_000;

/// The entries that wait in memory while the store cannot be written.
const MAX_BACKLOG: usize = 1000;

const MAX_TEXT_CHARS: usize = 500;
const HIDDEN: &str = "[secret]";

/// Who did something.
pub enum Actor<'a> {
    /// The holder of the admin token.
    Admin,
    /// The server, by itself.
    System,
    /// The holder of one of this tenant's keys.
    Tenant(&'a str),
    /// Someone with neither.
    Unknown,
}

/// One thing to record.
pub struct Event<'a> {
    /// Who did it.
    pub actor: Actor<'a>,
    /// Empty if no request caused it.
    pub request_id: &'a str,
    /// The other end of the request's connection.
    pub address: Option<IpAddr>,
    /// Such as `POST /admin/keys`.
    pub action: &'a str,
    /// Of the response.
    pub status: Option<u16>,
    /// The code of the response's error.
    pub error: Option<&'a str>,
    /// An object.
    pub detail: Value,
}

/// Writes each event to the store and to the server's log.
pub struct AuditLog {
    store: Store,
    admin_token: String,
    /// Tenants' refusals, then everyone else's.
    refusals: [parking_lot::Mutex<Refusals>; 2],
    writer: Mutex<Writer>,
}

#[derive(Default)]
struct Refusals {
    recent: Bucket,
    skipped: u64,
}

#[derive(Default)]
struct Writer {
    backlog: VecDeque<AuditEntry>,
    last_micros: i64,
}

impl AuditLog {
    /// The token is given so that it can be kept out.
    pub fn new(store: Store, admin_token: &str) -> Self {
        Self {
            store,
            admin_token: admin_token.to_owned(),
            refusals: Default::default(),
            writer: Mutex::default(),
        }
    }

    /// Records a change that no request asked for.
    pub async fn system(&self, action: &str, detail: Value) {
        let event = Event {
            actor: Actor::System,
            request_id: "",
            address: None,
            action,
            status: None,
            error: None,
            detail,
        };
        self.record(event).await;
    }

    /// Returns once the entry is on the disk, or has been set aside because the disk is full.
    pub async fn record(&self, mut event: Event<'_>) {
        let (actor, refusals) = match event.actor {
            Actor::Admin => ("admin".to_owned(), None),
            Actor::System => ("system".to_owned(), None),
            Actor::Tenant(name) => (format!("tenant:{name}"), Some(&self.refusals[0])),
            Actor::Unknown => ("unknown".to_owned(), Some(&self.refusals[1])),
        };
        if let Some(refusals) = refusals.filter(|_| event.error.is_some()) {
            match refusals.lock().admit() {
                None => return,
                Some(0) => {}
                Some(skipped) => event.detail = json!({ "refusals_skipped": skipped }),
            }
        }
        self.hide_within(&mut event.detail);
        let mut writer = self.writer.lock().await;
        // The time also orders and pages the log, so no two entries may share one.
        writer.last_micros = jiff::Timestamp::now()
            .as_microsecond()
            .max(writer.last_micros + 1);
        let entry = AuditEntry {
            at_micros: writer.last_micros,
            request_id: event.request_id.to_owned(),
            actor: actor.clone(),
            address: event.address.map(|address| address.to_string()),
            action: self.hide(event.action),
            status: event.status,
            error: event.error.map(str::to_owned),
            detail: event.detail,
        };
        log(&entry);
        if writer.backlog.len() == MAX_BACKLOG {
            writer.drop_least_important();
        }
        writer.backlog.push_back(entry);
        if writer.write(&self.store).await && refusals.is_some() {
            // If this fails, the next one does its work.
            let _ = self.store.trim_audit(&actor, ENTRIES_PER_OUTSIDER).await;
        }
    }

    /// The newest entries from before a time, the newest first.
    pub async fn read(
        &self,
        actor: Option<&str>,
        before_micros: i64,
        limit: u32,
    ) -> sconce_store::Result<Vec<AuditEntry>> {
        let writer = self.writer.lock().await;
        let stored = self.store.audit(actor, before_micros, limit).await?;
        let waiting = writer.backlog.iter().rev().filter(|entry| {
            entry.at_micros < before_micros && actor.is_none_or(|actor| entry.actor == actor)
        });
        let entries = waiting.cloned().chain(stored);
        Ok(entries.take(limit as usize).collect())
    }

    /// Tries again to write what a full disk held back.
    pub async fn flush(&self) {
        self.writer.lock().await.write(&self.store).await;
    }

    /// A short form of the text, less any key or token that was pasted into it by mistake.
    pub fn hide(&self, text: &str) -> String {
        let mut text = text.replace(&self.admin_token, HIDDEN);
        for prefix in [KEY_PREFIX, TOKEN_PREFIX] {
            let mut parts = text.split(prefix);
            let first = parts.next().unwrap_or_default().to_owned();
            text = parts.fold(first, |text, part| {
                text + HIDDEN + part.trim_start_matches(|c: char| c.is_ascii_alphanumeric())
            });
        }
        text.chars().take(MAX_TEXT_CHARS).collect()
    }

    fn hide_within(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.hide(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.hide_within(item)),
            Value::Object(map) => map.values_mut().for_each(|item| self.hide_within(item)),
            _ => {}
        }
    }
}

impl Refusals {
    /// If this one is to be recorded, the number that were not since the last that was.
    fn admit(&mut self) -> Option<u64> {
        let (limit, now) = (Some(REFUSALS_PER_MINUTE), Instant::now());
        if self.recent.wait(1, limit, now).is_some() {
            self.skipped += 1;
            return None;
        }
        self.recent.add(1, limit, now);
        Some(std::mem::take(&mut self.skipped))
    }
}

impl Writer {
    /// Whether the backlog is now empty.
    async fn write(&mut self, store: &Store) -> bool {
        if !self.backlog.is_empty() {
            match store.add_audit(self.backlog.make_contiguous()).await {
                Ok(()) => self.backlog.clear(),
                Err(cause) => tracing::warn!(%cause, "the audit log is waiting in memory"),
            }
        }
        self.backlog.is_empty()
    }

    /// The oldest refusal, or else the oldest entry.
    fn drop_least_important(&mut self) {
        let refusal = self.backlog.iter().position(|entry| entry.error.is_some());
        self.backlog.remove(refusal.unwrap_or(0));
    }
}

fn log(entry: &AuditEntry) {
    tracing::info!(
        id = entry.request_id,
        actor = entry.actor,
        action = entry.action,
        status = entry.status,
        error = entry.error,
        detail = entry.detail.to_string(),
        "audit"
    );
}

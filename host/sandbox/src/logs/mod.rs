//! Each plugin's recent log lines and failures, in memory.

mod stream;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use utoipa::ToSchema;

pub(crate) use stream::{OutputLog, Unfinished};

/// A longer line is cut.
pub(crate) const MAX_LINE_BYTES: usize = 8 << 10;

/// What a line takes beyond its texts.
const LINE_OVERHEAD_BYTES: usize = 256;

const MAX_PLUGIN_BYTES: usize = 256 << 10;
const MAX_OPERATOR_BYTES: usize = 16 << 20;
const MAX_TENANT_BYTES: usize = 1 << 20;
const MAX_ALL_TENANTS_BYTES: usize = 32 << 20;

/// How much a line matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    /// For the plugin's author.
    Debug,
    /// The normal course of things.
    Info,
    /// Something that an operator may want to fix.
    Warn,
    /// A failure.
    Error,
}

/// Where a line came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum LogSource {
    /// The plugin's `context.log`.
    Log,
    /// Its standard output.
    Stdout,
    /// Its standard error.
    Stderr,
    /// The host, on why the plugin failed.
    Failure,
    /// The host, on what it refused the plugin.
    Host,
}

/// What a plugin said, or what the host said of it.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct LogMessage {
    /// How much it matters.
    pub level: LogLevel,
    /// Where it came from.
    pub source: LogSource,
    /// It may have any characters, line breaks among them.
    pub text: String,
    /// For a trap, the innermost functions, one a line, if the plugin's file names them.
    pub place: Option<String>,
}

/// One line of a plugin's log.
#[derive(Debug, Serialize, ToSchema)]
pub struct LogLine {
    /// One more than the line before it.
    pub number: u64,
    /// When it was written.
    #[schema(format = DateTime)]
    pub at: String,
    /// Its request's or job's id, or `trial`.
    pub request_id: String,
    /// Whom the plugin ran for.
    pub tenant: String,
    /// The manifest's `version` of the plugin that ran.
    pub version: String,
    /// What it says.
    #[serde(flatten)]
    pub message: LogMessage,
}

/// The lines after a given one.
#[derive(Debug, Default, Serialize, ToSchema)]
pub struct LogPage {
    /// The oldest first.
    #[schema(value_type = Vec<LogLine>)]
    pub lines: Vec<Arc<LogLine>>,
    /// The number of the newest line, to read on from.
    pub last: u64,
    /// How many of the lines that were asked for are no longer kept.
    pub missed: u64,
}

/// The logs of every plugin. No tenant's lines can push out the operator's.
#[derive(Default)]
pub struct PluginLogs(Mutex<Owners>);

#[derive(Default)]
struct Owners {
    operator: Rings,
    /// By their [`Owner`](sconce_engine::Owner) names, which are never used again.
    tenants: HashMap<String, Rings>,
    tenants_bytes: usize,
}

/// One owner's plugins, by name.
#[derive(Default)]
struct Rings {
    by_name: HashMap<String, Ring>,
    bytes: usize,
}

#[derive(Default)]
struct Ring {
    lines: VecDeque<Arc<LogLine>>,
    last: u64,
    bytes: usize,
}

impl LogMessage {
    pub(crate) fn new(level: LogLevel, source: LogSource, text: &str) -> Self {
        Self {
            level,
            source,
            text: clip(text, MAX_LINE_BYTES),
            place: None,
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        LINE_OVERHEAD_BYTES + self.text.len() + self.place.as_ref().map_or(0, String::len)
    }
}

impl PluginLogs {
    /// Reads a log of a tenant's own plugin, or of the operator's. `None` if it has no lines.
    pub fn read(&self, owner: Option<&str>, plugin: &str, after: u64) -> Option<LogPage> {
        let owners = self.0.lock();
        let rings = owner.map_or(Some(&owners.operator), |id| owners.tenants.get(id))?;
        let Ring { lines, last, .. } = rings.by_name.get(plugin)?;
        // A number from beyond the end is from before a restart.
        let wanted = last.checked_sub(after).unwrap_or(*last);
        let kept = wanted.min(lines.len() as u64);
        let first = lines.len() - kept as usize;
        Some(LogPage {
            lines: lines.range(first..).cloned().collect(),
            last: *last,
            missed: wanted - kept,
        })
    }

    /// Drops the logs of the tenants that are gone.
    pub fn retain_tenants(&self, exists: impl Fn(&str) -> bool) {
        let mut owners = self.0.lock();
        owners.tenants.retain(|id, _| exists(id));
        owners.tenants_bytes = owners.tenants.values().map(|rings| rings.bytes).sum();
    }

    /// Gives the line its number.
    pub(crate) fn add(&self, owner: Option<&str>, plugin: &str, line: LogLine) {
        let owners = &mut *self.0.lock();
        let Some(owner) = owner else {
            return owners.operator.add(plugin, line, MAX_OPERATOR_BYTES);
        };
        let rings = owners.tenants.entry(owner.to_owned()).or_default();
        owners.tenants_bytes -= rings.bytes;
        rings.add(plugin, line, MAX_TENANT_BYTES);
        owners.tenants_bytes += rings.bytes;
        while owners.tenants_bytes > MAX_ALL_TENANTS_BYTES
            && let Some(largest) = owners.tenants.values_mut().max_by_key(|rings| rings.bytes)
        {
            owners.tenants_bytes -= largest.shed();
        }
    }
}

impl Rings {
    fn add(&mut self, plugin: &str, mut line: LogLine, most_bytes: usize) {
        let ring = self.by_name.entry(plugin.to_owned()).or_default();
        ring.last += 1;
        line.number = ring.last;
        ring.bytes += line.message.bytes();
        self.bytes += line.message.bytes();
        ring.lines.push_back(Arc::new(line));
        self.bytes -= ring.shrink_to(MAX_PLUGIN_BYTES);
        while self.bytes > most_bytes {
            self.shed();
        }
    }

    /// Drops the older half of the longest log, and returns the bytes that are freed.
    fn shed(&mut self) -> usize {
        let longest = self.by_name.values_mut().max_by_key(|ring| ring.bytes);
        let freed = longest.map_or(0, |ring| ring.shrink_to(ring.bytes / 2));
        self.by_name.retain(|_, ring| !ring.lines.is_empty());
        self.bytes -= freed;
        freed
    }
}

impl Ring {
    /// Returns the bytes that are freed.
    fn shrink_to(&mut self, bytes: usize) -> usize {
        let before = self.bytes;
        while self.bytes > bytes
            && let Some(oldest) = self.lines.pop_front()
        {
            self.bytes -= oldest.message.bytes();
        }
        before - self.bytes
    }
}

/// At most `bytes` of a text, with `…` for the rest.
pub(crate) fn clip(text: &str, bytes: usize) -> String {
    match text.len() <= bytes {
        true => text.to_owned(),
        false => format!("{}…", &text[..text.floor_char_boundary(bytes)]),
    }
}

/// The time, as the admin API writes it.
pub(crate) fn timestamp(time: std::time::SystemTime) -> String {
    let time = jiff::Timestamp::try_from(time).unwrap_or_default();
    format!("{time:.6}")
}

#[cfg(test)]
mod tests;

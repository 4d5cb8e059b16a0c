//! What is known of one plugin, apart from its code: its versions, settings and grants.

use sconce_sandbox::Kind;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::MountSpec;
use crate::admin::ApiError;
use crate::live::Result;
use crate::live::layered::{Layered, LayeredMap};
use crate::registry::Signatures;

/// The number of whichever version the running binary has built in.
const BUILT_IN: u32 = 0;

/// Where a version came from.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Source {
    /// The binary.
    BuiltIn,
    /// The watched folder.
    Folder,
    /// The admin API.
    Upload,
}

/// One file of a plugin.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Version {
    /// Counts up from 1, since authors do not always change `label`.
    pub number: u32,
    /// The manifest's `version`.
    pub label: String,
    pub kind: Kind,
    /// Whether it serves only where the operator mounts it.
    #[serde(default)]
    pub needs_mount: bool,
    pub source: Source,
    /// The file's SHA-256.
    pub digest: String,
    /// Kept whether or not this server asks for one, so that it can begin to.
    #[serde(default)]
    pub signatures: Signatures,
    /// Where its uploader says that it came from.
    #[serde(default)]
    pub origin: Option<String>,
    /// In seconds since the Unix epoch. A built-in version has none.
    pub added_at: Option<i64>,
}

/// A version on trial.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Canary {
    pub number: u32,
    pub percent: u8,
}

/// The last good file that the folder had for a plugin.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FolderFile {
    pub name: String,
    pub digest: String,
}

/// It may have no version at all, since settings and grants can come before the first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    /// By rising number.
    versions: Vec<Version>,
    /// The last one serves, and each rollback uncovers the one before it.
    served: Vec<u32>,
    last_number: u32,
    pub canary: Option<Canary>,
    pub enabled: Layered<bool>,
    pub settings: LayeredMap<Value>,
    /// Each grant's text leads to `true`.
    pub grants: LayeredMap<bool>,
    /// By their locations.
    pub mounts: LayeredMap<MountSpec>,
    pub file: Option<FolderFile>,
}

impl Record {
    pub fn versions(&self) -> &[Version] {
        &self.versions
    }

    pub fn version(&self, number: u32) -> Option<&Version> {
        self.versions.iter().find(|each| each.number == number)
    }

    /// The version that serves while the plugin is enabled.
    pub fn current(&self) -> Option<&Version> {
        self.version(*self.served.last()?)
    }

    /// The version that a rollback would bring back.
    pub fn previous(&self) -> Option<&Version> {
        self.version(*self.served.iter().nth_back(1)?)
    }

    pub fn is_enabled(&self) -> bool {
        self.enabled.value != Some(false)
    }

    /// Whether it should serve. One that waits for a mount is not even compiled.
    pub fn is_active(&self) -> bool {
        let needs_mount = self.current().is_some_and(|version| version.needs_mount);
        self.is_enabled() && (!needs_mount || self.mounts.iter().next().is_some())
    }

    /// Whether it has anything that the binary and the flags would not bring back.
    pub fn is_changed(&self) -> bool {
        let added = |version: &Version| version.source != Source::BuiltIn;
        self.versions.iter().any(added)
            || self.enabled.is_changed()
            || self.settings.is_changed()
            || self.grants.is_changed()
            || self.mounts.is_changed()
    }

    /// Whether there is nothing to tell of it, not even something declared.
    pub fn is_blank(&self) -> bool {
        let last_number = self.last_number;
        let blank = Self {
            last_number,
            ..Self::default()
        };
        *self == blank
    }

    /// The files that its versions need.
    pub fn digests(&self) -> Vec<String> {
        let versions = self.versions.iter();
        versions.map(|version| version.digest.clone()).collect()
    }

    /// Takes what this binary has built in under the plugin's name. It serves unless a version
    /// from elsewhere does.
    pub fn set_built_in(&mut self, built_in: Option<Version>) {
        match (built_in, self.version(BUILT_IN).is_some()) {
            (Some(version), true) => self.versions[0] = version,
            (Some(version), false) => {
                self.versions.insert(0, version);
                self.served.insert(0, BUILT_IN);
            }
            (None, _) => self.drop_versions(Source::BuiltIn),
        }
    }

    /// Adds a version and serves it, or tries it on `percent` of requests. Older ones are
    /// forgotten beyond `kept`. The file that already serves is not added again.
    pub fn add(&mut self, mut version: Version, percent: Option<u8>, kept: usize) -> Result<()> {
        self.add_signatures(&version);
        if let Some(current) = self.current() {
            if current.kind != version.kind {
                return Err(ApiError::conflict(format!(
                    "the plugin of this name is of the kind `{}`, and the new file is of the kind \
                     `{}`; give it another name, or remove the old one first",
                    current.kind, version.kind
                )));
            }
            let is_same = current.digest == version.digest && current.source == version.source;
            if is_same && percent.is_none() {
                return Ok(());
            }
        }
        self.last_number += 1;
        version.number = self.last_number;
        self.versions.push(version);
        match percent {
            Some(percent) => self.set_canary(Some(self.last_number), percent)?,
            None => self.serve(self.last_number),
        }
        self.prune(kept);
        Ok(())
    }

    /// Gives a file's signatures to the kept versions that are the same file.
    pub fn add_signatures(&mut self, file: &Version) {
        for kept in &mut self.versions {
            if kept.digest == file.digest && kept.source != Source::BuiltIn {
                kept.signatures.add(&file.signatures);
            }
        }
    }

    /// Serves a kept version, or else undoes the last step: a canary, or the last upgrade.
    pub fn roll_back(&mut self, to: Option<u32>) -> Result<()> {
        if let Some(number) = to {
            self.check_kept(number)?;
            self.serve(number);
        } else if self.canary.take().is_none() {
            self.previous().ok_or_else(|| {
                ApiError::conflict(format!(
                    "no earlier version of this plugin has served; {}",
                    self.kept_numbers()
                ))
            })?;
            self.served.pop();
        }
        Ok(())
    }

    /// Puts a kept version on trial, or changes the share of the one that is.
    pub fn set_canary(&mut self, number: Option<u32>, percent: u8) -> Result<()> {
        if !(1..100).contains(&percent) {
            return Err(ApiError::invalid(format!(
                "a canary takes 1 to 99 percent of requests, not {percent}"
            )));
        }
        let number = number.map_or_else(|| self.running_canary(), Ok)?;
        self.check_kept(number)?;
        let current = self.current().filter(|_| self.is_active());
        if current.is_none_or(|current| current.number == number) {
            return Err(ApiError::conflict(
                "a canary needs another version of the plugin that serves, to be compared with",
            ));
        }
        self.canary = Some(Canary { number, percent });
        Ok(())
    }

    /// Gives the canary every request, or none.
    pub fn end_canary(&mut self, promote: bool) -> Result<()> {
        let number = self.running_canary()?;
        self.canary = None;
        if promote {
            self.serve(number);
        }
        Ok(())
    }

    /// Forgets what the folder gave, since its file is gone.
    pub fn drop_file(&mut self) {
        self.file = None;
        self.drop_versions(Source::Folder);
    }

    /// Forgets every upload and live change.
    pub fn reset(&mut self) {
        self.canary = None;
        self.drop_versions(Source::Upload);
        self.enabled.reset();
        self.settings.reset();
        self.grants.reset();
        self.mounts.reset();
    }

    fn serve(&mut self, number: u32) {
        self.canary = None;
        self.served.retain(|&served| served != number);
        self.served.push(number);
    }

    fn drop_versions(&mut self, source: Source) {
        let current = self.served.last().copied();
        self.versions.retain(|version| version.source != source);
        self.forget_missing();
        if self.served.is_empty() {
            let mut newest_first = self.versions.iter().rev();
            let declared = newest_first.find(|version| version.source != Source::Upload);
            self.served.extend(declared.map(|version| version.number));
        }
        if self.served.last().copied() != current {
            self.canary = None;
        }
    }

    /// Drops the oldest versions that nothing may need at once.
    fn prune(&mut self, kept: usize) {
        let mut needed = vec![BUILT_IN];
        needed.extend(self.served.iter().rev().take(2));
        needed.extend(self.canary.map(|canary| canary.number));
        let mut from_folder = self.versions.iter().filter(|v| v.source == Source::Folder);
        needed.extend(from_folder.next_back().map(|version| version.number));

        let mut excess = self.versions.len().saturating_sub(kept);
        self.versions.retain(|version| {
            let goes = excess > 0 && !needed.contains(&version.number);
            excess -= usize::from(goes);
            !goes
        });
        self.forget_missing();
    }

    fn forget_missing(&mut self) {
        let is_kept = |number: u32| self.versions.iter().any(|each| each.number == number);
        self.served.retain(|&number| is_kept(number));
        self.canary.take_if(|canary| !is_kept(canary.number));
    }

    fn running_canary(&self) -> Result<u32> {
        let number = self.canary.map(|canary| canary.number);
        number.ok_or_else(|| ApiError::conflict("this plugin has no canary"))
    }

    fn check_kept(&self, number: u32) -> Result<()> {
        self.version(number).map(drop).ok_or_else(|| {
            let kept = self.kept_numbers();
            ApiError::not_found(format!("this plugin has no version {number}; {kept}"))
        })
    }

    fn kept_numbers(&self) -> String {
        let numbers = self.versions.iter().map(|each| each.number.to_string());
        format!("the kept ones are [{}]", Vec::from_iter(numbers).join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn version(source: Source, label: &str) -> Version {
        Version {
            number: BUILT_IN,
            label: label.to_owned(),
            needs_mount: false,
            kind: Kind::Sampler,
            source,
            digest: label.to_owned(),
            signatures: Signatures::default(),
            origin: None,
            added_at: None,
        }
    }

    fn upload(record: &mut Record, label: &str, percent: Option<u8>) {
        let version = version(Source::Upload, label);
        record.add(version, percent, 4).unwrap();
    }

    fn current(record: &Record) -> &str {
        &record.current().unwrap().label
    }

    #[test]
    fn a_rollback_skips_versions_that_were_rolled_back_or_never_promoted() {
        let mut record = Record::default();
        upload(&mut record, "good", None);
        upload(&mut record, "bad", None);
        record.roll_back(None).unwrap();
        upload(&mut record, "tried", Some(10));
        record.end_canary(false).unwrap();
        upload(&mut record, "worse", None);
        record.roll_back(None).unwrap();
        assert_eq!(current(&record), "good");
        assert!(record.roll_back(None).is_err());
        record.roll_back(Some(2)).unwrap();
        assert_eq!(current(&record), "bad");
    }

    #[test]
    fn canaries_that_lose_never_push_out_what_serves_or_its_fallback() {
        let mut record = Record::default();
        upload(&mut record, "a", None);
        upload(&mut record, "b", None);
        for label in ["c", "d", "e", "f"] {
            upload(&mut record, label, Some(5));
        }
        assert_eq!(record.digests(), ["a", "b", "e", "f"]);
    }

    #[test]
    fn a_newer_built_in_version_serves_unless_it_was_replaced() {
        let mut record = Record::default();
        record.set_built_in(Some(version(Source::BuiltIn, "1")));
        record.settings.set("key", Some(1.into()));
        record.set_built_in(Some(version(Source::BuiltIn, "2")));
        assert_eq!(current(&record), "2");

        upload(&mut record, "mine", None);
        record.set_built_in(Some(version(Source::BuiltIn, "3")));
        assert_eq!(current(&record), "mine");
        record.reset();
        assert_eq!((current(&record), record.is_changed()), ("3", false));
        record.set_built_in(None);
        assert_eq!(record.current(), None);

        upload(&mut record, "mine", None);
        record.set_built_in(Some(version(Source::BuiltIn, "4")));
        assert_eq!(current(&record), "mine");
    }
}

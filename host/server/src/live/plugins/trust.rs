//! `--trusted-key`: no file is compiled or kept unless a trusted key has signed it.

use sconce_sandbox::PluginFile;

use super::record::{Source, Version};
use super::{Candidate, Subject, bad_plugin};
use crate::admin::ApiError;
use crate::live::{Live, Result};
use crate::registry::sha256;

impl Live {
    /// For a file as it arrives.
    pub(super) fn check_signed(&self, new: &Candidate) -> Result<()> {
        if self.trusted_keys.is_empty() {
            return Ok(());
        }
        let Version {
            digest, signatures, ..
        } = &new.version;
        let signer = self.trusted_keys.signer(digest, signatures);
        signer
            .map(drop)
            .map_err(|fault| untrusted(new.file(), fault))
    }

    /// A kept version's file. It may have been stored under other keys, or by another server, so
    /// nothing that its record says of it is believed.
    pub(super) async fn trusted_file(
        &self,
        subject: &Subject,
        version: &Version,
    ) -> Result<PluginFile> {
        let file = self.file(subject, version).await?;
        let is_built_in =
            version.source == Source::BuiltIn && self.built_ins.contains_key(&subject.id.name);
        if is_built_in || self.trusted_keys.is_empty() {
            return Ok(file);
        }
        let (keys, signatures) = (self.trusted_keys.clone(), version.signatures.clone());
        let checking = tokio::task::spawn_blocking(move || {
            match keys.signer(&sha256(file.bytes()), &signatures) {
                Ok(_) => Ok(file),
                Err(fault) => Err(untrusted(&file, fault)),
            }
        });
        checking.await.map_err(bad_plugin)?
    }
}

fn untrusted(file: &PluginFile, fault: &str) -> ApiError {
    let message = format!(
        "{} {fault}. This server admits only what one of its trusted keys has signed; sign the \
         plugin with `sconce plugin sign`, and add it again",
        file.origin()
    );
    ApiError::new(422, "untrusted_plugin", message)
}

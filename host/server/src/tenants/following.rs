//! Making memory agree with the store: at a start, after a change, and after another replica's.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use sconce_store::{Change, Changed, KeyRecord, Result, TenantRecord};

use super::{Key, Tenant, Tenants, today};

impl Tenants {
    /// Reads the tenants and keys that these changes were made to. Adds those that were removed to
    /// `removed`, even if it then fails.
    pub async fn follow(&self, changes: &[Change], removed: &mut Vec<Arc<Tenant>>) -> Result<()> {
        let _changing = self.changing.lock().await;
        // Tenants first, since a tenant's last change may be later than its key's.
        for change in changes {
            if change.kind != Changed::Tenant {
                continue;
            }
            if let Some(record) = self.store.tenant(&change.id).await? {
                self.take_tenant(record)?;
            } else if let Some(tenant) = self.with_id(&change.id) {
                self.forget(&tenant);
                removed.push(tenant);
            }
        }
        for change in changes {
            if change.kind == Changed::Key
                && let Some(record) = self.store.key(&change.id).await?
            {
                self.take_key(record);
            }
        }
        // The first key may have come and gone with its tenant.
        if !self.has_issued_keys() && self.store.has_issued_keys().await? {
            self.has_issued_keys.store(true, Ordering::Release);
        }
        Ok(())
    }

    /// Raises each tenant's use of this month to what the store has. If that `is_whole`, no replica
    /// is holding any back from an outage.
    pub async fn count_month(&self, is_whole: bool) -> Result<()> {
        let day = today();
        for (id, tokens) in self.store.month_tokens(day).await? {
            if let Some(tenant) = self.with_id(&id) {
                let mut quota = tenant.quota.lock();
                quota.raise_month(tokens.unsigned_abs(), day);
                if is_whole {
                    quota.stop_presuming();
                }
            }
        }
        Ok(())
    }

    pub(super) fn take_tenant(&self, record: TenantRecord) -> Result<Arc<Tenant>> {
        let settings = serde_json::from_value(record.settings.clone())?;
        if let Some(tenant) = self.with_id(&record.id) {
            tenant.replace_settings(settings);
            return Ok(tenant);
        }
        let tenant = Tenant::new(record, settings, &self.sandbox, self.peers.clone());
        let (name, id) = (tenant.name().to_owned(), tenant.id().to_owned());
        self.by_name.write().insert(name, tenant.clone());
        self.by_id.write().insert(id, tenant.clone());
        Ok(tenant)
    }

    pub(super) fn take_key(&self, record: KeyRecord) {
        let Some(tenant) = self.with_id(&record.tenant_id) else {
            return;
        };
        let (revoked_at, mut keys) = (record.revoked_at, self.keys.write());
        let key = keys.entry(record.digest);
        let key = key.or_insert_with(|| Key::new(record, tenant));
        if let Some(at) = revoked_at {
            key.revoke(at);
        }
    }

    /// Drops a tenant and its keys, which ends its running requests.
    pub(super) fn forget(&self, tenant: &Arc<Tenant>) {
        // A successor may have its name already.
        if (self.named(tenant.name())).is_ok_and(|named| Arc::ptr_eq(&named, tenant)) {
            self.by_name.write().remove(tenant.name());
        }
        self.by_id.write().remove(tenant.id());
        let mut keys = self.keys.write();
        for (_, key) in keys.extract_if(|_, key| Arc::ptr_eq(&key.tenant, tenant)) {
            key.revoke(sconce_store::now());
        }
    }
}

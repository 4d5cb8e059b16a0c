-- What was changed while a server ran: a plugin's versions, a binding, a model, an alias.
CREATE TABLE live_records (
    id TEXT PRIMARY KEY,
    -- Null for the operator's.
    tenant_id TEXT REFERENCES tenants (id) ON DELETE CASCADE,
    value TEXT NOT NULL
);
CREATE INDEX live_records_by_tenant ON live_records (tenant_id);

CREATE TABLE plugin_files (
    record_id TEXT NOT NULL REFERENCES live_records (id) ON DELETE CASCADE,
    digest TEXT NOT NULL,
    bytes BYTEA NOT NULL,
    PRIMARY KEY (record_id, digest)
);

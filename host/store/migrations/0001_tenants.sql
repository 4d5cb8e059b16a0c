-- Times are seconds since the Unix epoch, unless a column's name says otherwise.

CREATE TABLE facts (
    name TEXT PRIMARY KEY,
    value TEXT NOT NULL
);

CREATE TABLE tenants (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    settings TEXT NOT NULL,
    created_at BIGINT NOT NULL
);

CREATE TABLE api_keys (
    id TEXT PRIMARY KEY,
    tenant_id TEXT NOT NULL REFERENCES tenants (id) ON DELETE CASCADE,
    digest BYTEA NOT NULL UNIQUE,
    hint TEXT NOT NULL,
    label TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    revoked_at BIGINT
);
CREATE INDEX api_keys_by_tenant ON api_keys (tenant_id);

-- It outlives its tenant, who may still have to be billed.
CREATE TABLE daily_usage (
    day TEXT NOT NULL,
    tenant_id TEXT NOT NULL,
    tenant TEXT NOT NULL,
    model TEXT NOT NULL,
    generations BIGINT NOT NULL,
    prompt_tokens BIGINT NOT NULL,
    cached_tokens BIGINT NOT NULL,
    output_tokens BIGINT NOT NULL,
    PRIMARY KEY (day, tenant_id, model)
);
CREATE INDEX daily_usage_by_tenant ON daily_usage (tenant, day);

CREATE TABLE audit_log (
    at_micros BIGINT NOT NULL,
    request_id TEXT NOT NULL,
    actor TEXT NOT NULL,
    address TEXT,
    action TEXT NOT NULL,
    status BIGINT,
    error TEXT,
    detail TEXT NOT NULL,
    PRIMARY KEY (at_micros, request_id)
);
CREATE INDEX audit_log_by_actor ON audit_log (actor, at_micros);

-- One plugin's values for one tenant, with their totals, so that a write need not count them.
CREATE TABLE value_spaces (
    tenant_id TEXT NOT NULL REFERENCES tenants (id) ON DELETE CASCADE,
    -- A plugin's name, after `own/` if the plugin is the tenant's own.
    plugin TEXT NOT NULL,
    entries BIGINT NOT NULL,
    bytes BIGINT NOT NULL,
    PRIMARY KEY (tenant_id, plugin)
);

CREATE TABLE plugin_values (
    tenant_id TEXT NOT NULL,
    plugin TEXT NOT NULL,
    -- Bytes, since PostgreSQL sorts text by locale.
    name BYTEA NOT NULL,
    bytes BIGINT NOT NULL,
    expires_at_millis BIGINT NOT NULL,
    value BYTEA NOT NULL,
    PRIMARY KEY (tenant_id, plugin, name),
    FOREIGN KEY (tenant_id, plugin) REFERENCES value_spaces (tenant_id, plugin) ON DELETE CASCADE
);
CREATE INDEX plugin_values_by_expiry ON plugin_values (tenant_id, plugin, expires_at_millis);

// Types alone, so it is not served. /admin/openapi.json describes the server's.

/**
 * @typedef {{ name: string, query: URLSearchParams, signal: AbortSignal }} Visit
 *   `signal` aborts when the user leaves the page.
 * @typedef {(visit: Visit) => HTMLElement} Page
 * @typedef {Node | string | number | false | null | undefined} Leaf
 * @typedef {Leaf | (Leaf | Leaf[])[]} Child
 * @typedef {Record<string, unknown>} Json
 * @typedef {"good" | "warn" | "bad" | "accent" | "plain"} Tone
 */

/**
 * @typedef {object} Manifest
 * @property {string} name
 * @property {string} version
 * @property {string} kind
 * @property {string} description
 * @property {string[]} routes
 * @property {string[]} capabilities
 * @property {string[]} optional_capabilities
 * @property {Json} config
 * @property {{ required: ?boolean, cors_origins: ?string[] }} mount
 */

/**
 * @typedef {{ requests: number, failed: number }} Tally
 * @typedef {{ number: number, version: string, percent: number, old: Tally, new: Tally }} Canary
 * @typedef {{ at: string, address: ?string, tenant: ?string }} Mount
 *
 * @typedef {object} PluginInfo
 * @property {string} name
 * @property {?string} tenant
 * @property {string} state
 * @property {?string} kind
 * @property {?string} version
 * @property {?number} number
 * @property {?string} source
 * @property {?string} mount
 * @property {Mount[]} mounts
 * @property {string[]} grants
 * @property {?Canary} canary
 * @property {?string} problem
 */

/**
 * @typedef {object} Version
 * @property {number} number
 * @property {string} version
 * @property {string} source
 * @property {string} digest
 * @property {?string} added_at
 * @property {?string} signed_by
 * @property {?string} origin
 *
 * @typedef {{ manifest: ?Manifest, settings: Json, versions: Version[], previous: ?number }} Depth
 * @typedef {PluginInfo & Depth} Plugin
 */

/**
 * @typedef {object} Model
 * @property {string} name
 * @property {string} state
 * @property {boolean} default
 * @property {?string} format
 * @property {?number} context_length
 * @property {?string} device
 * @property {?number} memory
 * @property {?string} problem
 */

/**
 * @typedef {object} Tenant
 * @property {string} name
 * @property {number} running_requests
 * @property {number} tokens_this_month
 * @property {?string[]} models
 * @property {?string[]} plugins
 * @property {?number} requests_per_minute
 * @property {?number} tokens_per_minute
 * @property {?number} concurrent_requests
 * @property {?number} kv_bytes
 * @property {?number} monthly_tokens
 * @property {number} weight
 * @property {boolean} may_upload
 * @property {boolean} may_trace
 * @property {boolean} trace_all
 */

export {};

/**
 * Why a request fails. Throw it in any plugin, and the API plugin words it in its protocol.
 * Calls to the host throw it too.
 */
export class PluginError extends Error {
  /**
   * @param {number} status
   * @param {string} code
   * @param {string} message
   * @param {Record<string, any>} extra It may have `param` and `retry_after`.
   */
  constructor(status, code, message, extra = {}) {
    super(message);
    this.status = status;
    this.code = code;
    this.extra = extra;
  }

  /**
   * A 400: the client's mistake.
   * @param {string} message
   * @param {Record<string, any>} [extra]
   */
  static invalid(message, extra) {
    return new PluginError(400, "invalid_request", message, extra);
  }

  /**
   * A 500: nothing that the client can fix.
   * @param {string} message
   */
  static internal(message) {
    return new PluginError(500, "plugin_failed", message);
  }

  /** A plain body, for a protocol with no error shape of its own. */
  toJSON() {
    return { error: { code: this.code, message: this.message } };
  }
}

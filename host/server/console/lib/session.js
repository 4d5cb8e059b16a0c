// The credentials. They are in this page's memory alone, so a reload forgets them.

class Session extends EventTarget {
  /** The admin token. */
  token = "";
  /** The tenant's key that the playground sends. */
  key = "";

  /**
   * Changes one, and sends an event of its name.
   * @param {"token" | "key"} name
   * @param {string} secret
   */
  set(name, secret) {
    this[name] = secret;
    this.dispatchEvent(new Event(name));
  }
}

export const session = new Session();

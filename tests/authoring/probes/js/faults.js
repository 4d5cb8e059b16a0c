export function explode() {
  throw new RangeError("a secret boom");
}

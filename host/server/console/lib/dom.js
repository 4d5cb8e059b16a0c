// Builds elements. A string always becomes a text node, never markup.

/** @import { Child } from "./types.js" */

/**
 * An attribute named `onEVENT` is a listener, and one that is false or absent is left out.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, unknown>} attributes
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") {
      element.addEventListener(name.slice("on".length), (event) => value(event));
    } else if (value !== false && value !== null && value !== undefined) {
      element.setAttribute(name, value === true ? "" : String(value));
    }
  }
  show(element, ...children);
  return element;
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {SVGElement[]} children
 */
export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/**
 * Replaces an element's children.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function show(parent, ...children) {
  parent.replaceChildren();
  for (const child of children.flat(2)) {
    if (child instanceof Node) parent.append(child);
    else if (child || child === 0) parent.append(String(child));
  }
}

/**
 * Sets lengths as percentages. The CSP allows no `style` attribute.
 * @param {HTMLElement} element
 * @param {Record<string, number>} shares From 0 to 1, by CSS property.
 */
export function sized(element, shares) {
  for (const [name, share] of Object.entries(shares)) {
    element.style.setProperty(name, `${Math.min(Math.max(share || 0, 0), 1) * 100}%`);
  }
  return element;
}

let ids = 0;

export function newId() {
  return `e${++ids}`;
}

export function focusHeading() {
  const target = document.querySelector("main [autofocus]") ?? document.querySelector("h1");
  if (target instanceof HTMLElement) target.focus({ preventScroll: true });
}

/** Returns a function that, if the focus is lost by then, gives it to a like-named control. */
export function keepFocus() {
  const before = document.activeElement;
  const nameOf = (/** @type {Element} */ each) => each.ariaLabel ?? each.textContent;
  return () => {
    if (!before || before === document.body || document.activeElement !== document.body) return;
    const controls = document.querySelectorAll("main :is(a, button, input, select, summary, h1)");
    const heir = [...controls].find((each) => nameOf(each) === nameOf(before));
    if (heir instanceof HTMLElement) heir.focus({ preventScroll: true });
    else focusHeading();
  };
}

/**
 * Takes the files that are dropped on an element, which has the class `dropping` while they hover.
 * @param {HTMLElement} target
 * @param {(files: File[]) => void} take
 */
export function onDrop(target, take) {
  target.addEventListener("dragover", () => target.classList.add("dropping"));
  target.addEventListener("dragleave", () => target.classList.remove("dropping"));
  target.addEventListener("drop", (event) => {
    target.classList.remove("dropping");
    if (event.dataTransfer?.files.length) take([...event.dataTransfer.files]);
  });
}

/**
 * A hidden input, for a button to click.
 * @param {string} accept
 * @param {(files: File[]) => void} take
 */
export function filePicker(accept, take) {
  const input = h("input", { type: "file", accept, multiple: true, hidden: true });
  input.addEventListener("change", () => {
    const files = [...(input.files ?? [])];
    // So that the same file can be chosen again.
    input.value = "";
    if (files.length) take(files);
  });
  return input;
}

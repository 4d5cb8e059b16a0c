// Where a message is written, with its images.

import { filePicker, h, onDrop, show } from "../lib/dom.js";
import { icon } from "../ui/icons.js";
import { notifyError } from "../ui/notices.js";
import { button } from "../ui/parts.js";

/** @typedef {{ text: string, images: { name: string, url: string }[] }} Draft */

const IMAGE_TYPES = ["image/png", "image/jpeg", "image/webp", "image/gif"];

/**
 * @param {(draft: Draft) => void} send
 * @param {() => void} stop
 */
export function composer(send, stop) {
  /** @type {Draft["images"]} */
  let images = [];
  let isRunning = false;
  const text = h("textarea", {
    rows: 1,
    placeholder: "Write a message",
    "aria-label": "Message",
    autofocus: true,
  });
  const tray = h("div", { class: "attachments" });
  const picker = filePicker(IMAGE_TYPES.join(), attach);
  const go = h("button", { class: "button primary" });

  /** @param {Draft["images"]} chosen */
  function setImages(chosen) {
    images = chosen;
    const thumbnails = images.map((image) => {
      const remove = () => {
        setImages(images.filter((other) => other !== image));
        text.focus();
      };
      return h(
        "div",
        {},
        h("img", { src: image.url, alt: image.name }),
        button("", remove, { icon: "close", label: `Remove ${image.name}` }),
      );
    });
    show(tray, thumbnails);
  }

  /** @param {File[]} files */
  function attach(files) {
    Promise.all(files.map(readImage)).then((read) => setImages([...images, ...read]), notifyError);
  }

  function submit() {
    if (isRunning || (!text.value.trim() && !images.length)) return;
    const draft = { text: text.value, images };
    text.value = "";
    setImages([]);
    send(draft);
  }

  /** @param {boolean} running */
  function setRunning(running) {
    isRunning = running;
    show(go, icon(running ? "stop" : "send"), running ? "Stop" : "Send");
  }

  /** @param {Draft} draft One that was refused. What has been written since stays too. */
  function restore(draft) {
    text.value = [draft.text, text.value].filter(Boolean).join("\n");
    setImages([...draft.images, ...images]);
  }

  text.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    submit();
  });
  text.addEventListener("paste", (event) => attach([...(event.clipboardData?.files ?? [])]));
  const element = h(
    "form",
    { class: "composer" },
    tray,
    text,
    h(
      "footer",
      {},
      button("Image", () => picker.click(), {
        kind: "quiet small",
        icon: "image",
        label: "Attach an image",
      }),
      picker,
      h("span", { class: "hint" }, "Enter sends · Esc stops"),
      go,
    ),
  );
  element.addEventListener("submit", (event) => {
    event.preventDefault();
    if (isRunning) stop();
    else submit();
  });
  onDrop(element, attach);
  setRunning(false);
  return { element, setRunning, restore, focus: () => text.focus() };
}

/**
 * @param {File} file
 * @returns {Promise<{ name: string, url: string }>}
 */
function readImage(file) {
  return new Promise((resolve, reject) => {
    if (!IMAGE_TYPES.includes(file.type))
      throw new Error(`The file ${file.name} is not a PNG, JPEG, WebP or GIF image.`);
    const reader = new FileReader();
    reader.onload = () => resolve({ name: file.name, url: String(reader.result) });
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

/** @param {Draft} draft */
export function userMessage({ text, images }) {
  const pictures = images.map(({ url }) => ({ type: "image_url", image_url: { url } }));
  return { role: "user", content: images.length ? [...pictures, { type: "text", text }] : text };
}

// The server's API key, and the dialog that asks for it.

import { byId, noticeOf } from "./dom.js";

const KEY = "antiphon-key";
let key = "";
let asking = null;

try {
  key = sessionStorage.getItem(KEY) ?? "";
} catch {
  // Storage is blocked, so the key lasts until the next reload.
}

export const apiKey = () => key;

/** Requests that are refused together share one dialog. */
export const askForKey = () => (asking ??= ask().finally(() => (asking = null)));

function ask() {
  const [dialog, input] = [byId("key"), byId("key-input")];
  const notice = noticeOf(dialog);
  dialog.showModal();
  notice.error(key ? "The server did not accept that key." : "");
  return new Promise((resolve) => {
    dialog.onclose = () => dialog.open || dialog.showModal(); // nothing works without it
    dialog.onsubmit = (event) => {
      event.preventDefault();
      if (/[^ -~]/.test(input.value)) return notice.error("A browser can send only a key of ASCII characters.");
      key = input.value.trim();
      input.value = "";
      try {
        sessionStorage.setItem(KEY, key);
      } catch {
        // As above.
      }
      dialog.onclose = null;
      dialog.close();
      resolve();
    };
  });
}

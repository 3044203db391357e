// HTTP requests, with the server's key if it wants one. Addresses are relative, so a proxy may add a prefix.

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

/** An error of OpenAI's shape, in words for the person at the page. */
export function explain({ code, message }) {
  return code === "server_busy" ? `The server is full or not ready: ${message}` : message;
}

export async function request(path, options = {}) {
  for (;;) {
    const headers = { ...options.headers, ...(key && { Authorization: `Bearer ${key}` }) };
    const response = await fetch(path, { ...options, headers }).catch((error) => {
      throw error.name === "AbortError" ? error : new Error("The server cannot be reached. Is it still running?");
    });
    if (response.ok) return response;
    if (response.status !== 401) {
      const body = await response.json().catch(() => null);
      throw new Error(body?.error ? explain(body.error) : `The server answered with status ${response.status}.`);
    }
    await (asking ??= askForKey().finally(() => (asking = null)));
  }
}

export function post(path, body, signal) {
  const headers = { "Content-Type": "application/json" };
  return request(path, { method: "POST", headers, body: JSON.stringify(body), signal });
}

export function postForm(path, fields, signal) {
  const body = new FormData();
  for (const [name, value] of Object.entries(fields)) body.append(name, value);
  return request(path, { method: "POST", body, signal });
}

/** The server-sent events of a response, up to the one of type `last`. */
export async function* serverEvents(response, last) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let held = "";
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new Error("The link to the server dropped.");
    const blocks = (held + value).split("\n\n");
    held = blocks.pop();
    for (const block of blocks) {
      const event = JSON.parse(block.slice("data: ".length));
      if (event.type === "error") throw new Error(explain(event.error));
      yield event;
      if (event.type === last) return;
    }
  }
}

function askForKey() {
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

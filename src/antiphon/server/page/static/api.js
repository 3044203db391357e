// HTTP requests, with the server's key if it wants one. Addresses are relative, so a proxy may add a prefix.

import { apiKey, askForKey } from "./key.js";

export const UNREACHABLE = "The server cannot be reached. Is it still running?";
const SILENT = "The server has stopped answering.";
// Seconds of silence after which a request is given up.
const PATIENCE_S = { usual: 15, inStream: 90, inQueue: 660 };

/** What is known of the server. server.js keeps it up to date. */
export const server = { status: "connecting", models: [] };

/** An error of OpenAI's shape, in words for the person at the page. */
export function explain({ code, message }) {
  if (code === "server_busy" && !/loading|shutting down|not answering/.test(message)) return `The server is full: ${message}`;
  // The server quotes a chat endpoint's answer, which may be JSON or a proxy's HTML.
  const [, own, quoted] = message.match(/^(.*? status \d+): ([{[<"].*)?$/s) ?? [];
  const inner = quoted?.match(/"(?:message|error|detail)": ?"((?:[^"\\]|\\.)+)"/)?.[1].replaceAll('\\"', '"');
  return own ? `${own}${inner ? `: ${inner}` : "."}` : message;
}

/** With `onUpload` it reports the share of the body that is sent. With `mayQueue` it waits its turn at the server. */
export async function request(path, { mayQueue, onUpload, ...options } = {}) {
  for (;;) {
    const headers = { ...options.headers, ...(apiKey() && { Authorization: `Bearer ${apiKey()}` }) };
    const silence = { seconds: 0 };
    const onSent = (share) => {
      silence.seconds = 0;
      onUpload(share);
    };
    const sent = (onUpload ? upload(path, { ...options, headers }, onSent) : fetch(path, { ...options, headers })).catch(() => {
      throw new Error(UNREACHABLE);
    });
    const response = await within(mayQueue ? PATIENCE_S.inQueue : PATIENCE_S.usual, sent, silence);
    if (response.ok) return response;
    if (response.status !== 401) {
      const body = await response.json().catch(() => null);
      throw new Error(body?.error ? explain(body.error) : `The server answered with status ${response.status}.`);
    }
    await askForKey();
  }
}

export function post(path, body, options) {
  return request(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body), ...options });
}

export function postForm(path, fields, options) {
  const body = new FormData();
  for (const [name, value] of Object.entries(fields)) if (value) body.append(name, value);
  return request(path, { method: "POST", body, ...options });
}

/** The server-sent events of a response, up to the one of type `last`. */
export async function* serverEvents(response, last) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let held = "";
  for (;;) {
    const { value, done } = await within(PATIENCE_S.inStream, reader.read().catch(() => ({ done: true })));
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

/** Silence is counted in rounds, so that a tab in the background or a computer that slept does not give up early. */
function within(patienceS, work, silence = { seconds: 0 }) {
  return new Promise((resolve, reject) => {
    const timer = setInterval(() => {
      if (++silence.seconds > (server.status === "down" ? PATIENCE_S.usual : patienceS)) reject(new Error(SILENT));
    }, 1000);
    work.then(resolve, reject).finally(() => clearInterval(timer));
  });
}

/** As `fetch`, which cannot tell how much of a body it has sent. */
function upload(path, { method, headers, body, signal }, onSent) {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const xhr = new XMLHttpRequest();
    let [response, told, controller] = [null, 0, null];
    const readable = new ReadableStream({ start: (own) => (controller = own), cancel: () => (controller = null) });
    xhr.upload.onprogress = ({ loaded, total }) => onSent(loaded / total);
    xhr.onprogress = xhr.onload = () => {
      if (!xhr.status) return;
      resolve((response ??= new Response(readable, { status: xhr.status })));
      controller?.enqueue(new TextEncoder().encode(xhr.responseText.slice(told)));
      told = xhr.responseText.length;
    };
    xhr.onloadend = () => {
      reject();
      controller?.close();
      controller = null;
    };
    signal.addEventListener("abort", () => xhr.abort());
    xhr.open(method, path);
    for (const header of Object.entries(headers)) xhr.setRequestHeader(...header);
    xhr.send(body);
  });
}

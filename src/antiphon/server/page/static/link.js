// The page's only WebSocket code: JSON events both ways, and one plain reason when the link is lost.

import { apiKey, explain, post } from "./api.js";

const MAX_UNSENT_BYTES = 640_000; // ten seconds of audio: a dead link often says nothing else
const OPEN_TIMEOUT_MS = 10_000;
const CLOSE_BUSY = 1013;
const DROPPED = "The link to the server dropped. Start again to reconnect.";

export class Link {
  #socket = null;
  #closed = false;
  #lastError = null;
  #onEvent;
  #onLost;

  /** `onLost` is called at most once, and never after `close`. */
  constructor(onEvent, onLost) {
    this.#onEvent = onEvent;
    this.#onLost = onLost;
  }

  /** `first` is sent as soon as the socket is open. */
  async open(path, first) {
    const protocols = ["realtime", ...(await credentials())];
    if (this.#closed) return;
    const url = new URL(path, document.baseURI);
    url.protocol = url.protocol.replace("http", "ws");
    const socket = (this.#socket = new WebSocket(url, protocols));
    let reason = "The server cannot be reached. Is it still running?";
    const deadline = setTimeout(() => this.#lose(reason), OPEN_TIMEOUT_MS);
    socket.onopen = () => {
      clearTimeout(deadline);
      reason = DROPPED;
      this.send(first);
    };
    socket.onmessage = ({ data }) => {
      const event = JSON.parse(data);
      this.#lastError = event.type === "error" ? explain(event.error) : null;
      if (!this.#closed) this.#onEvent(event);
    };
    // A server that hangs up says why just before.
    socket.onclose = ({ code }) => {
      this.#lose(this.#lastError ?? (code === CLOSE_BUSY ? "The server is full. Try again shortly." : reason));
    };
  }

  send(event) {
    if (this.#socket?.readyState !== WebSocket.OPEN) return;
    if (this.#socket.bufferedAmount > MAX_UNSENT_BYTES) return this.#lose(DROPPED);
    this.#socket.send(JSON.stringify(event));
  }

  close() {
    this.#closed = true;
    this.#socket?.close();
  }

  #lose(reason) {
    if (this.#closed) return;
    this.close();
    this.#onLost(reason);
  }
}

/** A page cannot set a socket's headers. A key that is no valid subprotocol is traded for a secret that is. */
async function credentials() {
  let key = apiKey();
  if (/[^\w!#$%&'*+.^`|~-]/.test(key)) key = (await (await post("v1/realtime/client_secrets", {})).json()).value;
  return key ? [`openai-insecure-api-key.${key}`] : [];
}

// The page's only WebSocket code: JSON events both ways, resumed after a drop, and one plain reason if that fails.

import { explain, post, UNREACHABLE } from "./api.js";
import { apiKey } from "./key.js";
import { abandoned } from "./server.js";

const OPEN_TIMEOUT_MS = 10_000;
const SILENCE_MS = 4000; // with events unacknowledged: a dead link often says nothing else
const DOUBT_MS = 1500; // the same, until the user is told
const RETRY_MS = 300;
const ACK_EVERY = 10;
const OVERHEAD_BYTES = 64; // as the server counts a message
const MAX_KEPT_BYTES = 8 << 20; // two minutes of audio
const CLOSE_DONE = 1000, CLOSE_BUSY = 1013, CLOSE_TO_RESUME = 4000;
const DROPPED = "The link to the server dropped, and did not come back. Start again when it does.";

export class Link {
  #socket = null;
  #closed = false;
  #lastError = null;
  #onEvent;
  #onLost;
  #url;
  #protocols;
  #timer;
  #terms = null; // the server's resume.ready
  #isUp = false;
  #droppedAt = null;
  #waitingSince = 0;
  #kept = []; // frames that the server has not acknowledged; it has been sent the first #written
  #keptBytes = 0;
  #written = 0;
  #writtenBytes = 0;
  #acknowledged = 0;
  #received = 0;
  #untoldBytes = 0;
  #watchdog = setInterval(() => this.#silentMs > SILENCE_MS && this.#drop(DROPPED), RETRY_MS);

  /** `onLost` is called at most once, and never after `close`. */
  constructor(onEvent, onLost) {
    this.#onEvent = onEvent;
    this.#onLost = onLost;
  }

  get isReconnecting() {
    return this.#droppedAt !== null || this.#silentMs > DOUBT_MS;
  }

  /** For how long the server has owed an acknowledgement. */
  get #silentMs() {
    return this.#isUp && this.#terms && this.#written >= 2 * ACK_EVERY ? performance.now() - this.#waitingSince : 0;
  }

  /** `first` is sent as soon as the socket is open. */
  async open(path, first) {
    this.#protocols = ["realtime", ...(await credentials())];
    if (this.#closed) return;
    this.#url = new URL(path, document.baseURI);
    this.#url.protocol = this.#url.protocol.replace("http", "ws");
    this.send(first);
    this.#connect();
  }

  send(event) {
    if (this.#closed || !this.#url) return;
    const frame = JSON.stringify(event);
    this.#kept.push(frame);
    this.#keptBytes += sizeOf(frame);
    if (this.#keptBytes > MAX_KEPT_BYTES) return this.#lose(DROPPED);
    if (this.#written < 2 * ACK_EVERY) this.#waitingSince = performance.now();
    this.#flush();
  }

  close() {
    if (this.#closed) return;
    this.#closed = true;
    clearTimeout(this.#timer);
    clearInterval(this.#watchdog);
    this.#socket?.close(CLOSE_DONE);
    if (!this.#terms) return;
    // Unless the server hears of this, it holds the call's slots for a resume that never comes.
    const end = () => this.#endAbandoned();
    abandoned.add(end);
    if (this.#isUp) this.#socket.onclose = ({ wasClean }) => wasClean && abandoned.delete(end);
  }

  #endAbandoned() {
    return new Promise((resolve) => {
      const socket = this.#newSocket();
      socket.onmessage = () => socket.close(CLOSE_DONE);
      socket.onclose = ({ wasClean }) => resolve(wasClean);
      setTimeout(resolve, SILENCE_MS, false);
    });
  }

  #newSocket() {
    this.#url.searchParams.set("resume", this.#terms ? this.#received : "new");
    const token = this.#terms ? [`antiphon-resume.${this.#terms.token}`] : [];
    return new WebSocket(this.#url, [...this.#protocols, ...token]);
  }

  #connect() {
    const socket = (this.#socket = this.#newSocket());
    let reason = UNREACHABLE;
    this.#timer = setTimeout(() => this.#drop(reason), this.#terms ? SILENCE_MS : OPEN_TIMEOUT_MS);
    socket.onopen = () => {
      reason = DROPPED;
      if (!this.#terms) this.#comeUp();
    };
    socket.onmessage = ({ data }) => this.#closed || this.#take(JSON.parse(data), sizeOf(data));
    socket.onclose = ({ code }) => this.#drop(code === CLOSE_BUSY ? "The server is full. Try again shortly." : reason);
  }

  #take(event, size) {
    this.#waitingSince = performance.now();
    if (event.type === "resume.ready") {
      this.#terms = event;
      this.#acknowledge(event.received);
      return this.#comeUp();
    }
    if (event.type === "resume.ack") return this.#acknowledge(event.received);
    if (event.type === "resume.end") return this.#lose(this.#lastError ?? DROPPED);
    if (!this.#isUp) return this.#lose(DROPPED); // the server no longer has the call
    this.#lastError = event.type === "error" ? explain(event.error) : null; // one that hangs up says why just before
    this.#untoldBytes += size;
    if (this.#terms && (++this.#received % ACK_EVERY === 0 || this.#untoldBytes >= this.#terms.window_bytes / 4)) {
      this.#socket.send(JSON.stringify({ type: "resume.ack", received: this.#received }));
      this.#untoldBytes = 0;
    }
    this.#onEvent(event);
  }

  #comeUp() {
    clearTimeout(this.#timer);
    this.#isUp = true;
    this.#droppedAt = null;
    this.#flush();
  }

  #flush() {
    const room = this.#terms?.window_bytes ?? Infinity;
    while (this.#isUp && this.#written < this.#kept.length && this.#writtenBytes < room) {
      const frame = this.#kept[this.#written++];
      this.#writtenBytes += sizeOf(frame);
      this.#socket.send(frame);
    }
  }

  #acknowledge(count) {
    for (const frame of this.#kept.splice(0, count - this.#acknowledged)) {
      this.#keptBytes -= sizeOf(frame);
      if (!this.#written) continue;
      this.#written--;
      this.#writtenBytes -= sizeOf(frame);
    }
    this.#acknowledged = count;
    this.#flush();
  }

  #drop(reason) {
    if (this.#closed) return;
    if (!this.#terms) return this.#lose(this.#lastError ?? reason);
    this.#droppedAt ??= performance.now();
    if (performance.now() - this.#droppedAt > 1000 * this.#terms.grace_s) return this.#lose(DROPPED);
    this.#socket.onopen = this.#socket.onmessage = this.#socket.onclose = null;
    this.#socket.close(CLOSE_TO_RESUME);
    this.#isUp = false;
    this.#written = this.#writtenBytes = 0;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#connect(), RETRY_MS);
  }

  #lose(reason) {
    if (this.#closed) return;
    this.close();
    this.#onLost(reason);
  }
}

const sizeOf = (frame) => frame.length + OVERHEAD_BYTES;

/** A page cannot set a socket's headers. A key that is no valid subprotocol is traded for a secret that is. */
async function credentials() {
  let key = apiKey();
  if (/[^\w!#$%&'*+.^`|~-]/.test(key)) key = (await (await post("v1/realtime/client_secrets", {})).json()).value;
  return key ? [`openai-insecure-api-key.${key}`] : [];
}

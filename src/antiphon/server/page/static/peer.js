// The page's only WebRTC code. It is used as a Link is, but the audio travels on tracks.

import { request, UNREACHABLE } from "./api.js";
import { abandoned } from "./server.js";

const OPEN_TIMEOUT_MS = 10_000;
const WATCH_MS = 300;
const DOUBT_MS = 1500, GIVE_UP_MS = 30_000; // without a packet; the server sends them in silence too
const DROPPED = "The link to the server dropped, and did not come back. Start again when it does.";
const BLOCKED = "No WebRTC packets reach the server. Its --rtp-ports may be closed; the WebSocket needs none.";
const ENDED = "The call has ended.";

export class PeerLink {
  // With no STUN server, no third party learns of the call.
  #connection = new RTCPeerConnection({ iceServers: [], bundlePolicy: "max-bundle" });
  #channel;
  #closed = false;
  #timer;
  #onEvent;
  #onLost;
  #hangUp = null;
  #watchdog;
  #packets = 0;
  #silentMs = 0;

  /** `onLost` is called at most once, and never after `close`. */
  constructor(onEvent, onLost, onStream) {
    this.#onEvent = onEvent;
    this.#onLost = onLost;
    this.#connection.ontrack = ({ streams }) => onStream(streams[0]);
    this.#connection.onconnectionstatechange = () => {
      if (this.#connection.connectionState === "failed") this.#lose(DROPPED);
    };
  }

  get isReconnecting() {
    return this.#silentMs > DOUBT_MS;
  }

  /** `first` is sent as soon as the channel is open. */
  async open(path, first, track) {
    if (this.#closed) return;
    this.#connection.addTrack(track);
    this.#channel = this.#connection.createDataChannel("oai-events");
    this.#channel.onmessage = ({ data }) => this.#closed || this.#onEvent(JSON.parse(data));
    this.#channel.onclose = () => this.#lose(ENDED);
    this.#channel.onopen = () => {
      clearTimeout(this.#timer);
      this.#watchdog = setInterval(() => this.#watch(), WATCH_MS);
      this.send(first);
    };
    await this.#connection.setLocalDescription();
    const offer = { method: "POST", headers: { "Content-Type": "application/sdp" } };
    const answer = await request(path, { ...offer, body: this.#connection.localDescription.sdp });
    const id = answer.headers.get("Location").split("/").at(-1);
    const isOver = ({ message }) => message !== UNREACHABLE; // a refusal means that the server has no such call
    this.#hangUp = () => request(`v1/realtime/calls/${id}/hangup`, { method: "POST" }).then(() => true, isOver);
    const sdp = await answer.text();
    if (this.#closed) return void abandoned.add(this.#hangUp);
    this.#timer = setTimeout(() => this.#lose(BLOCKED), OPEN_TIMEOUT_MS);
    await this.#connection.setRemoteDescription({ type: "answer", sdp });
  }

  send(event) {
    if (this.#channel?.readyState === "open") this.#channel.send(JSON.stringify(event));
  }

  close() {
    this.#closed = true;
    clearTimeout(this.#timer);
    clearInterval(this.#watchdog);
    this.#connection.close();
    if (this.#hangUp) abandoned.add(this.#hangUp); // nothing confirms that the goodbye arrived
  }

  async #watch() {
    const reports = [...(await this.#connection.getStats().catch(() => [])).values()];
    const packets = reports.find((report) => report.type === "inbound-rtp")?.packetsReceived ?? 0;
    this.#silentMs = packets > this.#packets ? 0 : this.#silentMs + WATCH_MS;
    this.#packets = packets;
    if (this.#silentMs > GIVE_UP_MS) this.#lose(DROPPED);
  }

  #lose(reason) {
    if (this.#closed) return;
    this.close();
    this.#onLost(reason);
  }
}

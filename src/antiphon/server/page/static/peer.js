// The page's only WebRTC code. It is used as a Link is, but the audio travels on tracks.

import { request } from "./api.js";

const OPEN_TIMEOUT_MS = 10_000;
const UNREACHABLE = "No WebRTC packets reach the server. Its --rtp-ports may be closed; the WebSocket needs none.";
const ENDED = "The call has ended.";

export class PeerLink {
  // With no STUN server, no third party learns of the call.
  #connection = new RTCPeerConnection({ iceServers: [], bundlePolicy: "max-bundle" });
  #channel;
  #closed = false;
  #timer;
  #onEvent;
  #onLost;

  /** `onLost` is called at most once, and never after `close`. */
  constructor(onEvent, onLost, onStream) {
    this.#onEvent = onEvent;
    this.#onLost = onLost;
    this.#connection.ontrack = ({ streams }) => onStream(streams[0]);
    this.#connection.onconnectionstatechange = () => {
      if (this.#connection.connectionState === "failed") this.#lose("The link to the server dropped.");
    };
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
      this.send(first);
    };
    await this.#connection.setLocalDescription();
    const offer = { method: "POST", headers: { "Content-Type": "application/sdp" } };
    const sdp = await (await request(path, { ...offer, body: this.#connection.localDescription.sdp })).text();
    if (this.#closed) return;
    this.#timer = setTimeout(() => this.#lose(UNREACHABLE), OPEN_TIMEOUT_MS);
    await this.#connection.setRemoteDescription({ type: "answer", sdp });
  }

  send(event) {
    if (this.#channel?.readyState === "open") this.#channel.send(JSON.stringify(event));
  }

  close() {
    this.#closed = true;
    clearTimeout(this.#timer);
    this.#connection.close();
  }

  #lose(reason) {
    if (this.#closed) return;
    this.close();
    this.#onLost(reason);
  }
}

// A conversation over WebRTC. The server plays the replies, so it also knows how much of each was heard.

import { PeerLink } from "./peer.js";
import { RealtimeTalk } from "./realtime.js";

export class WebRtcTalk extends RealtimeTalk {
  append = null;
  #startedAt = new Map(); // by reply, while the server plays it

  constructor(parts) {
    super(parts);
    this.path = `v1/realtime/calls${this.settings.model ? `?model=${encodeURIComponent(this.settings.model)}` : ""}`;
  }

  connect(onEvent, onLost) {
    return new PeerLink(onEvent, onLost, (stream) => this.player.attach(stream));
  }

  get isSpeaking() {
    return this.#startedAt.size > 0;
  }

  get finished() {
    return !this.isSpeaking && super.finished;
  }

  playedS(reply) {
    return this.#startedAt.has(reply) ? (performance.now() - this.#startedAt.get(reply)) / 1000 : 0;
  }

  isPlayed(reply) {
    return reply.hasStopped || (!this.#startedAt.has(reply) && Boolean(reply.caption.turn.mark));
  }

  handle(event) {
    const reply = this.replies.get(event.response_id);
    if (reply && event.type === "output_audio_buffer.started") {
      this.#startedAt.set(reply, performance.now());
      this.sounds(reply, event);
    } else if (reply && event.type === "output_audio_buffer.stopped") {
      reply.hasStopped = this.#startedAt.delete(reply);
    } else if (reply && event.type === "output_audio_buffer.cleared") {
      this.#startedAt.delete(reply);
      this.cut(event.response_id);
    } else {
      super.handle(event);
    }
  }

  /** The server does it, and says so. */
  interrupt() {}

  finish() {
    this.player.close();
    if (this.isSpeaking) this.send({ type: "output_audio_buffer.clear" });
  }
}

/** A duplex model's words come with their audio, and its track plays all the time. */
export class DuplexWebRtcTalk extends WebRtcTalk {
  opening() {
    const { instructions, voice } = this.settings;
    this.settings = {}; // there is no chat model to try the instructions on
    return { type: "session.update", session: { type: "realtime", instructions, audio: { output: { voice } } } };
  }

  get isThinking() {
    return false;
  }

  get finished() {
    return true;
  }

  tick() {
    for (const { caption } of this.replies.values()) caption.set({ heard: undefined });
  }

  finish() {}

  end() {
    this.tick();
  }
}

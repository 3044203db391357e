// A conversation in turns, over /v1/realtime.

import { explain } from "./api.js";
import { Caption } from "./caption.js";
import { fromBase64 } from "./pcm.js";
import { Clip } from "./player.js";
import { timingBar } from "./timing.js";

export class RealtimeTalk {
  static leadS = 0.04;
  path = "v1/realtime";
  append = "input_audio_buffer.append";
  started = false;
  keptPackets = 100;
  #heard = new Map(); // the person's captions by item, until they are final
  #replies = new Map(); // { caption, clip, done } by item, until they are played or cut short
  #cut = new Map(); // captions by item, until the server says which words it kept
  #hearing = false;
  #responding = false;
  #endedAt = null;
  #transcribedAt = null;

  constructor({ log, player, notice, send }) {
    Object.assign(this, { log, player, notice, send });
  }

  opening({ instructions, voice }) {
    const audio = { input: { turn_detection: { type: "semantic_vad" } }, output: { voice } };
    return { type: "session.update", session: { type: "realtime", instructions, audio } };
  }

  get isThinking() {
    return !this.#hearing && (this.#heard.size > 0 || this.#responding);
  }

  tick() {
    for (const [id, { caption, clip, done }] of this.#replies) {
      const over = done && clip.played >= clip.received;
      caption.reveal(over ? Infinity : clip.played);
      if (over) this.#replies.delete(id);
    }
  }

  handle(event) {
    const reply = this.#replies.get(event.item_id);
    switch (event.type) {
      case "session.updated":
        this.started = true;
        break;
      case "input_audio_buffer.speech_started":
        this.#hearing = true;
        this.#interrupt();
        this.#captionOf(event.item_id);
        break;
      case "input_audio_buffer.speech_stopped":
        this.#hearing = false;
        this.#endedAt = this.#transcribedAt = performance.now();
        break;
      case "conversation.item.input_audio_transcription.delta":
        if (event.delta) this.#captionOf(event.item_id).add(event.delta);
        break;
      case "conversation.item.input_audio_transcription.failed":
        this.notice.error(explain(event.error));
        this.#settle(event.item_id, "");
        break;
      case "conversation.item.input_audio_transcription.completed":
        this.#transcribedAt = performance.now();
        this.#settle(event.item_id, event.transcript);
        break;
      case "response.created":
        this.#responding = true;
        break;
      case "response.output_item.added":
        this.#replies.set(event.item.id, { caption: new Caption(this.log, "reply"), clip: new Clip(), done: false });
        break;
      case "response.output_audio_transcript.delta":
        reply?.caption.addAhead(event.delta, reply.clip.received);
        break;
      case "response.output_audio.delta":
        if (reply) this.#play(reply, event);
        break;
      case "response.done":
        this.#finish(event.response);
        break;
      case "conversation.item.retrieved":
        this.#showKept(event.item);
        break;
    }
  }

  /** The call is over, and the player has stopped. */
  end() {
    this.tick();
    for (const [id, caption] of this.#heard) this.#settle(id, caption.text);
    for (const { caption, clip } of this.#replies.values()) clip.played ? caption.interrupt() : caption.turn.remove();
  }

  #captionOf(id) {
    if (!this.#heard.has(id)) this.#heard.set(id, new Caption(this.log, "you"));
    return this.#heard.get(id);
  }

  #settle(id, text) {
    const caption = this.#captionOf(id);
    caption.text = text;
    if (!text) caption.turn.remove();
    this.#heard.delete(id);
  }

  #play({ caption, clip }, event) {
    const isFirst = !clip.received;
    this.player.play(fromBase64(event.delta), clip);
    if (event.timings_ms) {
      caption.turn.append(timingBar(event.timings_ms, "your last word"));
    } else if (isFirst && this.#endedAt !== null) {
      const timed = { transcribe: this.#transcribedAt - this.#endedAt, reply: performance.now() - this.#transcribedAt };
      caption.turn.append(timingBar(timed, "the end of your turn"));
    }
    this.#endedAt = null;
  }

  #finish({ status, status_details: details }) {
    this.#responding = false;
    if (status === "failed") this.notice.error(`The reply failed: ${details?.error?.message ?? "no reason was given"}`);
    for (const reply of this.#replies.values()) {
      reply.done = true;
      if (!reply.clip.received && !reply.caption.text) reply.caption.turn.remove();
    }
  }

  /** The server makes audio faster than it is played, so only the page knows how much was heard. */
  #interrupt() {
    this.player.stop();
    this.tick();
    for (const [id, { caption, clip }] of this.#replies) {
      caption.interrupt();
      if (!clip.played) caption.turn.remove();
      if (!clip.received) continue;
      this.send({ type: "conversation.item.truncate", item_id: id, content_index: 0, audio_end_ms: clip.playedMs });
      this.send({ type: "conversation.item.retrieve", item_id: id });
      this.#cut.set(id, caption);
    }
    this.#replies.clear();
  }

  #showKept({ id, content }) {
    const caption = this.#cut.get(id);
    if (caption) caption.text = content[0]?.transcript ?? "";
    this.#cut.delete(id);
  }
}

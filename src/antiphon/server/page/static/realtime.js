// A conversation in turns, over /v1/realtime.

import { explain } from "./api.js";
import { conversation } from "./conversation.js";
import { Trial } from "./instructions.js";
import { fromBase64, SAMPLE_RATE } from "./pcm.js";
import { Reply } from "./reply.js";

export class RealtimeTalk {
  static leadS = 0.04;
  path = "v1/realtime";
  append = "input_audio_buffer.append";
  started = false;
  keptPackets = 100;
  finishS = 2;
  replies = new Map(); // by response, until they are played or cut short
  #cut = new Map(); // captions by item, until the server says which words it kept
  #heard = new Map(); // the person's captions by item, until they are final
  #unanswered = null; // the caption of a reply without words, which may only have called a tool
  #hearing = false;
  #trial;
  #defaults = {};
  #accepted; // the last instructions that fitted
  #wasUpdated = false;

  /** `settings` has `model`, `instructions` and `voice`. `close(reason)` ends the call. */
  constructor({ settings, player, notice, send, close }) {
    Object.assign(this, { settings, player, notice, send, close });
    this.#trial = new Trial(send, (error) => this.#judge(error));
  }

  opening() {
    const { model, instructions, voice } = this.settings;
    const audio = { input: { turn_detection: { type: "semantic_vad" } }, output: { voice } };
    return { type: "session.update", session: { type: "realtime", model, instructions, audio } };
  }

  /** Changes the instructions and the voice, from the next reply on. */
  update(settings) {
    const { instructions = this.#defaults.instructions, voice = this.#defaults.audio?.output.voice } = settings;
    const isNew = settings.instructions !== this.settings.instructions;
    [this.settings, this.#wasUpdated] = [settings, true];
    this.send({ type: "session.update", session: { type: "realtime", instructions, audio: { output: { voice } } } });
    if (isNew) this.#trial.request(settings.instructions);
  }

  get isThinking() {
    return !this.#hearing && (this.#heard.size > 0 || this.replies.size > 0 || this.#trial.isUnderWay);
  }

  get isSpeaking() {
    return this.player.update();
  }

  get finished() {
    return !this.#cut.size;
  }

  tick() {
    this.player.update();
    for (const [id, reply] of this.replies) {
      if (!(reply.isMade && this.isPlayed(reply))) reply.reveal(this.playedS(reply));
      else if (this.replies.delete(id)) reply.caption.set({ heard: undefined });
    }
    if (this.started && !this.#hearing && !this.isThinking) this.#trial.run();
  }

  playedS({ clip }) {
    return clip.played / SAMPLE_RATE;
  }

  isPlayed({ clip }) {
    return clip.played >= clip.received;
  }

  expects(error) {
    return this.#trial.expects(error);
  }

  handle(event) {
    if (this.#trial.handle(event)) return;
    const reply = this.replies.get(event.response_id ?? event.response?.id);
    switch (event.type) {
      case "session.created":
        this.#defaults = event.session;
        break;
      case "session.updated":
        if (!this.started) this.#trial.request(this.settings.instructions);
        this.started = true;
        conversation.begin();
        break;
      case "input_audio_buffer.speech_started":
        [this.#hearing, this.#unanswered] = [true, null];
        this.interrupt();
        this.#captionOf(event.item_id);
        break;
      case "input_audio_buffer.speech_stopped":
        this.#hearing = false;
        break;
      case "conversation.item.input_audio_transcription.delta":
        if (event.delta) this.#captionOf(event.item_id).add(event.delta);
        break;
      case "conversation.item.input_audio_transcription.completed":
        this.#settle(event.item_id, event.transcript);
        break;
      case "response.created":
        if (this.#unanswered) conversation.remove(this.#unanswered);
        this.#unanswered = null;
        this.replies.set(event.response.id, new Reply(conversation.add("reply", { heard: 0 })));
        break;
      case "response.output_audio_transcript.delta":
        if (!reply) break;
        reply.itemId = event.item_id;
        reply.addClause(event.delta);
        break;
      case "response.output_audio.delta":
        if (!reply) break;
        if (!reply.clip.received) this.sounds(reply, event);
        this.player.play(fromBase64(event.delta), reply.clip);
        break;
      case "response.done":
        if (reply) this.#conclude(reply, event.response);
        break;
      case "conversation.item.retrieved":
        this.#cut.get(event.item.id)?.set({ text: event.item.content[0]?.transcript ?? "" });
        this.#cut.delete(event.item.id);
        break;
    }
  }

  /** A reply begins to play, so whatever went wrong with an earlier one is over. */
  sounds(reply, event) {
    reply.caption.set({ timingsMs: event.timings_ms });
    this.notice.clearError();
  }

  /** The server makes audio faster than it is played, so only the page knows how much was heard. */
  interrupt() {
    this.player.stop();
    this.tick();
    for (const [id, { itemId, clip }] of this.replies) {
      if (itemId) this.send({ type: "conversation.item.truncate", item_id: itemId, content_index: 0, audio_end_ms: clip.playedMs });
      this.cut(id);
    }
  }

  /** The caption shows the page's own estimate until the server says which words it kept. */
  cut(id) {
    const { itemId, caption } = this.replies.get(id);
    this.replies.delete(id);
    caption.interrupt();
    if (!itemId) return;
    this.#cut.set(itemId, caption);
    this.send({ type: "conversation.item.retrieve", item_id: itemId });
  }

  finish() {
    this.interrupt();
  }

  /** The call is over, and the player has stopped. */
  end() {
    this.tick();
    for (const [id, caption] of this.#heard) this.#settle(id, caption.turn.text);
    for (const { caption } of this.replies.values()) caption.interrupt();
  }

  #captionOf(id) {
    if (!this.#heard.has(id)) this.#heard.set(id, conversation.add("you"));
    return this.#heard.get(id);
  }

  #settle(id, text) {
    if (text) this.#captionOf(id).set({ text });
    else if (this.#heard.has(id)) conversation.remove(this.#heard.get(id));
    this.#heard.delete(id);
  }

  #conclude(reply, { status, status_details: details }) {
    const { caption } = reply;
    reply.isMade = true;
    if (status === "failed") {
      const cause = details?.error ? explain(details.error) : "no reason was given";
      caption.set({ mark: "failed", cause });
      this.notice.error(`The reply failed: ${cause}`);
    } else if (!caption.turn.text.trim()) {
      caption.set({ mark: status === "cancelled" ? "interrupted" : "empty" });
      this.#unanswered = caption;
    }
  }

  #judge(error) {
    if (!error) return void (this.#accepted = this.settings.instructions);
    if (!this.#wasUpdated) return this.close(explain(error));
    this.update({ ...this.settings, instructions: this.#accepted });
    this.notice.error(`${explain(error)}. The call keeps its earlier instructions.`);
  }
}

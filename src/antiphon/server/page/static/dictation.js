// Live transcription over /v1/realtime.

import { SAMPLE_RATE } from "./pcm.js";

const SILENCE_MS = 600;

export class Dictation {
  path = "v1/realtime?intent=transcription";
  append = "input_audio_buffer.append";
  started = false;
  keptPackets = Infinity;
  finishS = 45;
  unfinished = "The server did not send the last words in time.";
  packets = [];
  sentS = 0;
  #open = new Map(); // segments by item, until their text is final
  #stopped = new Set();
  #cleared = false;

  /** `onSegment(segment, isFinal)` is called whenever a segment is new or has changed. */
  constructor({ model, language, onStarted, onSegment, send }) {
    Object.assign(this, { model, language, onStarted, onSegment, send });
  }

  opening() {
    const vad = { type: "server_vad", silence_duration_ms: SILENCE_MS, prefix_padding_ms: 0 };
    const input = { turn_detection: vad, transcription: { model: this.model, language: this.language } };
    return { type: "session.update", session: { type: "transcription", audio: { input } } };
  }

  note(packet) {
    this.packets.push(packet);
    this.sentS += packet.byteLength / 2 / SAMPLE_RATE;
  }

  /** Asks for the last words. The server answers the clear only after the commit, and even if there was no audio. */
  finish() {
    this.send({ type: "input_audio_buffer.commit" });
    this.send({ type: "input_audio_buffer.clear" });
  }

  get finished() {
    return this.#cleared && !this.#open.size;
  }

  expects({ code }) {
    return code === "input_audio_buffer_commit_empty"; // stopped just as a turn had ended
  }

  handle(event) {
    const id = event.item_id;
    switch (event.type) {
      case "session.updated":
        this.started = true;
        this.onStarted();
        break;
      case "input_audio_buffer.speech_started":
        this.#change(id, { start_s: event.audio_start_ms / 1000 });
        break;
      case "input_audio_buffer.speech_stopped":
        this.#change(id, { end_s: (event.audio_end_ms - SILENCE_MS) / 1000 });
        this.#stopped.add(id);
        break;
      case "conversation.item.input_audio_transcription.delta":
        if (event.delta) this.#change(id, { text: (this.#open.get(id)?.text ?? "") + event.delta });
        break;
      case "conversation.item.input_audio_transcription.completed":
        this.#change(id, { text: event.transcript }, true);
        this.#open.delete(id);
        break;
      case "input_audio_buffer.cleared":
        this.#cleared = true;
        break;
    }
  }

  #change(id, fields, isFinal = false) {
    const segment = this.#open.get(id) ?? { start_s: this.sentS, text: "", words: [] };
    if (!this.#stopped.has(id)) segment.end_s = this.sentS;
    this.#open.set(id, Object.assign(segment, fields));
    this.onSegment(segment, isFinal);
  }
}

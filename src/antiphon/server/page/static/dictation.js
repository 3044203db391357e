// Live transcription over /v1/realtime.

const SILENCE_MS = 600;

export class Dictation {
  path = "v1/realtime?intent=transcription";
  append = "input_audio_buffer.append";
  started = false;
  keptPackets = 100;
  #open = new Map(); // cues by item, until their text is final
  #onFinished = null;
  #cleared = false;

  /** `onCue(cue)` is called whenever a cue is new or has changed. */
  constructor({ onCue, send, sentS }) {
    Object.assign(this, { onCue, send, sentS });
  }

  opening() {
    const vad = { type: "server_vad", silence_duration_ms: SILENCE_MS, prefix_padding_ms: 0 };
    return { type: "session.update", session: { type: "transcription", audio: { input: { turn_detection: vad } } } };
  }

  /** Asks for the last words. The server answers the clear only after the commit, and even if there was no audio. */
  finish(onFinished) {
    this.#onFinished = onFinished;
    this.send({ type: "input_audio_buffer.commit" });
    this.send({ type: "input_audio_buffer.clear" });
  }

  handle(event) {
    switch (event.type) {
      case "session.updated":
        this.started = true;
        break;
      case "input_audio_buffer.speech_started":
        this.#change(event, { start: event.audio_start_ms / 1000 });
        break;
      case "input_audio_buffer.speech_stopped":
        this.#change(event, { end: (event.audio_end_ms - SILENCE_MS) / 1000, stopped: true });
        break;
      case "conversation.item.input_audio_transcription.delta":
        if (event.delta) this.#change(event, { text: (this.#open.get(event.item_id)?.text ?? "") + event.delta });
        break;
      case "conversation.item.input_audio_transcription.completed":
        this.#change(event, { text: event.transcript, final: true });
        this.#open.delete(event.item_id);
        break;
      case "input_audio_buffer.cleared":
        this.#cleared = true;
        break;
    }
    if (this.#cleared && !this.#open.size) this.#onFinished();
  }

  #change({ item_id: id }, fields) {
    const cue = this.#open.get(id) ?? { start: this.sentS(), text: "" };
    if (!cue.stopped) cue.end = this.sentS();
    this.#open.set(id, Object.assign(cue, fields));
    this.onCue(cue);
  }
}

// A conversation with a model that listens while it talks, over /v1/live/sessions. It has no turns to time or cut.

import { conversation } from "./conversation.js";
import { fromBase64, SAMPLE_RATE } from "./pcm.js";

const NEW_CAPTION_MS = 1500; // of silence on one side

export class DuplexTalk {
  static leadS = 0.16; // its audio comes no faster than it is played
  path = "v1/live/sessions";
  append = "session.input_audio.append";
  started = false;
  keptPackets = 0; // a backlog would delay every answer by its length
  finished = true;
  finishS = 0;
  isThinking = false;
  #last = {}; // by side: { caption, endMs }

  constructor({ settings, player }) {
    Object.assign(this, { settings, player });
  }

  opening() {
    const { model, instructions, voice } = this.settings;
    const audio = { format: { type: "audio/pcm", rate: SAMPLE_RATE }, output: { voice } };
    return { type: "session.start", session: { model, instructions, audio } };
  }

  handle(event) {
    if (event.type === "session.started") this.#begin();
    else if (event.type === "session.output_audio.delta") this.player.play(fromBase64(event.delta));
    else if (event.type === "session.output_transcript.delta") this.#caption("reply", event);
    else if (event.type === "session.input_transcript.delta") this.#caption("you", event);
  }

  tick() {}

  finish() {}

  end() {}

  #begin() {
    this.started = true;
    conversation.begin();
  }

  #caption(side, { delta, start_ms: startMs, end_ms: endMs }) {
    if (!delta) return;
    const last = this.#last[side];
    const caption = last && startMs - last.endMs < NEW_CAPTION_MS ? last.caption : conversation.add(side);
    caption.add(delta);
    this.#last[side] = { caption, endMs };
  }
}

// What Talk and dictation share: the microphone, sent over a link, until either fails or the call is closed.

import { explain } from "./api.js";
import { Link } from "./link.js";
import { TICK_MS } from "./meter.js";
import { Microphone } from "./microphone.js";
import { SAMPLE_RATE, toBase64 } from "./pcm.js";

export class Call {
  microphone = new Microphone();
  sentS = 0;
  #link;
  #closed = false;
  #protocol;
  #timer;

  constructor({ notice, onTick, onClosed }) {
    Object.assign(this, { notice, onTick, onClosed });
  }

  /** `protocol` has `path`, `append`, `started`, `keptPackets` (of those from before it started),
   * `opening(settings)` and `handle(event)`. With `connect` it makes its own link, and without `append` that carries
   * the microphone's track. */
  async start(protocol, settings) {
    this.#protocol = protocol;
    const listeners = [(event) => this.#handle(event), (reason) => this.close(reason)];
    this.#link = protocol.connect?.(...listeners) ?? new Link(...listeners);
    this.#timer = setInterval(this.onTick, TICK_MS);
    this.notice.clear();
    const waiting = [];
    const onPacket = (packet) => {
      if (!protocol.append) return;
      waiting.push(packet);
      if (!protocol.started) return void waiting.splice(0, waiting.length - protocol.keptPackets);
      for (const pcm of waiting.splice(0)) {
        this.send({ type: protocol.append, audio: toBase64(pcm) });
        this.sentS += pcm.byteLength / 2 / SAMPLE_RATE;
      }
    };
    try {
      await this.microphone.open(onPacket, (reason) => this.close(reason));
      await this.#link.open(protocol.path, protocol.opening(settings), this.microphone.track);
    } catch (error) {
      this.close(error.message);
    }
  }

  send(event) {
    this.#link.send(event);
  }

  close(reason) {
    if (this.#closed) return;
    this.#closed = true;
    clearInterval(this.#timer);
    this.microphone.close();
    this.#link.close();
    this.onClosed();
    if (reason) this.notice.error(reason);
  }

  #handle(event) {
    if (event.warning) this.notice.warn(event.warning);
    if (event.type !== "error") this.#protocol.handle(event);
    else if (event.error.code === "input_audio_buffer_commit_empty") return; // stopped just as a turn had ended
    else if (this.#protocol.started) this.notice.error(explain(event.error));
    else this.close(explain(event.error));
  }
}

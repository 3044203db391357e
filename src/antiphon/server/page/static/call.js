// What Talk and dictation share: the microphone, sent over a link, until either fails or the call is closed.

import { explain } from "./api.js";
import { hush } from "./dom.js";
import { Link } from "./link.js";
import { TICK_MS } from "./meter.js";
import { Microphone } from "./microphone.js";
import { toBase64 } from "./pcm.js";
import { prepare, server } from "./server.js";

export class Call {
  microphone = new Microphone();
  #phase = "connecting"; // then open, finishing and closed
  #link;
  #protocol;
  #ticker;
  #deadline;
  #unsent = [];
  #reason; // why it is finishing, unless the user asked for that

  /** `onClosed` gets the reason, unless the user ended the call. */
  constructor({ notice, onTick, onClosed }) {
    Object.assign(this, { notice, onTick, onClosed });
  }

  /** One of connecting, open, reconnecting, finishing and closed. */
  get state() {
    // A call that is finishing sends nothing, so its link cannot tell that the server is silent.
    const isCut = this.#link?.isReconnecting || (this.#phase === "finishing" && server.status === "down");
    return isCut && this.#phase !== "closed" ? "reconnecting" : this.#phase;
  }

  /** A protocol has:
   * - `path`, `opening()` and `handle(event)`; `connect` if it makes its own link, and `expects(error)` to hide one.
   * - `append`, the type of an event with audio. Without it the link carries the microphone's track.
   * - `started`, and `keptPackets` of the audio from before that. `note(packet)` sees what is sent.
   * - `finish()` and `finished`. After `finishS` the call closes anyway, with `unfinished` as the reason. */
  async start(protocol) {
    this.#protocol = protocol;
    const listeners = [(event) => this.#handle(event), (reason) => this.close(reason)];
    this.#link = protocol.connect?.(...listeners) ?? new Link(...listeners);
    this.#ticker = setInterval(this.onTick, TICK_MS);
    this.notice.clear();
    hush();
    try {
      await prepare();
      if (this.#phase === "closed") return;
      await this.microphone.open((packet) => this.#take(packet), (reason) => this.finish(reason));
      await this.#link.open(protocol.path, protocol.opening(), this.microphone.track);
    } catch (error) {
      this.close(error.message);
    }
  }

  send(event) {
    this.#link.send(event);
  }

  /** Stops listening, and closes once the server has said what it still has to. */
  finish(reason) {
    if (this.#phase === "finishing" || this.#phase === "closed") return;
    if (!this.#protocol.started && !(this.#unsent.length && this.#protocol.keptPackets === Infinity)) return this.close(reason);
    [this.#phase, this.#reason] = ["finishing", reason];
    this.microphone.close();
    this.#deadline = setTimeout(() => this.close(this.#protocol.unfinished), 1000 * this.#protocol.finishS);
    if (this.#protocol.started) this.#protocol.finish();
    if (this.#protocol.finished) this.close();
  }

  close(reason = this.#reason) {
    if (this.#phase === "closed") return;
    this.#phase = "closed";
    clearInterval(this.#ticker);
    clearTimeout(this.#deadline);
    this.microphone.close();
    this.#link.close();
    this.onClosed(reason);
    if (reason) this.notice.error(reason);
  }

  #take(packet) {
    if (!this.#protocol.append) return;
    this.#unsent.push(packet);
    if (this.#protocol.started) this.#flush();
    else this.#unsent.splice(0, this.#unsent.length - this.#protocol.keptPackets);
  }

  #flush() {
    for (const packet of this.#unsent.splice(0)) {
      this.#protocol.note?.(packet);
      this.send({ type: this.#protocol.append, audio: toBase64(packet) });
    }
  }

  #handle(event) {
    const [protocol, hadStarted] = [this.#protocol, this.#protocol.started];
    if (event.warning) this.notice.warn(event.warning);
    if (event.type !== "error") protocol.handle(event);
    else if (!hadStarted) this.close(explain(event.error));
    else if (!protocol.expects?.(event.error)) this.notice.error(explain(event.error));
    if (protocol.started && !hadStarted) {
      this.#flush();
      if (this.#phase === "finishing") protocol.finish();
      else if (this.#phase === "connecting") this.#phase = "open";
    }
    if (this.#phase === "finishing" && protocol.finished) this.close();
  }
}

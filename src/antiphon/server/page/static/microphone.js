// The microphone, as packets of PCM16.

import { UNREACHABLE } from "./api.js";
import { SAMPLE_RATE } from "./pcm.js";

const REFUSALS = {
  NotAllowedError: "The microphone was refused. Allow it in this site’s settings, beside the address, and try again.",
  NotFoundError: "No microphone was found. Connect one and try again.",
  NotReadableError: "The microphone could not be opened. Another program may be using it.",
};

export class Microphone {
  // Made at once, since a browser lets audio start only during a click.
  #context = new AudioContext();
  #closed = false;
  track = null;
  analyser = new AnalyserNode(this.#context);

  async open(onPacket, onLost) {
    if (!navigator.mediaDevices) {
      throw new Error("Browsers offer the microphone only to localhost and to HTTPS. Open this page at one of those.");
    }
    const audio = { channelCount: 1, echoCancellation: true, noiseSuppression: true, autoGainControl: true };
    const stream = await navigator.mediaDevices.getUserMedia({ audio }).catch((error) => {
      throw new Error(REFUSALS[error.name] ?? `The microphone could not be opened: ${error.message}`);
    });
    [this.track] = stream.getAudioTracks();
    if (this.#closed) return this.track.stop();
    this.track.onended = () => onLost("The microphone was disconnected or its permission was withdrawn.");
    await this.#context.audioWorklet.addModule(new URL("capture.js", import.meta.url)).catch(() => {
      throw new Error(UNREACHABLE);
    });
    if (this.#closed) return;
    const mono = { channelCount: 1, channelCountMode: "explicit" };
    const capture = new AudioWorkletNode(this.#context, "capture", { ...mono, processorOptions: { rate: SAMPLE_RATE } });
    capture.port.onmessage = ({ data }) => this.#closed || onPacket(data);
    // It puts out silence, but some browsers run only what leads to the speakers.
    this.#context.createMediaStreamSource(stream).connect(this.analyser).connect(capture).connect(this.#context.destination);
  }

  /** A muted microphone sends silence, which ends the turn and keeps a duplex model going. */
  set muted(muted) {
    if (this.track) this.track.enabled = !muted;
  }

  get muted() {
    return this.track?.enabled === false;
  }

  close() {
    if (this.#closed) return;
    this.#closed = true;
    this.track?.stop();
    this.#context.close();
  }
}

// Plays chunks of PCM16 back to back, and knows how much of each reply has been heard.

import { SAMPLE_RATE } from "./pcm.js";

// A usual delay to the speakers. The context's `outputLatency` would be exact, but reading it can freeze Firefox.
const OUTPUT_S = 0.04;
const DRAIN_MS = 500; // for speakers with more, such as those on Bluetooth

export class Player {
  // At the audio's own rate chunks meet on whole samples; resampled one by one, they would click.
  #context = new AudioContext({ sampleRate: SAMPLE_RATE });
  #queue = []; // { source, clip, start, length } in samples, until it has been heard
  #end = 0;
  #leadS;
  #element = new Audio();
  analyser = new AnalyserNode(this.#context);

  /** `leadS` is the head start that audio gets after a gap, to ride out a late chunk. */
  constructor(leadS = 0.04) {
    this.#leadS = leadS;
    this.analyser.connect(this.#context.destination);
  }

  play(pcm, clip = new Clip()) {
    if (!pcm.length) return;
    this.update();
    const buffer = new AudioBuffer({ length: pcm.length, sampleRate: SAMPLE_RATE });
    buffer.copyToChannel(Float32Array.from(pcm, (sample) => sample / 32768), 0);
    const source = new AudioBufferSourceNode(this.#context, { buffer });
    const nowS = this.#context.currentTime;
    const start = this.#end > nowS * SAMPLE_RATE ? this.#end : Math.ceil((nowS + this.#leadS) * SAMPLE_RATE);
    source.connect(this.analyser);
    source.start(start / SAMPLE_RATE);
    this.#queue.push({ source, clip, start, length: pcm.length, offset: clip.received });
    this.#end = start + pcm.length;
    clip.received += pcm.length;
  }

  /** Plays a WebRTC stream. Browsers decode one only for an element, so the analyser just listens in. */
  attach(stream) {
    Object.assign(this.#element, { srcObject: stream, autoplay: true });
    this.analyser.disconnect();
    this.#context.createMediaStreamSource(stream).connect(this.analyser);
  }

  /** Brings each clip's `played` up to date, and says whether anything is left to hear. */
  update() {
    const now = (this.#context.currentTime - OUTPUT_S) * SAMPLE_RATE;
    for (const { clip, start, length, offset } of this.#queue) {
      if (start >= now) break;
      clip.played = offset + Math.min(length, now - start);
    }
    while (this.#queue.length && this.#queue[0].start + this.#queue[0].length <= now) this.#queue.shift();
    return this.#queue.length > 0;
  }

  get queuedS() {
    return Math.max(0, this.#end / SAMPLE_RATE - this.#context.currentTime);
  }

  stop() {
    this.update();
    for (const { source } of this.#queue.splice(0)) source.stop();
    this.#end = 0;
  }

  close() {
    this.stop();
    this.#element.srcObject = null;
    setTimeout(() => this.#context.state === "closed" || this.#context.close(), DRAIN_MS);
  }
}

/** One reply's audio, counted in samples. */
export class Clip {
  received = 0;
  played = 0;

  get playedMs() {
    return Math.floor((1000 * this.played) / SAMPLE_RATE);
  }
}

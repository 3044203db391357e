// The AudioWorklet that turns the microphone into packets of PCM16. It resamples, because not every browser
// connects a microphone to a context of another rate.

const PACKET_S = 0.02;
const REACH = 24; // of the filter, in input samples each way

class Capture extends AudioWorkletProcessor {
  constructor({ processorOptions: { rate } }) {
    super();
    this.step = sampleRate / rate;
    this.cutoff = 0.9 * Math.min(1, 1 / this.step);
    this.held = new Float32Array(4096);
    this.count = this.at = REACH; // how many are held, and where the next output lies among them
    this.packet = new Int16Array(rate * PACKET_S);
    this.filled = 0;
  }

  process([[input]]) {
    if (!input) return true;
    this.held.set(input, this.count);
    this.count += input.length;
    for (; this.at + REACH < this.count; this.at += this.step) {
      this.packet[this.filled++] = Math.round(32767 * Math.max(-1, Math.min(1, this.sample())));
      if (this.filled === this.packet.length) {
        this.port.postMessage(this.packet.buffer);
        this.filled = 0;
      }
    }
    const used = Math.floor(this.at) - REACH;
    this.held.copyWithin(0, used, this.count);
    this.count -= used;
    this.at -= used;
    return true;
  }

  /** A sinc in a Hann window. */
  sample() {
    let sum = 0;
    for (let index = Math.ceil(this.at - REACH); index < this.at + REACH; index++) {
      const angle = Math.PI * (index - this.at);
      const sinc = angle ? Math.sin(angle * this.cutoff) / angle : this.cutoff;
      sum += this.held[index] * sinc * (0.5 + 0.5 * Math.cos(angle / REACH));
    }
    return sum;
  }
}

registerProcessor("capture", Capture);

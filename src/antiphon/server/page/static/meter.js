// A level meter that shows the last moments as a row of bars.

import { element } from "./dom.js";

export const TICK_MS = 60;
const FLOOR_DB = -55;
const RANGE_DB = 45;

export class Meter {
  #meter;
  #levels;
  #samples = new Float32Array(2048);

  constructor(meter, bars = 30) {
    this.#meter = meter;
    this.#levels = Array(bars).fill(0);
    meter.append(...this.#levels.map(() => element("i")));
    this.clear();
  }

  /** Adds what `analyser` hears now, and returns that level, from 0 to 1. */
  read(analyser) {
    analyser.getFloatTimeDomainData(this.#samples);
    const power = this.#samples.reduce((sum, sample) => sum + sample * sample, 0) / this.#samples.length;
    const level = Math.max(0, Math.min(1, (10 * Math.log10(power) - FLOOR_DB) / RANGE_DB));
    this.#levels = [...this.#levels.slice(1), level];
    this.#draw();
    return level;
  }

  clear() {
    this.#levels.fill(0);
    this.#draw();
  }

  #draw() {
    this.#levels.forEach((level, index) => this.#meter.children[index].style.setProperty("--level", level.toFixed(2)));
    this.#meter.setAttribute("aria-valuenow", Math.round(100 * this.#levels.at(-1)));
  }
}

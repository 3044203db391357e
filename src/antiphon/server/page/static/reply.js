// A reply while it is made and played, and how many of its words have been heard.

import { Clip } from "./player.js";
import { SAMPLE_RATE } from "./pcm.js";

const CHARS_PER_S = 14; // an unhurried voice, for a clause whose length is not known

export class Reply {
  clip = new Clip();
  itemId = null;
  isMade = false;
  #clauses = []; // where each starts: { atS, at }, in seconds of audio and characters of text

  constructor(caption) {
    this.caption = caption;
  }

  /** A clause's text comes just before its audio. */
  addClause(text) {
    if (this.clip.received || !this.#clauses.length) {
      this.#clauses.push({ atS: this.clip.received / SAMPLE_RATE, at: this.caption.turn.text.length });
    }
    this.caption.add(text);
  }

  /** Within a clause the characters are taken to be evenly spaced, as the server does when it cuts a reply. */
  reveal(playedS) {
    const { text } = this.caption.turn;
    const index = this.#clauses.findLastIndex(({ atS }) => atS < playedS);
    if (index < 0) return;
    const from = this.#clauses[index];
    const [receivedS, guessS] = [this.clip.received / SAMPLE_RATE, from.atS + (text.length - from.at) / CHARS_PER_S];
    const to = this.#clauses[index + 1] ?? { at: text.length, atS: (this.isMade && receivedS) || Math.max(receivedS, guessS) };
    const at = from.at + (to.at - from.at) * Math.min(1, (playedS - from.atS) / (to.atS - from.atS));
    const partWord = at < to.at ? text.slice(from.at, Math.ceil(at)).match(/[^\s\p{sc=Han}\p{sc=Hira}\p{sc=Kana}]*$/u)[0] : "";
    this.caption.set({ heard: Math.max(this.caption.turn.heard, Math.ceil(at) - partWord.length) });
  }
}

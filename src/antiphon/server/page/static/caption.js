// One side's turn in the conversation.

import { element } from "./dom.js";

const NAMES = { you: "You", reply: "Antiphon" };

export class Caption {
  #said = element("p", "said");
  #unplayed = []; // { span, start }, where start is a sample of the reply's audio

  constructor(log, side) {
    this.#said.dir = "auto";
    this.turn = element("div", `turn ${side}`, element("span", "who", NAMES[side]), this.#said);
    log.append(this.turn);
  }

  get text() {
    return this.#said.textContent;
  }

  set text(text) {
    this.#unplayed = [];
    this.#said.textContent = text;
  }

  add(text) {
    if (text) this.#said.append(text);
  }

  /** Text that stays faint until its audio is played. */
  addAhead(text, start) {
    const span = element("span", "unplayed", text);
    this.#unplayed.push({ span, start });
    this.#said.append(span);
  }

  reveal(played) {
    while (this.#unplayed[0]?.start < played) this.#unplayed.shift().span.className = "";
  }

  interrupt() {
    for (const { span } of this.#unplayed.splice(0)) span.remove();
    this.turn.classList.add("interrupted");
  }
}

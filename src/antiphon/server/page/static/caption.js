// One side's turn in the conversation.

import { element, sentence } from "./dom.js";
import { markdown } from "./markdown.js";
import { timingBar } from "./timing.js";

export const NAMES = { you: "You", reply: "Antiphon" };
const NOTES = { interrupted: "Stopped before its first word.", empty: "The model gave no answer." };

/** What to say beside a turn that has no words, or that failed. */
export const noteOf = ({ text, mark, cause }) => sentence(cause ?? (text.trim() ? "" : (NOTES[mark] ?? "")));

export class Caption {
  view = element("div");
  #onChange;
  #timingBar; // made once, while the rest is drawn again at each word that is played

  /** `turn` has `side` and `text`. It may have `heard` (a count of characters, while it is being played), `timingsMs`,
   * and a `mark` (interrupted, failed or empty) with its `cause`. */
  constructor(turn, onChange = () => {}) {
    this.turn = turn;
    this.#onChange = onChange;
    this.#draw();
  }

  set(fields) {
    if (Object.entries(fields).every(([name, value]) => this.turn[name] === value)) return;
    Object.assign(this.turn, fields);
    this.#draw();
    this.#onChange();
  }

  add(text) {
    this.set({ text: this.turn.text + text });
  }

  /** Drops the words that were never played. */
  interrupt() {
    this.set(interrupted(this.turn));
  }

  #draw() {
    const { side, text, heard, mark, timingsMs } = this.turn;
    const who = element("span", "who", NAMES[side], ...(mark && mark !== "empty" ? [element("small", "", ` · ${mark}`)] : []));
    const said = Object.assign(element("div", "said", ...(side === "reply" ? markdown(text, heard) : text ? [text] : [])), { dir: "auto" });
    const note = noteOf(this.turn);
    this.view.className = `turn ${side} ${mark ?? ""}`;
    this.view.ariaBusy = String(heard !== undefined); // or a screen reader would start again at each word
    this.view.replaceChildren(who);
    if (text.trim() || !note) this.view.append(said);
    if (note) this.view.append(element("p", "note", note));
    if (timingsMs) this.view.append((this.#timingBar ??= timingBar(timingsMs)));
  }
}

export function interrupted({ text, heard, mark }) {
  return { text: text.slice(0, heard).trimEnd(), heard: undefined, mark: mark ?? "interrupted" };
}

// One segment of a transcript: its time, its speaker, and its words, which can be played from or corrected.

import { button, clock, element } from "./dom.js";

const WORD = /\s*(?:[\p{sc=Han}\p{sc=Hira}\p{sc=Kana}]\p{P}*|[^\s\p{sc=Han}\p{sc=Hira}\p{sc=Kana}]+)|\s+$/gu;
const TONES = 5;
const NEW_SPEAKER = "";

/** Words that a correction left at either end keep their times. The rest share the time between, by their lengths. */
export function wordsOf({ text, words, start_s: startS, end_s: endS }) {
  const [head, tail, heard] = [[], [], [...words]];
  let rest = text;
  while (heard.length && rest.startsWith(heard[0].text)) {
    rest = rest.slice(heard[0].text.length);
    head.push(heard.shift());
  }
  while (heard.length && rest.endsWith(heard.at(-1).text)) {
    rest = rest.slice(0, rest.length - heard.at(-1).text.length);
    tail.unshift(heard.pop());
  }
  const [fromS, toS] = [heard[0]?.start_s ?? head.at(-1)?.end_s ?? startS, heard.at(-1)?.end_s ?? tail[0]?.start_s ?? endS];
  const timeAt = (index) => fromS + ((toS - fromS) * index) / rest.length;
  const between = [...rest.matchAll(WORD)].map(({ 0: word, index }) => ({ text: word, start_s: timeAt(index) }));
  return [...head, ...between, ...tail];
}

/** `speakers` lists all that the transcript has. With `onCorrect` the cue can be edited, and calls it after a change. */
export function cueOf(segment, { speakers, onSeek, onCorrect }) {
  const time = button("time", clock(segment.start_s), () => onSeek(segment.start_s));
  time.ariaLabel = `Play from ${time.textContent}`;
  const text = Object.assign(element("p"), { dir: "auto" });
  const cue = element("div", "cue", time, text);
  const drawWords = () => {
    const nodes = wordsOf(segment).flatMap(({ text: word, start_s: startS }, index) => [
      index && /^\s/.test(word) ? " " : "",
      Object.assign(element("span", "", word.trimStart()), { startS }),
    ]);
    text.replaceChildren(...nodes.filter(Boolean));
  };
  drawWords();
  text.onclick = ({ target }) => target.startS !== undefined && getSelection().isCollapsed && onSeek(target.startS);
  if (segment.speaker) {
    const name = onCorrect ? speakerMenu(segment, speakers, onCorrect) : element("span", "speaker", segment.speaker);
    name.dataset.tone = toneOf(segment.speaker, speakers);
    text.before(name);
  }
  if (onCorrect) makeEditable(segment, text, drawWords, onCorrect);
  return cue;
}

export const toneOf = (speaker, speakers) => speakers.indexOf(speaker) % TONES;

function speakerMenu(segment, speakers, onCorrect) {
  const options = speakers.map((name) => new Option(name, name, false, name === segment.speaker));
  const menu = Object.assign(element("select", "speaker", ...options, new Option("Someone else", NEW_SPEAKER)), { ariaLabel: "Speaker" });
  menu.onchange = () => {
    let number = speakers.length + 1;
    while (speakers.includes(`Speaker ${number}`)) number++;
    segment.speaker = menu.value || `Speaker ${number}`;
    onCorrect({ speakers: true });
  };
  return menu;
}

function makeEditable(segment, text, drawWords, onCorrect) {
  const correct = (corrected) => {
    segment.heard ??= segment.text;
    segment.text = corrected;
    if (corrected === segment.heard) delete segment.heard;
    undo.hidden = segment.heard === undefined;
    onCorrect();
  };
  const undo = button("undo", "Undo", () => {
    correct(segment.heard);
    text.focus();
    drawWords();
  });
  undo.hidden = segment.heard === undefined;
  Object.assign(text, { contentEditable: "plaintext-only", role: "textbox", ariaLabel: `Text at ${clock(segment.start_s)}` });
  text.onblur = () => document.activeElement === text || drawWords(); // not if only the window lost the focus
  text.oninput = () => correct((segment.heard ?? segment.text).match(/^\s*/)[0] + text.innerText.replace(/\s+/g, " ").trim());
  text.onkeydown = (event) => {
    if (event.key !== "Enter" || event.isComposing) return;
    event.preventDefault();
    text.parentElement.nextElementSibling?.querySelector("p").focus();
  };
  text.after(undo);
}

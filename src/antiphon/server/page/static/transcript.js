// The selected recording: its transcript, the player that follows it, and its downloads.

import { post } from "./api.js";
import { cueOf, toneOf } from "./cue.js";
import { byId, download, element, noticeOf, setText } from "./dom.js";
import { follow } from "./follow.js";
import { TICK_MS } from "./meter.js";
import { audioOf, isBusy, onChange, selected, showProgress, summaryOf, titleOf, update } from "./recordings.js";

const LEAD_S = 0.05; // so that a word's first sound is heard

const [log, audio, correct] = [byId("transcribe-log"), byId("transcribe-audio"), byId("transcribe-correct")];
const [downloads, names] = [byId("transcribe-downloads"), byId("transcribe-names")];
const notice = noticeOf(byId("transcribe"));
const catchUp = follow(log, () => (selected?.state === "dictating" ? "end" : audio.paused ? null : spoken));
const cues = new Map(); // { view, text, speaker } by segment, as it was drawn
let shown = {}; // the recording, the state and the segments that are drawn
let loadedId = null; // of the audio in the player
let audioProblem = "";
let spoken = null; // the word that is being played
let isCorrecting = false;

const segments = () => selected?.transcript.segments ?? [];
const speakers = () => [...new Set(segments().map(({ speaker }) => speaker).filter(Boolean))];

function render() {
  const isNew = shown.recording !== selected;
  if (isNew) isCorrecting = false;
  const needsAll = isNew || shown.state !== selected?.state;
  shown = { recording: selected, state: selected?.state };
  const isReady = segments().length > 0 && !isBusy(selected);
  setText(byId("transcribe-title"), selected ? titleOf(selected) : "Transcript");
  setText(byId("transcribe-summary"), selected ? summaryOf(selected) : "");
  setText(byId("transcribe-problem"), selected?.problem ?? "");
  setText(byId("transcribe-empty"), emptyText());
  setText(byId("transcribe-no-audio"), isReady ? audioProblem : "");
  showProgress(byId("transcribe-progress"), selected ?? {});
  downloads.hidden = correct.hidden = !isReady;
  correct.ariaPressed = String(isCorrecting);
  drawCues(needsAll);
  if (isNew) log.scrollTop = 0;
  if (needsAll) loadAudio();
  catchUp(isNew);
}

function emptyText() {
  if (!selected) return "Dictate, or drop recordings anywhere on the page.";
  if (isBusy(selected)) return "The words appear as they are heard.";
  return selected.state === "done" ? "No speech was found in it." : "It has no transcript.";
}

/** Unless `all` is set, only those that have changed, so that a long transcript grows cheaply. */
function drawCues(all) {
  const [now, topPx] = [new Set(segments()), log.scrollTop];
  const parts = { speakers: speakers(), onSeek, onCorrect: isCorrecting ? onCorrect : null };
  for (const [segment, { view }] of cues) {
    if (now.has(segment) && !all) continue;
    view.remove();
    cues.delete(segment);
  }
  for (const segment of now) {
    const old = cues.get(segment);
    // A cue that is being corrected draws itself.
    if (old && (isCorrecting || (old.text === segment.text && old.speaker === segment.speaker))) continue;
    const view = cueOf(segment, parts);
    view.classList.toggle("goes-on", !isCorrecting && segment.speaker === segments()[segments().indexOf(segment) - 1]?.speaker);
    old ? old.view.replaceWith(view) : log.append(view);
    cues.set(segment, { view, text: segment.text, speaker: segment.speaker });
  }
  log.scrollTop = topPx;
  if (all) names.replaceChildren(...(isCorrecting ? parts.speakers.map(nameField) : []));
}

/** Renames a speaker everywhere. Giving two the same name makes them one. */
function nameField(speaker, _, all) {
  const field = Object.assign(element("input", "speaker"), { type: "text", value: speaker, ariaLabel: `Name of ${speaker}`, maxLength: 64 });
  field.dataset.tone = toneOf(speaker, all);
  field.onchange = () => {
    const name = field.value.trim() || speaker;
    for (const segment of segments()) if (segment.speaker === speaker) segment.speaker = name;
    setTimeout(onCorrect, 0, { speakers: true }); // once the focus has moved on
  };
  return field;
}

function onCorrect(changed = {}) {
  update(selected);
  if (!changed.speakers) return;
  const fields = () => [...byId("transcribe").querySelectorAll(".output :is(input, select, .time, [contenteditable])")];
  const focused = fields().indexOf(document.activeElement);
  drawCues(true);
  fields()[focused]?.focus({ preventScroll: true });
}

async function loadAudio() {
  const recording = selected;
  if (loadedId === recording?.audioId) return;
  [loadedId, audioProblem] = [null, ""];
  audio.pause();
  audio.hidden = true;
  const blob = recording && (await audioOf(recording));
  if (recording !== selected || loadedId) return;
  if (!blob) return showAudioProblem("The browser has not kept its audio.");
  showAudioProblem("");
  loadedId = recording.audioId;
  URL.revokeObjectURL(audio.src);
  audio.src = URL.createObjectURL(blob);
}

function showAudioProblem(text) {
  audioProblem = text;
  render();
}

function onSeek(atS) {
  if (audio.hidden) return;
  audio.currentTime = Math.max(0, atS - LEAD_S);
  if (!isCorrecting) audio.play().catch(() => {}); // a pause may overtake it
}

function showSpoken() {
  const atS = audio.currentTime + 2 * LEAD_S;
  const segment = segments().findLast(({ start_s: startS }) => startS <= atS);
  const words = audio.hidden || !segment || atS > segment.end_s + 1 ? [] : [...cues.get(segment).view.querySelector("p").children];
  const word = words.findLast(({ startS }) => startS <= atS) ?? null;
  if (word === spoken) return;
  spoken?.classList.remove("spoken");
  spoken = word;
  spoken?.classList.add("spoken");
  if (!log.querySelector("p:focus")) catchUp();
}

/** Plain text needs no server, which may be gone. The rest are written by the code that the command line uses. */
async function save(format) {
  const { name, options, transcript } = selected;
  const said = transcript.segments.filter(({ text }) => text.trim());
  const line = ({ speaker, text }) => `${speaker ? `${speaker}: ` : ""}${text.trim()}\n`;
  const written = async () => (await post("v1/audio/subtitles", { format, transcript }, { mayQueue: true })).blob();
  const file = format === "txt" ? new Blob(said.map(line)) : await written();
  download(file, `${options.stem ?? name.replace(/(?<=.)\.\w+$/, "")}${options.translate ? ".en" : ""}.${format}`);
}

for (const button of downloads.querySelectorAll("button")) {
  button.addEventListener("click", async () => {
    if (button.ariaBusy) return;
    button.ariaBusy = "true";
    await save(button.dataset.format).catch((error) => notice.error(error.message));
    button.ariaBusy = null;
  });
}
correct.addEventListener("click", () => {
  isCorrecting = !isCorrecting;
  drawCues(true);
  render();
});
audio.addEventListener("loadedmetadata", () => (audio.hidden = !loadedId));
audio.addEventListener("error", () => showAudioProblem("This browser cannot play the file."));
audio.addEventListener("seeked", () => {
  showSpoken();
  catchUp(true);
});
setInterval(() => audio.paused || showSpoken(), TICK_MS);
onChange((recording) => recording === selected && render());
render();

// The recordings in the Transcribe tab: what is known of each, what the browser keeps of it, and their list.
//
// A recording is { id, name, audioId, options, state, transcript }, with `share` (of its present state, from 0 to 1)
// and `problem` at times. `transcript` has the shape of `antiphon transcribe --format json`. A correction changes a
// segment's text and puts the old one in `heard`.

import { button, byId, clock, element, noticeOf, setText } from "./dom.js";
import { server, shortName } from "./server.js";
import { newId, shelf } from "./store.js";

const MAX_KEPT_BYTES = 256 << 20; // of one file; the browser has to copy it
const SAVE_MS = 1000;
const BUSY = { waiting: "Waiting", uploading: "Uploading", queued: "Waiting for the server", working: "Transcribing", dictating: "Dictating" };
const ENDED = { done: "", stopped: "Stopped", failed: "Failed" };
const languageNames = new Intl.DisplayNames("en", { type: "language" });

const notice = noticeOf(byId("transcribe"));
const [kept, keptAudio] = [shelf("transcripts", notice), shelf("audio", notice)];
const list = byId("transcribe-list");
const rows = new Map(); // by recording
const audio = new Map(); // by audioId, which a translation shares with its original
const unsaved = new Set();
const listeners = [];

export const recordings = []; // oldest first
export let selected = null;

export const onChange = (listener) => listeners.push(listener);
export const isBusy = ({ state }) => state in BUSY;
export const languageName = (code) => languageNames.of(code);
export const audioOf = async ({ audioId }) => audio.get(audioId) ?? keptAudio.get(audioId);
export const titleOf = ({ name, options }) => (options.translate ? `${name} · English translation` : name);

export function add(fields) {
  const id = newId();
  const recording = { id, audioId: id, state: "waiting", transcript: { version: 1, language: null, duration_s: 0, segments: [] }, ...fields };
  recordings.push(recording);
  update(recording, { state: recording.state });
  return recording;
}

export function setAudio({ audioId }, blob) {
  audio.set(audioId, blob);
  if (blob.size <= MAX_KEPT_BYTES) keptAudio.put(audioId, blob);
}

/** Call it after any change. Progress is saved now and then, and all else at once. */
export function update(recording, fields = {}) {
  if (!recordings.includes(recording)) return; // it was deleted while its work wound down
  Object.assign(recording, fields);
  if (!unsaved.size) setTimeout(save, SAVE_MS);
  unsaved.add(recording);
  if (fields.state || !isBusy(recording)) save();
  draw(recording);
}

export function select(recording) {
  const before = selected;
  selected = recording ?? null;
  if (recordings.includes(before)) drawRow(before);
  if (selected) drawRow(selected);
  for (const listener of listeners) listener(selected);
}

export function remove(recording) {
  recordings.splice(recordings.indexOf(recording), 1);
  unsaved.delete(recording);
  kept.delete(recording.id);
  if (!recordings.some(({ audioId }) => audioId === recording.audioId)) {
    audio.delete(recording.audioId);
    keptAudio.delete(recording.audioId);
  }
  rows.get(recording).remove();
  rows.delete(recording);
  select(recording === selected ? recordings.at(-1) : selected);
}

/** Its state and what is known of it, in a line. */
export function summaryOf(recording) {
  const { state, share, options, transcript } = recording;
  if (state !== "waiting" && state !== "dictating" && isBusy(recording) && server.status === "down") return "The server is not answering";
  const doing = state === "working" && options.translate ? "Translating" : (BUSY[state] ?? ENDED[state]);
  if (isBusy(recording)) return Number.isFinite(share) ? `${doing} · ${Math.floor(100 * share)}%` : doing;
  const speakers = new Set(transcript.segments.map(({ speaker }) => speaker).filter(Boolean)).size;
  const language = transcript.language && !options.translate && languageName(transcript.language);
  const facts = [transcript.duration_s && clock(transcript.duration_s), language, speakers > 1 && `${speakers} speakers`];
  const isSilent = state === "done" && !transcript.segments.length;
  return [doing, isSilent && "No speech", ...facts, state === "done" && options.model && shortName(options.model)].filter(Boolean).join(" · ");
}

function save() {
  for (const recording of unsaved) kept.put(recording.id, recording);
  unsaved.clear();
}

export function draw(recording) {
  drawRow(recording);
  for (const listener of listeners) listener(recording);
}

function drawRow(recording) {
  if (!rows.has(recording)) {
    const open = button("recording", element("span", "name", titleOf(recording)), () => select(recording));
    open.append(element("span", "hint"), Object.assign(element("progress"), { ariaHidden: "true" }));
    open.title = titleOf(recording);
    rows.set(recording, element("li", "", open));
    list.insertBefore(rows.get(recording), rows.get(recordings[recordings.indexOf(recording) - 1]) ?? null);
  }
  const row = rows.get(recording);
  row.dataset.state = recording.state;
  row.firstChild.ariaCurrent = String(recording === selected);
  setText(row.querySelector(".hint"), summaryOf(recording));
  showProgress(row.querySelector("progress"), recording);
  return row;
}

export function showProgress(bar, { state, share }) {
  bar.hidden = state !== "uploading" && state !== "working";
  Number.isFinite(share) ? (bar.value = share) : bar.removeAttribute("value");
}

addEventListener("pagehide", save);
kept.all().then((earlier) => {
  const problem = "The page was closed before this was finished.";
  recordings.unshift(...earlier.map((recording) => (isBusy(recording) ? { ...recording, state: "stopped", problem } : recording)));
  recordings.forEach(drawRow);
  select(selected ?? recordings.at(-1));
});

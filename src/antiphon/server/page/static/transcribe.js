// The Transcribe tab: its settings, and the ways in which a recording comes to be.

import { Call } from "./call.js";
import { Dictation } from "./dictation.js";
import { byId, clock, noticeOf, onPress, setText, stamp, when } from "./dom.js";
import { check, onChosen } from "./files.js";
import { Meter } from "./meter.js";
import { wav } from "./pcm.js";
import { cancel, fail, runQueue } from "./queue.js";
import { add, isBusy, languageName, onChange, recordings, remove, select, selected, setAudio, update } from "./recordings.js";
import { modelsOf, onModels, onStatus, shortName } from "./server.js";
import { stageOf } from "./stage.js";
import { keep, offer } from "./store.js";
import "./transcript.js";

const MAX_UPLOAD_MIB = 1024;
const action = "Stop dictating";
const STATES = {
  idle: { look: "idle", title: "Start dictating", hint: "The text follows as you speak.", action: "Start dictating" },
  connecting: { look: "busy", title: "Connecting", hint: "Allow the microphone if your browser asks.", action, cancel: "Cancel" },
  open: { look: "listening", title: "Listening", action },
  reconnecting: { look: "trouble", title: "Reconnecting", hint: "What you say is being kept.", action, cancel: "Give up" },
  finishing: { look: "busy", title: "Finishing", hint: "The last words are on their way.", cancel: "Cancel" },
};

const toggle = byId("transcribe-toggle");
const [model, language, speakers, translate] = ["model", "language", "speakers", "translate"].map((name) => byId(`transcribe-${name}`));
const meter = new Meter(byId("transcribe-you"));
const notice = noticeOf(byId("transcribe"));
const show = stageOf("transcribe");
let current = null; // { call, dictation }

const chosenModel = () => modelsOf("asr").find(({ id }) => id === model.value);
const options = () => ({ model: model.value || undefined, language: language.value || undefined, speakers: speakers.value });
const isTranslating = () => translate.checked && !translate.disabled;

export async function addFiles(files) {
  notice.clear();
  for (const file of files) {
    const problem = await check(file, MAX_UPLOAD_MIB).catch((error) => error);
    const mayShow = !selected || !(isBusy(selected) || byId("transcribe-correct").ariaPressed === "true");
    const recording = add({ name: file.name, options: options() });
    if (mayShow) select(recording);
    if (problem) {
      fail(recording, problem);
      continue;
    }
    setAudio(recording, file);
    if (isTranslating()) redo(recording, true);
    runQueue();
  }
}

/** The same audio with the present settings, beside the transcript that it has. */
function redo({ name, audioId, options: { stem } }, isTranslation) {
  const recording = add({ name, audioId, options: { ...options(), stem, translate: isTranslation } });
  runQueue();
  return recording;
}

function dictate() {
  let recording = null;
  const onStarted = () => {
    const now = Date.now();
    const settings = { ...options(), stem: `dictation-${stamp(now)}` };
    select((recording = add({ name: `Dictation of ${when(now)}`, state: "dictating", options: settings })));
  };
  const onSegment = (segment, isFinal) => {
    const { transcript } = recording;
    if (!transcript.segments.includes(segment)) transcript.segments.push(segment);
    if (segment.text && segment !== transcript.segments[0]) segment.text = ` ${segment.text.trimStart()}`; // as a file's have
    if (isFinal && !segment.text) transcript.segments = transcript.segments.filter((other) => other !== segment);
    update(recording);
  };
  const onTick = () => {
    toggle.style.setProperty("--level", meter.read(call.microphone.analyser).toFixed(2));
    render();
  };
  const onClosed = (reason) => {
    current = null;
    meter.clear();
    toggle.style.removeProperty("--level");
    if (recording) conclude(recording, dictation, reason);
    render();
  };
  const call = new Call({ notice, onTick, onClosed });
  const dictation = new Dictation({ ...options(), onStarted, onSegment, send: (event) => call.send(event) });
  current = { call, dictation };
  call.start(dictation);
}

/** The audio stays with it, so words that the server never sent can still be had. */
function conclude(recording, { packets, sentS, finished }, reason) {
  const { transcript, options: { language: code = null } } = recording;
  Object.assign(transcript, { segments: transcript.segments.filter(({ text }) => text), duration_s: sentS, language: code });
  if (finished && !transcript.segments.length) {
    if (!reason) notice.warn("No speech was heard.");
    return remove(recording);
  }
  setAudio(recording, wav(packets));
  const problem = finished ? "" : "The last words may be missing. Transcribe it again to get them.";
  update(recording, { state: finished ? "done" : "stopped", problem });
}

function render() {
  const state = current?.call.state ?? "idle";
  show(state === "open" ? { ...STATES.open, hint: clock(current.dictation.sentS) } : STATES[state]);
  const isIdle = Boolean(selected) && !isBusy(selected);
  byId("transcribe-stop").hidden = !selected || isIdle || selected.state === "dictating";
  byId("transcribe-again").hidden = byId("transcribe-delete").hidden = !isIdle;
  setText(byId("transcribe-again"), selected?.state === "done" ? "Transcribe again" : "Try again");
}

function showLanguages() {
  const { languages = [], translates } = chosenModel() ?? {};
  const named = languages.map((code) => new Option(languageName(code), code)).sort((a, b) => a.text.localeCompare(b.text));
  offer(language, [new Option("Detect", ""), ...named]);
  translate.disabled = !translates;
  translate.parentElement.title = translates ? "" : "This model cannot translate.";
}

onPress(toggle, () => {
  current ? current.call.finish() : dictate();
  render();
});
byId("transcribe-cancel").addEventListener("click", () => current?.call.close());
onChosen(byId("transcribe-file"), addFiles);
translate.addEventListener("change", () => {
  const isTranslation = ({ audioId, options, state }) => audioId === selected.audioId && options.translate && !["failed", "stopped"].includes(state);
  if (!translate.checked || !selected || ["failed", "dictating"].includes(selected.state)) return;
  select(recordings.findLast(isTranslation) ?? redo(selected, true));
});
byId("transcribe-stop").addEventListener("click", () => cancel(selected));
byId("transcribe-again").addEventListener("click", () => {
  const old = selected;
  notice.clear();
  select(redo(old, old.options.translate));
  if (!old.transcript.segments.length) remove(old);
});
byId("transcribe-delete").addEventListener("click", () => {
  if (selected.transcript.segments.length && !confirm("Delete this transcript from the browser?")) return;
  notice.clear();
  remove(selected);
});
model.addEventListener("change", showLanguages);
onModels(() => {
  offer(model, modelsOf("asr").map(({ id }) => new Option(shortName(id), id)));
  model.parentElement.hidden = model.options.length < 2;
  showLanguages();
});
onStatus(render);
onChange(render);
addEventListener("pagehide", () => current?.call.close());
[model, language, speakers, translate].forEach(keep);
render();

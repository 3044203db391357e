// The Transcribe tab.

import { postForm } from "./api.js";
import { Call } from "./call.js";
import { Dictation } from "./dictation.js";
import { byId, download, element, follow, noticeOf, onFile, stageOf } from "./dom.js";
import { Meter } from "./meter.js";
import { clock, FORMATS, split } from "./subtitles.js";

const MAX_UPLOAD_BYTES = 2 ** 30;
const IDLE = { state: "idle", title: "Start dictating", hint: "The text follows as you speak." };

const [panel, toggle, log] = [byId("transcribe"), byId("transcribe-toggle"), byId("transcribe-log")];
const downloads = byId("transcribe-downloads").querySelectorAll("button");
const meter = new Meter(byId("transcribe-you"));
const notice = noticeOf(panel);
const show = stageOf("transcribe");
const rows = new Map(); // by cue
let source = { name: "", isDictated: false };
let stop = null; // ends the dictation or the upload that is under way

function begin(stopper) {
  stop = stopper;
  byId("transcribe-file").disabled = true;
  notice.clear();
}

/** The last transcript stays until there is something to put in its place. */
function replace(name, isDictated) {
  source = { name, isDictated };
  rows.clear();
  log.replaceChildren();
  downloads.forEach((button) => (button.disabled = true));
}

function rest(hint = IDLE.hint) {
  stop = null;
  byId("transcribe-file").disabled = false;
  meter.clear();
  toggle.style.removeProperty("--level");
  show({ ...IDLE, hint });
}

function showCue(cue) {
  if (!rows.has(cue)) rows.set(cue, log.appendChild(element("div", "cue")));
  const text = Object.assign(element("p"), { dir: "auto", textContent: cue.text.trim() });
  rows.get(cue).replaceChildren(element("time", "", clock(cue.start)), text);
  if (cue.final && !cue.text) {
    rows.get(cue).remove();
    rows.delete(cue);
  }
  if (cue.text) downloads.forEach((button) => (button.disabled = false));
}

function dictate() {
  let finishing = false;
  let isFirst = true;
  const onCue = (cue) => {
    if (isFirst && (cue.text || !cue.final)) {
      isFirst = false;
      replace("dictation", true);
    }
    showCue(cue);
  };
  const dictation = new Dictation({ onCue, send: (event) => call.send(event), sentS: () => call.sentS });
  const onTick = () => {
    toggle.style.setProperty("--level", meter.read(call.microphone.analyser).toFixed(2));
    if (finishing) show({ state: "busy", title: "Finishing", action: "Stop now" });
    else if (dictation.started) show({ state: "listening", title: "Listening", hint: clock(call.sentS), action: "Stop dictating" });
    else show({ state: "busy", title: "Connecting", hint: "Allow the microphone if your browser asks.", action: "Cancel" });
  };
  const call = new Call({ notice, onTick, onClosed: () => rest() });
  begin(() => {
    if (finishing || !dictation.started) return call.close();
    finishing = true;
    call.microphone.close();
    dictation.finish(() => call.close());
  });
  call.start(dictation);
}

async function upload(file) {
  if (file.size > MAX_UPLOAD_BYTES) return notice.error(`${file.name} is larger than the limit of 1 GiB.`);
  const aborter = new AbortController();
  const translate = byId("transcribe-translate").checked;
  begin(() => aborter.abort());
  show({ state: "busy", title: translate ? "Translating" : "Transcribing", hint: file.name, action: "Cancel" });
  try {
    const path = translate ? "v1/audio/translations" : "v1/audio/transcriptions";
    const response = await postForm(path, { file, response_format: "verbose_json" }, aborter.signal);
    const { segments, duration } = await response.json();
    replace(file.name.replace(/\.[^.]*$/, ""), false);
    segments.forEach(showCue);
    notice.warn(response.headers.get("Antiphon-Warning") ?? (segments.length ? "" : "No speech was found in it."));
    rest(`${file.name} · ${clock(duration)}`);
  } catch (error) {
    if (!aborter.signal.aborted) notice.error(error.message);
    rest();
  }
}

toggle.addEventListener("click", () => (stop ?? dictate)());
onFile(panel, byId("transcribe-file"), upload);
for (const button of downloads) {
  button.addEventListener("click", () => {
    const { format } = button.dataset;
    const cues = [...rows.keys()].filter((cue) => cue.text);
    const text = FORMATS[format](source.isDictated && format !== "txt" ? cues.flatMap(split) : cues);
    download(new Blob([text]), `${source.name}.${format}`);
  });
}
follow(log);
rest();

// Transcribes the recordings that are waiting, one at a time and in order.

import { postForm, serverEvents } from "./api.js";
import { byId, noticeOf } from "./dom.js";
import { named } from "./files.js";
import { audioOf, draw, isBusy, recordings, update } from "./recordings.js";
import { onStatus, prepare, server, STATUSES } from "./server.js";

const SENTENCE_END = /[.?!。？！؟।]["”’」)]?$/;
const MAX_SEGMENT_CHARS = 84;

const notice = noticeOf(byId("transcribe"));
let running = null; // { recording, aborter }

export function cancel(recording) {
  if (recording === running?.recording) running.aborter.abort();
  update(recording, { state: "stopped" });
}

export async function runQueue() {
  const recording = recordings.find(({ state }) => state === "waiting");
  if (running || !recording || STATUSES[server.status].isStarting) return;
  const aborter = new AbortController();
  running = { recording, aborter };
  try {
    await transcribe(recording, aborter.signal);
  } catch (error) {
    if (!aborter.signal.aborted) fail(recording, error);
  }
  aborter.abort();
  running = null;
  runQueue();
}

export function fail(recording, { message }) {
  update(recording, { state: "failed", problem: named(recording.name, message) });
  notice.error(recording.problem);
}

async function transcribe(recording, signal) {
  const { model, language, speakers, translate } = recording.options;
  const report = (fields) => signal.aborted || update(recording, fields);
  report({ state: "uploading", share: 0 });
  await prepare();
  const file = await audioOf(recording);
  if (!file) throw new Error("the audio was not kept by the browser; choose the file again");
  const format = { response_format: speakers ? "diarized_json" : "verbose_json", speakers: Number(speakers) };
  const onUpload = (share) => report(share < 1 ? { share } : { state: "queued", share: null });
  const path = translate ? "v1/audio/translations" : "v1/audio/transcriptions";
  const response = await postForm(path, { model, language, ...format, stream: true, file }, { signal, onUpload, mayQueue: true });
  report({ state: "working", share: null });
  const warnings = new Set();
  for await (const event of serverEvents(response, "transcript.text.done")) {
    signal.throwIfAborted();
    if (event.warning) warnings.add(named(recording.name, event.warning));
    if (event.progress?.total_s) recording.share = Math.min(1, event.progress.done_s / event.progress.total_s);
    for (const word of event.words ?? []) addWord(recording.transcript.segments, word, event.segment_id);
    if (event.speaker && recording.transcript.segments.length) recording.transcript.segments.at(-1).speaker = event.speaker;
    report(event.transcript && { state: "done", transcript: event.transcript, problem: [...warnings].join(" ") });
  }
}

/** These segments stand in for the server's, which come at the end. */
function addWord(segments, word, id) {
  const last = segments.at(-1);
  const isFull = last && (SENTENCE_END.test(last.text) || last.text.length > MAX_SEGMENT_CHARS) && /[\p{L}\p{N}]/u.test(word.text);
  if (!last || (id ? id !== last.id : isFull)) segments.push({ id, text: "", start_s: word.start_s, words: [] });
  const segment = segments.at(-1);
  segment.words.push(word);
  Object.assign(segment, { text: segment.text + word.text, end_s: word.end_s });
}

onStatus(() => {
  recordings.filter(isBusy).forEach(draw);
  runQueue();
});

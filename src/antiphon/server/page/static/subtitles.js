// Cues, which are { start, end, text } in seconds, as files to download.

const MAX_CHARS = 84;
const MIN_CUE_S = 0.02;
// SubRip has no escapes, so what players would read as markup becomes a look-alike.
const SRT_SAFE = { "<": "‹", ">": "›", "{": "｛", "}": "｝" };
const VTT_SAFE = { "<": "&lt;", ">": "&gt;", "&": "&amp;" };

export const FORMATS = {
  txt: (cues) => cues.map((cue) => `${line(cue, {})}\n`).join(""),
  srt: (cues) => cues.map((cue, index) => `${index + 1}\n${times(cue, ",")}\n${line(cue, SRT_SAFE)}\n\n`).join(""),
  vtt: (cues) => `WEBVTT\n\n${cues.map((cue) => `${times(cue, ".")}\n${line(cue, VTT_SAFE)}\n\n`).join("")}`,
};

/** A dictated turn has times only at its ends, so its cues share them by length. */
export function split({ start, end, text }) {
  const pieces = text.match(new RegExp(`.{1,${MAX_CHARS}}(?:\\s+|$)|.{1,${MAX_CHARS}}`, "gsu")) ?? [];
  let at = 0;
  const time = () => start + ((end - start) * at) / text.length;
  return pieces.map((piece) => {
    const from = time();
    at += piece.length;
    return { start: from, end: time(), text: piece };
  });
}

export function clock(seconds) {
  return stamp(seconds, ".").slice(0, -4).replace(/^(00:)?0?/, "");
}

function line({ text }, safe) {
  return text.trim().replace(/\s+/g, " ").replace(/[<>{}&]/g, (char) => safe[char] ?? char);
}

function times({ start, end }, mark) {
  return `${stamp(start, mark)} --> ${stamp(Math.max(end, start + MIN_CUE_S), mark)}`;
}

function stamp(seconds, mark) {
  const ms = Math.round(seconds * 1000);
  const pad = (value, width = 2) => String(Math.floor(value)).padStart(width, "0");
  return `${pad(ms / 3_600_000)}:${pad((ms / 60_000) % 60)}:${pad((ms / 1000) % 60)}${mark}${pad(ms % 1000, 3)}`;
}

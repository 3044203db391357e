// The choice of voice: the server's list, a recording to clone, and saving that under a name.

import { postForm, request } from "./api.js";
import { byId, noticeOf, onFile } from "./dom.js";
import { toBase64 } from "./pcm.js";

const MAX_CLIP_BYTES = 11 * 2 ** 20; // in base64 it has to fit a speech request
const [panel, select, remove] = [byId("speak"), byId("speak-voice"), byId("speak-delete")];
const notice = noticeOf(panel);
const clipPrompt = byId("speak-clip-name").textContent;
let saved = new Set();
let clip = null;

export async function loadVoices(chosen = select.value) {
  const { voices, uploaded_voices: uploaded, can_clone: canClone } = await (await request("v1/audio/voices")).json();
  saved = new Set(uploaded.map((voice) => voice.name));
  for (const [menu, wanted] of [[select, chosen], [byId("talk-voice"), byId("talk-voice").value]]) {
    const unnamed = canClone || !voices.length ? [new Option("Default", "")] : [];
    menu.replaceChildren(...unnamed, ...voices.map((name) => new Option(name, name, false, name === wanted)));
  }
  byId("speak-cloning").hidden = byId("speak-clip").disabled = !canClone;
  byId("speak-no-cloning").hidden = canClone;
  useClip(null);
}

/** The fields of a speech request that say who speaks. */
export async function speaker() {
  const instructions = byId("speak-description").value.trim() || undefined;
  if (!clip) return { voice: select.value || undefined, instructions };
  const refText = byId("speak-clip-text").value.trim() || undefined;
  return { ref_audio: toBase64(await clip.arrayBuffer()), ref_text: refText, instructions };
}

function useClip(file) {
  if (file?.size > MAX_CLIP_BYTES) return notice.error(`${file.name} is larger than the limit of 11 MiB.`);
  clip = file;
  select.disabled = Boolean(clip);
  remove.hidden = Boolean(clip) || !saved.has(select.value);
  byId("speak-clip-name").textContent = clip?.name ?? clipPrompt;
  byId("speak-with-clip").hidden = !clip;
  byId("speak-clip-text").value = "";
  byId("speak-save").reset();
}

async function change(action, chosen) {
  notice.clear();
  try {
    await action;
    await loadVoices(chosen);
    select.focus();
  } catch (error) {
    notice.error(error.message);
  }
}

onFile(panel, byId("speak-clip"), useClip);
select.addEventListener("change", () => useClip(null));
byId("speak-remove").addEventListener("click", () => {
  useClip(null);
  byId("speak-clip").focus();
});
byId("speak-save").addEventListener("submit", (event) => {
  event.preventDefault();
  const name = byId("speak-name").value.trim();
  const consent = byId("speak-consent").parentElement.textContent;
  change(postForm("v1/audio/voices", { name, consent, ref_text: byId("speak-clip-text").value, audio_sample: clip }), name);
});
remove.addEventListener("click", () => {
  if (!confirm(`Delete the voice “${select.value}” from the server?`)) return;
  change(request(`v1/audio/voices/${encodeURIComponent(select.value)}`, { method: "DELETE" }), "");
});

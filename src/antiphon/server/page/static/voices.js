// The choice of voice: the loaded models' own, a recording to clone, and saving that under a name.

import { postForm, request } from "./api.js";
import { byId, element, noticeOf } from "./dom.js";
import { check, named, onChosen } from "./files.js";
import { toBase64 } from "./pcm.js";
import { modelsOf, onModels, shortName } from "./server.js";
import { keep, offer } from "./store.js";

const MAX_CLIP_MIB = 11; // in base64 it has to fit a speech request
const [menu, remove] = [byId("speak-voice"), byId("speak-delete")];
const notice = noticeOf(byId("speak"));
const clipPrompt = byId("speak-clip-name").textContent;
const listeners = [];
let saved = [];
let clip = null;

export const onVoices = (listener) => listeners.push(listener);

/** The `model` and `voice` that are chosen in a menu. Either may be missing. */
export const voiceOf = (voices) => ({ ...voices.selectedOptions[0]?.dataset });

export const canClone = () => modelsOf("tts").some(({ id, can_clone: clones }) => clones && id === voiceOf(menu).model);

/** Fills a menu with the voices of `models`. With `unnamed`, that is its first entry, and all the others have a name. */
export function offerVoices(voices, models, unnamed) {
  const groups = models.map(({ id, voices: own = [], can_clone: clones }) => {
    const names = [...(!unnamed && (clones || !own.length) ? [""] : []), ...new Set([...own, ...(clones ? saved : [])])];
    const options = names.map((name) => {
      const option = new Option(name || (models.length > 1 ? shortName(id) : "Default"), `${id}/${name}`);
      Object.assign(option.dataset, { model: id }, name && { voice: name });
      return option;
    });
    return models.length > 1 && options.length > 1 ? Object.assign(element("optgroup", "", ...options), { label: shortName(id) }) : options;
  });
  offer(voices, [...(unnamed ? [new Option(unnamed, "")] : []), ...groups.flat()]);
}

/** The fields of a speech request that say who speaks. */
export async function speaker() {
  if (!canClone()) return voiceOf(menu);
  // With one seed, the pieces of a long text start from the same noise.
  const style = { instructions: byId("speak-description").value.trim() || undefined, seed: Math.floor(Math.random() * 2 ** 31) };
  if (!clip) return { ...voiceOf(menu), ...style };
  const refText = byId("speak-clip-text").value.trim() || undefined;
  return { model: voiceOf(menu).model, ref_audio: toBase64(await clip.arrayBuffer()), ref_text: refText, ...style };
}

/** Names the recording in a message that is about it. */
export const blameClip = (message) => (clip && message.startsWith("the audio ") ? named(clip.name, message) : message);

export async function useClip([file, ...others]) {
  notice.warn(others.length ? `A voice is cloned from one recording, so only “${file.name}” is used.` : "");
  try {
    await check(file, MAX_CLIP_MIB);
    setClip(file);
  } catch (error) {
    notice.error(named(file.name, error.message));
  }
}

function setClip(file) {
  clip = file;
  byId("speak-clip-text").value = "";
  byId("speak-save").reset();
  render();
}

function render() {
  menu.disabled = Boolean(clip) && canClone();
  remove.hidden = Boolean(clip) || !canClone() || !saved.includes(voiceOf(menu).voice);
  byId("speak-cloning").hidden = !canClone();
  byId("speak-no-cloning").hidden = !menu.options.length || modelsOf("tts").some((model) => model.can_clone);
  byId("speak-clip-name").textContent = clip?.name ?? clipPrompt;
  byId("speak-with-clip").hidden = !clip;
}

async function loadVoices() {
  const clones = modelsOf("tts").some((model) => model.can_clone);
  saved = clones ? (await (await request("v1/audio/voices")).json()).uploaded_voices.map(({ name }) => name) : [];
  offerVoices(menu, modelsOf("tts"));
  for (const listener of listeners) listener();
  render();
}

async function change(action, name) {
  const { model } = voiceOf(menu);
  notice.clear();
  try {
    await action;
    await loadVoices();
    setClip(null);
    menu.value = `${model}/${name}`;
    menu.dispatchEvent(new Event("input"));
    menu.focus();
  } catch (error) {
    notice.error(blameClip(error.message));
  }
}

onChosen(byId("speak-clip"), useClip);
menu.addEventListener("input", render);
byId("speak-remove").addEventListener("click", () => {
  setClip(null);
  byId("speak-clip").focus();
});
byId("speak-save").addEventListener("submit", (event) => {
  event.preventDefault();
  const name = byId("speak-name").value.trim();
  const consent = byId("speak-consent").parentElement.textContent;
  change(postForm("v1/audio/voices", { name, consent, ref_text: byId("speak-clip-text").value, audio_sample: clip }), name);
});
remove.addEventListener("click", () => {
  const { voice } = voiceOf(menu);
  if (!confirm(`Delete the voice “${voice}” from the server?`)) return;
  change(request(`v1/audio/voices/${encodeURIComponent(voice)}`, { method: "DELETE" }), "");
});
onModels(() => loadVoices().catch((error) => notice.error(error.message)));
[menu, byId("speak-description")].forEach(keep);

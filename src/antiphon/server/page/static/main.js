// The tabs, and which of them this server can serve.

import { byId, hush } from "./dom.js";
import { onDropped } from "./files.js";
import { modelsOf, onModels, onStatus, server, shortName, STATUSES, watch } from "./server.js";
import "./speak.js";
import "./talk.js";
import { addFiles } from "./transcribe.js";
import { canClone, useClip } from "./voices.js";

const NEEDS = { talk: ["asr", "llm", "tts"], transcribe: ["asr"], speak: ["tts"] };
const ROLES = { asr: "transcriber (--asr)", llm: "chat model (--llm)", tts: "voice (--tts)" };
const NAMES = Object.keys(NEEDS);

function select(chosen) {
  for (const name of NAMES) {
    Object.assign(byId(`${name}-tab`), { ariaSelected: String(name === chosen), tabIndex: name === chosen ? 0 : -1 });
    byId(name).hidden = name !== chosen;
  }
}

function choose(name) {
  select(name);
  byId(`${name}-tab`).focus();
  history.replaceState(null, "", `#/${name}`);
}

const linked = () => NAMES.find((name) => location.hash === `#/${name}`);

function missingFor(name) {
  return name === "talk" && modelsOf("duplex").length ? [] : NEEDS[name].filter((role) => !modelsOf(role).length);
}

onModels(() => {
  byId("models").textContent = server.models.map((model) => shortName(model.id)).join(" · ");
  for (const name of NAMES) {
    const [missing, off] = [missingFor(name).map((role) => ROLES[role]), byId(name).querySelector(".off")];
    off.textContent = `This is switched off: the server was started without a ${missing.join(" or a ")}.`;
    off.hidden = !missing.length;
  }
  select(linked() ?? NAMES.find((name) => !missingFor(name).length) ?? NAMES[0]);
});
onStatus(() => {
  byId("health").textContent = STATUSES[server.status].title;
  byId("health").dataset.state = server.status;
});
onDropped((files) => {
  if (!byId("speak").hidden && canClone()) return useClip(files);
  choose("transcribe");
  addFiles(files);
});
NAMES.forEach((name, index) => {
  byId(`${name}-tab`).addEventListener("click", () => choose(name));
  byId(`${name}-tab`).addEventListener("keydown", (event) => {
    const to = { ArrowLeft: index - 1, ArrowRight: (index + 1) % NAMES.length, Home: 0, End: -1 }[event.key];
    if (to === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    choose(NAMES.at(to));
  });
});
addEventListener("hashchange", () => linked() && select(linked()));
addEventListener("play", (event) => hush(event.target), true);
select(linked() ?? NAMES[0]);
watch();

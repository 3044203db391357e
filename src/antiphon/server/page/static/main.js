// The tabs, and which of them this server can serve.

import { request } from "./api.js";
import { byId, noticeOf } from "./dom.js";
import "./speak.js";
import { setUp as setUpTalk } from "./talk.js";
import "./transcribe.js";
import { loadVoices } from "./voices.js";

const NEEDS = { talk: ["asr", "llm", "tts"], transcribe: ["asr"], speak: ["tts"] };
const ROLES = { asr: "transcriber (--asr)", llm: "chat model (--llm)", tts: "voice (--tts)" };
const NAMES = Object.keys(NEEDS);
const POLL_MS = { ready: 5000, loading: 500, down: 2000 };
const HEALTH = { ready: "Ready", loading: "Loading the models", down: "Server unreachable" };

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

async function setUp(roles) {
  const { data: models } = await (await request("v1/models")).json();
  byId("models").textContent = models.map((model) => model.id.split(/[\\/]/).at(-1)).join(" · ");
  setUpTalk(roles);
  if (roles.has("tts")) await loadVoices().catch((error) => noticeOf(byId("speak")).error(error.message));
  const usable = NAMES.filter((name) => {
    const missing = name === "talk" && roles.has("duplex") ? [] : NEEDS[name].filter((role) => !roles.has(role));
    const [off, controls] = [byId(name).querySelector(".off"), byId(name).querySelector(".columns")];
    off.textContent = `This is switched off: the server was started without a ${missing.map((role) => ROLES[role]).join(" or a ")}.`;
    off.hidden = !missing.length;
    controls.hidden = controls.disabled = missing.length > 0;
    return !missing.length;
  });
  select(linked() ?? usable[0] ?? NAMES[0]);
}

async function watchHealth() {
  let known = null; // the roles that the page is set up for; a server may come back with others
  for (;;) {
    let state = "down";
    try {
      const response = await fetch("health", { signal: AbortSignal.timeout(10_000) });
      const roles = Object.keys((await response.json()).streams ?? {});
      if (response.ok && known !== roles.join()) await setUp(new Set(roles));
      if (response.ok) known = roles.join();
      state = response.ok ? "ready" : "loading";
    } catch {
      // The header says so, and the next round tries again.
    }
    if (byId("health").dataset.state !== state) byId("health").textContent = HEALTH[state];
    byId("health").dataset.state = state;
    await new Promise((resolve) => setTimeout(resolve, POLL_MS[state]));
  }
}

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
// A file dropped beside its target would replace the page, and end the call.
for (const type of ["dragover", "drop"]) {
  addEventListener(type, (event) => {
    if (event.dataTransfer.types.includes("Files")) event.preventDefault();
  });
}
select(linked() ?? NAMES[0]);
watchHealth();

// Watches the server: whether it is ready, and which models it has.

import { request, server } from "./api.js";

export { server };

export const STATUSES = {
  connecting: { title: "Connecting", hint: "Looking for the server.", isStarting: true },
  loading: { title: "Loading the models", hint: "You can start as soon as they are ready.", isStarting: true },
  ready: { title: "Ready" },
  stalled: { title: "Server not answering", hint: "Its engine is stuck, and will be started again." },
  draining: { title: "Shutting down", hint: "The server takes no new work." },
  down: { title: "Server unreachable", hint: "The page keeps looking for it." },
};
const POLL_MS = { ready: 2000, other: 700 };
const HEALTH_TIMEOUT_MS = 5000;

const listeners = { status: [], models: [] };
export const onStatus = (listener) => listeners.status.push(listener);
export const onModels = (listener) => listeners.models.push(listener);
export const modelsOf = (role) => server.models.filter((model) => model.role === role);
export const shortName = (modelId) => modelId.split(/[\\/]/).at(-1);

/** For each call that was left while its link was down, a function that ends it and says whether that worked. */
export const abandoned = new Set();

/** Comes before any work. It asks for the key if need be, and throws the reason if the server cannot take work. */
export async function prepare() {
  await loadModels();
  for (const end of [...abandoned]) if (await end()) abandoned.delete(end);
}

export async function watch() {
  for (;;) {
    let status = "down";
    try {
      const health = await (await fetch("health", { signal: AbortSignal.timeout(HEALTH_TIMEOUT_MS) })).json();
      if (health.status === "ok" && server.status !== "ready") await loadModels(); // it may have come back with others
      status = health.status === "ok" ? "ready" : health.status in STATUSES ? health.status : "down";
    } catch {
      // The status says so, and the next round tries again.
    }
    change("status", status);
    await new Promise((resolve) => setTimeout(resolve, POLL_MS[status] ?? POLL_MS.other));
  }
}

async function loadModels() {
  change("models", (await (await request("v1/models")).json()).data);
}

function change(field, value) {
  if (JSON.stringify(server[field]) === JSON.stringify(value)) return;
  server[field] = value;
  for (const listener of listeners[field]) listener();
}

// The Speak tab.

import { post, serverEvents } from "./api.js";
import { byId, clock, download, hush, noticeOf, onPress, setText } from "./dom.js";
import { Meter, TICK_MS } from "./meter.js";
import { fromBase64, SAMPLE_RATE, wav } from "./pcm.js";
import { Player } from "./player.js";
import { onStatus, prepare, server, STATUSES } from "./server.js";
import { keep } from "./store.js";
import { blameClip, speaker } from "./voices.js";

const MAX_REQUEST_CHARS = 4096;
const AHEAD_S = 10; // the player holds no more, since it needs twice the memory

const [text, toggle, speed, audio] = [byId("speak-text"), byId("speak-toggle"), byId("speak-speed"), byId("speak-audio")];
const meter = new Meter(byId("speak-level"), 64);
const notice = noticeOf(byId("speak"));
/** The last text that was asked for: { state, text, chunks, firstMs, aborter, file }. It is being made, then played to
 * its end, then done; or else it was stopped before all of it was made. `file` is there once no more audio will come. */
let speech = { state: "idle" };

const isBusy = () => speech.state === "making" || speech.state === "playing";

function status() {
  const lengthS = (speech.chunks ?? []).reduce((sum, chunk) => sum + chunk.length, 0) / SAMPLE_RATE;
  const length = lengthS < 60 ? `${lengthS.toFixed(1)} s` : clock(lengthS);
  if (speech.state === "making") return server.status === "down" ? "The server is not answering…" : "Making the speech…";
  if (speech.state === "stopped") return lengthS ? `Stopped. The download has the first ${length}.` : "Stopped.";
  if (speech.state !== "idle") return `${length} of speech, the first of it after ${speech.firstMs} ms.`;
  const { title, hint } = STATUSES[server.status];
  return hint ? `${title}. ${hint}` : "It plays while it is being made.";
}

function render() {
  setText(toggle.querySelector("span"), isBusy() ? "Stop" : "Speak");
  toggle.querySelector("use").setAttribute("href", isBusy() ? "#i-stop" : "#i-sound");
  toggle.disabled = !isBusy() && Boolean(STATUSES[server.status].isStarting);
  const isOutdated = speech.file && speech.text !== text.value;
  setText(byId("speak-state"), status() + (isOutdated ? " The text has changed since." : ""));
  setText(byId("speak-count"), `${text.value.length.toLocaleString("en")} characters`);
  setText(byId("speak-speed-value"), `${speed.value}×`);
  byId("speak-result").hidden = !speech.file;
}

async function speak() {
  if (!text.value.trim()) return notice.error("Type something to speak first.");
  const own = (speech = { state: "making", text: text.value, chunks: [], aborter: new AbortController() });
  const feed = play(own);
  notice.clear();
  hush();
  render();
  try {
    await make(own, feed);
    own.state = "playing";
    offerFile();
  } catch (error) {
    if (own.aborter.signal.aborted) return;
    stop();
    notice.error(blameClip(error.message));
  }
}

async function make(own, feed) {
  const [{ signal }, startedAt] = [own.aborter, performance.now()];
  await prepare();
  const body = { ...(await speaker()), speed: speed.valueAsNumber, response_format: "pcm", stream_format: "sse" };
  for (const input of pieces(own.text)) {
    const response = await post("v1/audio/speech", { ...body, input }, { signal, mayQueue: true });
    for await (const event of serverEvents(response, "speech.audio.done")) {
      signal.throwIfAborted();
      if (event.warning) notice.warn(event.warning);
      if (event.type !== "speech.audio.delta") continue;
      own.firstMs ??= Math.round(performance.now() - startedAt);
      own.chunks.push(fromBase64(event.audio));
      feed();
    }
  }
}

/** Plays the chunks until the speech is stopped. Returns the function that tells it of a new one. */
function play(own) {
  const player = new Player();
  let fed = 0;
  const feed = () => {
    while (fed < own.chunks.length && player.queuedS < AHEAD_S) player.play(own.chunks[fed++]);
  };
  const ticker = setInterval(() => {
    feed();
    meter.read(player.analyser);
    if (!player.update() && own.state === "playing") stop();
  }, TICK_MS);
  own.aborter.signal.addEventListener("abort", () => {
    clearInterval(ticker);
    player.close();
    meter.clear();
  });
  return feed;
}

function stop() {
  if (!isBusy()) return;
  speech.aborter.abort();
  speech.state = speech.state === "making" ? "stopped" : "done";
  offerFile();
}

function offerFile() {
  if (speech.chunks.length && !speech.file) {
    speech.file = wav(speech.chunks);
    URL.revokeObjectURL(audio.src);
    audio.src = URL.createObjectURL(speech.file);
  }
  render();
}

/** The text in pieces that fit a request, cut at the last paragraph, sentence or word that fits. */
function* pieces(rest) {
  while (rest.length > MAX_REQUEST_CHARS) {
    const head = rest.slice(0, MAX_REQUEST_CHARS).replace(/[\ud800-\udbff]$/, "");
    const ends = [/^.*\n\s*\n/s, /^.*(?:\p{Ll}{3}[.?!]["”’)]?\s|[。？！؟।])/su, /^.*\s/s].map((end) => head.match(end)?.[0].length);
    const piece = head.slice(0, ends.find((end) => end > MAX_REQUEST_CHARS / 2));
    if (piece.trim()) yield piece;
    rest = rest.slice(piece.length);
  }
  if (rest.trim()) yield rest;
}

onPress(toggle, () => (isBusy() ? stop() : speak()));
text.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) toggle.click();
});
byId("speak").addEventListener("input", render);
byId("speak-download").addEventListener("click", () => download(speech.file, "speech.wav"));
// A player that is started takes over from the live speech, whose making would be lost by a stop.
addEventListener("play", () => speech.state === "playing" && stop(), true);
onStatus(render);
[text, speed].forEach(keep);
render();

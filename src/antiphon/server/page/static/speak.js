// The Speak tab.

import { post, serverEvents } from "./api.js";
import { byId, download, noticeOf } from "./dom.js";
import { Meter, TICK_MS } from "./meter.js";
import { fromBase64, SAMPLE_RATE, wav } from "./pcm.js";
import { Clip, Player } from "./player.js";
import { speaker } from "./voices.js";

const [text, toggle, speed] = [byId("speak-text"), byId("speak-toggle"), byId("speak-speed")];
const [status, audio] = [byId("speak-state"), byId("speak-audio")];
const meter = new Meter(byId("speak-level"), 64);
const notice = noticeOf(byId("speak"));
let aborter = null;
let result = null;

async function speak() {
  if (!text.value.trim()) return notice.error("Type something to speak first.");
  const { signal } = (aborter = new AbortController());
  const player = new Player();
  const timer = setInterval(() => meter.read(player.analyser), TICK_MS);
  signal.addEventListener("abort", () => player.stop());
  notice.clear();
  audio.pause();
  showBusy(true);
  try {
    await stream(player, signal);
    while (player.update()) await new Promise((resolve) => setTimeout(resolve, TICK_MS));
  } catch (error) {
    status.textContent = "Stopped.";
    if (!signal.aborted) notice.error(error.message);
  } finally {
    aborter = null;
    clearInterval(timer);
    player.close();
    meter.clear();
    showBusy(false);
  }
}

async function stream(player, signal) {
  status.textContent = "Making the speech…";
  const [chunks, clip, startedAt] = [[], new Clip(), performance.now()];
  const body = { input: text.value, speed: speed.valueAsNumber, response_format: "pcm", stream_format: "sse" };
  const response = await post("v1/audio/speech", { ...body, ...(await speaker()) }, signal);
  let firstMs = 0;
  for await (const event of serverEvents(response, "speech.audio.done")) {
    signal.throwIfAborted();
    if (event.warning) notice.warn(event.warning);
    if (event.type !== "speech.audio.delta") continue;
    firstMs ||= Math.round(performance.now() - startedAt);
    chunks.push(fromBase64(event.audio));
    player.play(chunks.at(-1), clip);
  }
  status.textContent = `${(clip.received / SAMPLE_RATE).toFixed(1)} s of speech, the first of it after ${firstMs} ms.`;
  result = wav(chunks);
  URL.revokeObjectURL(audio.src);
  audio.src = URL.createObjectURL(result);
  byId("speak-result").hidden = false;
}

function showBusy(busy) {
  toggle.querySelector("span").textContent = busy ? "Stop" : "Speak";
  toggle.querySelector("use").setAttribute("href", busy ? "#i-stop" : "#i-sound");
}

function showValues() {
  byId("speak-count").textContent = `${text.value.length} / ${text.maxLength}`;
  byId("speak-speed-value").textContent = `${speed.value}×`;
}

toggle.addEventListener("click", () => (aborter ? aborter.abort() : speak()));
text.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) toggle.click();
});
byId("speak").addEventListener("input", showValues);
byId("speak-download").addEventListener("click", () => download(result, "speech.wav"));
showValues();

// The Talk tab.

import { Call } from "./call.js";
import { conversation } from "./conversation.js";
import { byId, noticeOf, onPress, setText } from "./dom.js";
import { DuplexTalk } from "./duplex.js";
import { Meter } from "./meter.js";
import { Player } from "./player.js";
import { RealtimeTalk } from "./realtime.js";
import { modelsOf, onModels, onStatus, server, shortName } from "./server.js";
import { stageOf } from "./stage.js";
import { keep, offer } from "./store.js";
import { offerVoices, onVoices, voiceOf } from "./voices.js";
import { DuplexWebRtcTalk, WebRtcTalk } from "./webrtc.js";

const action = "End the call";
const STATES = {
  idle: { look: "idle", title: "Start talking", hint: "Press it and ask anything.", action: "Start talking" },
  connecting: { look: "busy", title: "Connecting", hint: "Allow the microphone if your browser asks.", action, cancel: "Cancel" },
  reconnecting: { look: "trouble", title: "Reconnecting", hint: "The server is not answering.", action, cancel: "Hang up" },
  finishing: { look: "busy", title: "Hanging up" },
  listening: { look: "listening", title: "Listening", hint: "Press the button to end the call.", action },
  muted: { look: "muted", title: "Muted", hint: "The server hears silence.", action },
  thinking: { look: "busy", title: "Thinking", hint: "Press the button to end the call.", action },
  speaking: { look: "speaking", title: "Speaking", hint: "Talk over it to interrupt.", action },
  speakingMuted: { look: "speaking", title: "Speaking", hint: "You are muted, so it cannot hear you.", action },
};
const PROTOCOLS = { llm: { socket: RealtimeTalk, webrtc: WebRtcTalk }, duplex: { socket: DuplexTalk, webrtc: DuplexWebRtcTalk } };
const AUDIBLE = 0.2;
const PAUSE_MS = 600; // that does not yet end a duplex model's speech

const [toggle, mute] = [byId("talk-toggle"), byId("talk-mute")];
const [instructions, model, voice, way] = ["instructions", "model", "voice", "way"].map((name) => byId(`talk-${name}`));
const [you, reply] = [new Meter(byId("talk-you")), new Meter(byId("talk-reply"))];
const notice = noticeOf(byId("talk"));
const show = stageOf("talk");
let current = null; // { call, protocol, player, isDuplex, loudAt, began }

const chosenModel = () => server.models.find(({ id, role }) => id === model.value && role in PROTOCOLS);
const settings = () => ({
  model: model.options.length > 1 ? model.value : undefined,
  instructions: instructions.value.trim() || undefined,
  voice: voiceOf(voice).voice,
});

function state() {
  if (!current) return "idle";
  const { call, protocol, isDuplex, loudAt } = current;
  if (call.state !== "open") return call.state;
  // A duplex model plays all the time, mostly silence.
  if (isDuplex ? performance.now() - loudAt < PAUSE_MS : protocol.isSpeaking) return call.microphone.muted ? "speakingMuted" : "speaking";
  if (protocol.isThinking) return "thinking";
  return call.microphone.muted ? "muted" : "listening";
}

function render() {
  const now = state();
  show(STATES[now]);
  mute.disabled = ["idle", "connecting", "finishing"].includes(now);
  mute.ariaPressed = String(Boolean(current?.call.microphone.muted));
  const isWaiting = current && current.began !== fixedSettings(current.isDuplex);
  setText(byId("talk-pending"), isWaiting ? "This change takes effect with the next call." : "");
}

/** Those that cannot change during a call. */
function fixedSettings(isDuplex) {
  return JSON.stringify([model.value, way.value, isDuplex && settings()]);
}

function start() {
  const role = chosenModel()?.role ?? "llm";
  const [Protocol, isDuplex] = [PROTOCOLS[role][way.value], role === "duplex"];
  const player = new Player(Protocol.leadS);
  const call = new Call({ notice, onTick, onClosed });
  const [send, close] = [(event) => call.send(event), (reason) => call.close(reason)];
  const protocol = new Protocol({ settings: settings(), player, notice, send, close });
  current = { call, protocol, player, isDuplex, loudAt: -Infinity, began: fixedSettings(isDuplex) };
  call.start(protocol);
}

function onTick() {
  const levels = [you.read(current.call.microphone.analyser), reply.read(current.player.analyser)];
  if (levels[1] > AUDIBLE) current.loudAt = performance.now();
  toggle.style.setProperty("--level", Math.max(...levels).toFixed(2));
  current.protocol.tick();
  render();
}

function onClosed() {
  const { player, protocol } = current;
  current = null;
  player.close();
  protocol.end();
  conversation.end();
  you.clear();
  reply.clear();
  toggle.style.removeProperty("--level");
  render();
}

function showVoices() {
  const chosen = chosenModel();
  offerVoices(voice, chosen?.role === "duplex" ? [chosen] : modelsOf("tts"), "Default");
  voice.parentElement.hidden = voice.options.length < 2;
}

onPress(toggle, () => {
  if (!current) start();
  else if (current.call.state === "open") current.call.finish();
  else if (current.call.state !== "finishing") current.call.close();
  render();
});
byId("talk-cancel").addEventListener("click", () => current?.call.close());
mute.addEventListener("click", () => {
  current.call.microphone.muted = !current.call.microphone.muted;
  render();
});
for (const field of [instructions, voice]) {
  field.addEventListener("change", () => {
    if (!current || current.isDuplex) return;
    notice.clear();
    if (current.protocol.started) current.protocol.update(settings());
    else current.began = null;
  });
}
model.addEventListener("change", showVoices);
onModels(() => {
  const cascades = modelsOf("asr").length && modelsOf("tts").length ? modelsOf("llm") : [];
  offer(model, [...modelsOf("duplex"), ...cascades].map(({ id }) => new Option(shortName(id), id)));
  model.parentElement.hidden = model.options.length < 2;
  showVoices();
});
onVoices(showVoices);
onStatus(render);
addEventListener("pagehide", () => current?.call.close());
[instructions, model, voice, way].forEach(keep);
render();

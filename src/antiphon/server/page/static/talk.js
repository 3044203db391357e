// The Talk tab.

import { Call } from "./call.js";
import { byId, follow, noticeOf, stageOf } from "./dom.js";
import { DuplexTalk } from "./duplex.js";
import { Meter } from "./meter.js";
import { Player } from "./player.js";
import { RealtimeTalk } from "./realtime.js";
import { WebRtcTalk } from "./webrtc.js";

const action = "End the call";
const STATES = {
  idle: { state: "idle", title: "Start talking", hint: "Press it and ask anything." },
  connecting: { state: "busy", title: "Connecting", hint: "Allow the microphone if your browser asks.", action },
  listening: { state: "listening", title: "Listening", hint: "Press the button to end the call.", action },
  muted: { state: "muted", title: "Muted", hint: "The server hears silence.", action },
  thinking: { state: "busy", title: "Thinking", hint: "Press the button to end the call.", action },
  speaking: { state: "speaking", title: "Speaking", hint: "Talk over it to interrupt.", action },
};
const AUDIBLE = 0.2;

const [toggle, mute, log] = [byId("talk-toggle"), byId("talk-mute"), byId("talk-log")];
const [you, reply] = [new Meter(byId("talk-you")), new Meter(byId("talk-reply"))];
const notice = noticeOf(byId("talk"));
const show = stageOf("talk");
let OnSocket = RealtimeTalk;
let call = null;

export function setUp(roles) {
  OnSocket = roles.has("duplex") ? DuplexTalk : RealtimeTalk;
  byId("talk-voice-field").hidden = roles.has("duplex");
}

function start() {
  const Protocol = byId("talk-way").value === "webrtc" ? WebRtcTalk : OnSocket;
  const player = new Player(Protocol.leadS);
  const protocol = new Protocol({ log, player, notice, send: (event) => call?.send(event) });
  let loudAt = -Infinity;

  function onTick() {
    const isPlaying = player.update();
    const levels = [you.read(call.microphone.analyser), reply.read(player.analyser)];
    if (levels[1] > AUDIBLE) loudAt = performance.now();
    // A duplex model and a WebRTC track play all the time, mostly silence.
    const isSpeaking = Protocol === RealtimeTalk ? isPlaying : performance.now() - loudAt < 600;
    protocol.tick();
    toggle.style.setProperty("--level", Math.max(...levels).toFixed(2));
    mute.disabled = !protocol.started;
    if (!protocol.started) show(STATES.connecting);
    else if (isSpeaking) show(STATES.speaking);
    else if (protocol.isThinking) show(STATES.thinking);
    else show(mute.ariaPressed === "true" ? STATES.muted : STATES.listening);
  }

  function onClosed() {
    call = null;
    player.close();
    protocol.end();
    rest();
  }

  log.replaceChildren();
  show(STATES.connecting);
  byId("talk-settings").disabled = true;
  call = new Call({ notice, onTick, onClosed });
  const chosen = (id) => byId(id).value.trim() || undefined;
  call.start(protocol, { instructions: chosen("talk-instructions"), voice: OnSocket === RealtimeTalk ? chosen("talk-voice") : undefined });
}

function rest() {
  you.clear();
  reply.clear();
  toggle.style.removeProperty("--level");
  Object.assign(mute, { disabled: true, ariaPressed: "false" });
  byId("talk-settings").disabled = false;
  show(STATES.idle);
}

toggle.addEventListener("click", () => (call ? call.close() : start()));
mute.addEventListener("click", () => {
  const muted = mute.ariaPressed !== "true";
  mute.ariaPressed = String(muted);
  call.microphone.muted = muted;
});
follow(log);
rest();

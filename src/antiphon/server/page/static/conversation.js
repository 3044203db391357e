// The conversation in the Talk tab, and the earlier ones that the browser has kept.

import { Caption, interrupted, NAMES, noteOf } from "./caption.js";
import { byId, download, noticeOf, stamp, when } from "./dom.js";
import { follow } from "./follow.js";
import { newId, shelf } from "./store.js";

const SAVE_MS = 500;
const [log, menu] = [byId("talk-log"), byId("talk-history")];
const kept = shelf("conversations", noticeOf(byId("talk")));
const catchUp = follow(log, () => log.querySelector(".unplayed") ?? "end");
let all = []; // { id, turns }, oldest first
let shown = null;
let live = null; // the one whose call is open
let saving = null;

/** The log of a call. The last conversation stays in view until `begin`. */
export const conversation = {
  begin() {
    if (!live) show((live = { id: newId(), turns: [] }));
  },

  add(side, fields) {
    this.begin();
    const caption = new Caption({ side, text: "", ...fields }, changed);
    if (!all.includes(live)) all.push(live);
    live.turns.push(caption.turn);
    log.append(caption.view);
    showTools();
    changed();
    return caption;
  },

  remove(caption) {
    live.turns = live.turns.filter((turn) => turn !== caption.turn);
    caption.view.remove();
    changed();
  },

  end() {
    if (!live) return;
    save();
    const ended = live;
    live = null;
    ended.turns.length ? showTools() : forget(ended);
  },
};

function changed() {
  catchUp();
  saving ??= setTimeout(save, SAVE_MS);
}

/** As it would stand if the page were closed now. */
function settled({ turns }) {
  return turns.map((turn) => (turn.heard === undefined ? turn : { ...turn, ...interrupted(turn) })).filter((turn) => turn.text || turn.mark);
}

function save() {
  clearTimeout(saving);
  saving = null;
  if (live && settled(live).length) kept.put(live.id, { id: live.id, turns: settled(live) });
}

function forget(gone) {
  kept.delete(gone.id);
  all = all.filter((other) => other !== gone);
  show(all.at(-1));
}

function show(chosen) {
  shown = chosen;
  log.replaceChildren(...(shown?.turns ?? []).map((turn) => new Caption(turn).view));
  showTools();
  catchUp(true);
}

function showTools() {
  const label = ({ id, turns }) => `${when(id)} · ${turns.find((turn) => turn.text)?.text.slice(0, 40) ?? ""}`;
  menu.replaceChildren(...all.toReversed().map((other) => new Option(label(other), other.id, false, other === shown)));
  menu.hidden = Boolean(live) || all.length < 2;
  byId("talk-save").hidden = !shown?.turns.length;
  byId("talk-delete").hidden = Boolean(live) || !shown;
}

function asText(turn) {
  const note = noteOf(turn) || turn.mark;
  return [`${NAMES[turn.side]}:`, turn.text.trim(), note && `[${note}]`].filter(Boolean).join(" ");
}

menu.addEventListener("change", () => show(all.find(({ id }) => id === Number(menu.value))));
byId("talk-save").addEventListener("click", () => {
  download(new Blob([`${settled(shown).map(asText).join("\n\n")}\n`]), `conversation-${stamp(shown.id)}.txt`);
});
byId("talk-delete").addEventListener("click", () => confirm("Delete this conversation from the browser?") && forget(shown));
addEventListener("pagehide", save);
kept.all().then((earlier) => {
  all = [...earlier, ...all];
  if (!live) show(all.at(-1));
});

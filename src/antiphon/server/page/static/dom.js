// Text reaches the page only as text nodes: nothing here or elsewhere parses markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

export function button(className, label, onclick) {
  return Object.assign(element("button", className, label), { type: "button", onclick });
}

/** Leaves the same text alone, since a screen reader would say it again. */
export function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** The banner of a tab or a dialog. */
export function noticeOf(parent) {
  const banner = parent.querySelector(".notice");
  const show = (text, isWarning) => {
    banner.classList.toggle("warning", isWarning);
    banner.textContent = sentence(text);
    if (text && !isWarning) banner.scrollIntoView({ block: "nearest" });
  };
  return {
    error: (text) => show(text, false),
    warn: (text) => show(text, true),
    clear: () => show("", false),
    clearError: () => banner.classList.contains("warning") || show("", false),
  };
}

/** For a button that both starts and stops, on which a double click would undo itself. */
export function onPress(toggle, act) {
  toggle.addEventListener("click", (event) => event.detail > 1 || act());
}

/** Pauses the page's players, before something else sounds or listens. */
export function hush(except) {
  for (const audio of document.querySelectorAll("audio")) if (audio !== except) audio.pause();
}

export function download(blob, name) {
  const href = URL.createObjectURL(blob);
  Object.assign(element("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Seconds as 1:05, or as 1:01:05. */
export function clock(seconds) {
  const pad = (value) => String(Math.floor(value)).padStart(2, "0");
  return `${pad(seconds / 3600)}:${pad((seconds / 60) % 60)}:${pad(seconds % 60)}`.replace(/^(00:)?0?/, "");
}

export const when = (timeMs) => new Date(timeMs).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

/** The local time as it can stand in a file's name: 2026-03-01-0915. */
export function stamp(timeMs) {
  const local = new Date(timeMs - 60_000 * new Date(timeMs).getTimezoneOffset());
  return local.toISOString().slice(0, 16).replace("T", "-").replace(":", "");
}

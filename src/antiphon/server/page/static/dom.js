// Text reaches the page only as text nodes: nothing here or elsewhere parses markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/** The banner of a tab or a dialog. */
export function noticeOf(parent) {
  const banner = parent.querySelector(".notice");
  const show = (text, isWarning) => {
    banner.classList.toggle("warning", isWarning);
    banner.textContent = text.charAt(0).toUpperCase() + text.slice(1);
    if (text && !isWarning) banner.scrollIntoView({ block: "nearest" });
  };
  return { error: (text) => show(text, false), warn: (text) => show(text, true), clear: () => show("", false) };
}

/** The round button of a tab and the two lines under it. Returns the function that shows a state. */
export function stageOf(tab) {
  const button = byId(`${tab}-toggle`);
  return ({ state, title, hint = "", action = title }) => {
    button.dataset.state = state;
    button.ariaLabel = action;
    button.querySelector("use").setAttribute("href", state === "idle" ? "#i-mic" : "#i-stop");
    byId(`${tab}-state`).textContent = title;
    byId(`${tab}-hint`).textContent = hint;
  };
}

/** Keeps the end of a log in view, unless the reader has scrolled away from it. */
export function follow(log) {
  let following = true;
  let top = 0;
  log.addEventListener("scroll", () => {
    const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
    following = atEnd || (following && log.scrollTop >= top);
    top = log.scrollTop;
  });
  const catchUp = () => {
    if (following) log.scrollTop = log.scrollHeight;
  };
  new MutationObserver(catchUp).observe(log, { childList: true, subtree: true });
  new ResizeObserver(catchUp).observe(log);
}

/** Calls `take` with a file that is chosen in `input` or dropped anywhere on `panel`. */
export function onFile(panel, input, take) {
  input.addEventListener("change", () => {
    const [file] = input.files;
    input.value = ""; // so that the same file can be chosen again
    if (file) take(file);
  });
  const wanted = (event) => event.dataTransfer.types.includes("Files") && !input.matches(":disabled");
  panel.addEventListener("dragover", (event) => panel.classList.toggle("dragging", wanted(event)));
  panel.addEventListener("dragleave", () => panel.classList.remove("dragging"));
  panel.addEventListener("drop", (event) => {
    panel.classList.remove("dragging");
    if (wanted(event) && event.dataTransfer.files.length) take(event.dataTransfer.files[0]);
  });
}

export function download(blob, name) {
  const href = URL.createObjectURL(blob);
  Object.assign(element("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

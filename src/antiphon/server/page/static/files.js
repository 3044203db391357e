// Files that the user chooses or drops.

const folders = new WeakSet();

/** Calls `take` with the files that are chosen in `input`. */
export function onChosen(input, take) {
  input.addEventListener("change", () => {
    const files = [...input.files];
    input.value = ""; // so that the same file can be chosen again
    if (files.length) take(files);
  });
}

/** Calls `take` with the files that are dropped anywhere on the page, which they would otherwise replace. */
export function onDropped(take) {
  for (const type of ["dragover", "dragleave", "drop"]) {
    addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      document.body.classList.toggle("dragging", type === "dragover");
      if (type !== "drop") return;
      const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
      const files = items.map((item) => item.getAsFile());
      items.forEach((item, index) => item.webkitGetAsEntry()?.isDirectory && folders.add(files[index]));
      if (files.length) take(files);
    });
  }
}

/** Throws what is wrong with a file, where the browser would only fail to send it. */
export async function check(file, limitMiB) {
  if (folders.has(file)) throw new Error("the audio is a folder; drop the recordings that are in it");
  if (file.size > limitMiB * 2 ** 20) throw new Error(`the audio is larger than the limit of ${limitMiB} MiB`);
  await file.slice(0, 1).arrayBuffer().catch(() => {
    throw new Error("the audio cannot be read; it may have been moved or changed");
  });
}

/** The server calls every upload "the audio". The quotes keep the name's first letter as it is. */
export function named(name, message) {
  return /^the audio /.test(message) ? `“${name}”${message.slice("the audio".length)}` : `“${name}”: ${message}`;
}

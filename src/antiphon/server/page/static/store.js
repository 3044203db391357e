// What the browser keeps across a reload: the fields of the page in localStorage, and the work in IndexedDB.

const VERSION = 1; // of both formats; a change needs a migration, since users' work is in them
const SHELVES = ["conversations", "transcripts", "audio"];
const NOT_KEPT = "This browser’s storage is full or blocked, so download your work before you leave the page.";

const keyOf = (field) => `antiphon.v${VERSION}.${field.id}`;
const propertyOf = (field) => (field.type === "checkbox" ? "checked" : "value");

/** Gives a field the value that the user last gave it, now and after a reload. */
export function keep(field) {
  restore(field);
  field.addEventListener("input", () => {
    try {
      localStorage.setItem(keyOf(field), JSON.stringify(field[propertyOf(field)]));
    } catch {
      // Storage is blocked or full, so the value lasts until the next reload.
    }
  });
}

/** Puts new options in a menu. The user's choice stays if it is among them. */
export function offer(menu, options) {
  const before = menu.value;
  menu.replaceChildren(...options);
  choose(menu, before);
  restore(menu);
}

export function choose(menu, value) {
  if ([...menu.options].some((option) => option.value === value)) menu.value = value;
}

function restore(field) {
  try {
    const value = JSON.parse(localStorage.getItem(keyOf(field)));
    if (value !== null) field.options ? choose(field, value) : (field[propertyOf(field)] = value);
  } catch {
    // As above.
  }
}

const database = new Promise((resolve, reject) => {
  const opening = indexedDB.open("antiphon", VERSION);
  opening.onupgradeneeded = () => SHELVES.forEach((name) => opening.result.createObjectStore(name));
  opening.onsuccess = () => resolve(opening.result);
  opening.onerror = reject;
});

/** Values by id, which `all` gives in the order of `newId`. A write that fails is told to `notice`. */
export function shelf(name, notice) {
  const run = async (mode, act) => {
    const transaction = (await database).transaction(name, mode);
    const request = act(transaction.objectStore(name));
    transaction.commit(); // now, in case the page is being left
    await new Promise((resolve, reject) => Object.assign(transaction, { oncomplete: resolve, onabort: reject }));
    return request.result;
  };
  const write = (act) => run("readwrite", act).catch(() => notice.warn(NOT_KEPT));
  return {
    all: () => run("readonly", (store) => store.getAll()).catch(() => []),
    get: (id) => run("readonly", (store) => store.get(id)).catch(() => undefined),
    put: (id, value) => write((store) => store.put(value, id)),
    delete: (id) => write((store) => store.delete(id)),
  };
}

let lastId = 0;

/** The time in milliseconds, made unique. */
export const newId = () => (lastId = Math.max(Date.now(), lastId + 1));

// The round button of a tab, the two lines beside it, and its Cancel button.

import { byId, setText } from "./dom.js";
import { server, STATUSES } from "./server.js";

/** Returns the function that shows a state. One with no `action` ignores presses. */
export function stageOf(tab) {
  const toggle = byId(`${tab}-toggle`);
  return (state) => {
    const isIdle = state.look === "idle";
    const trouble = isIdle && server.status !== "ready" ? STATUSES[server.status] : {};
    const { look, title, hint = "", action, cancel = "", isStarting = false } = { ...state, ...trouble };
    Object.assign(toggle, { disabled: isStarting, ariaDisabled: String(!action), ariaLabel: action ?? title });
    toggle.dataset.state = look;
    toggle.querySelector("use").setAttribute("href", isIdle ? "#i-mic" : "#i-stop");
    setText(byId(`${tab}-state`), title);
    setText(byId(`${tab}-hint`), hint);
    setText(byId(`${tab}-cancel`), cancel);
    byId(`${tab}-cancel`).hidden = !cancel;
  };
}

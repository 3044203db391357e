// Scrolls a log along with the speech, unless the reader has scrolled elsewhere.

const MARGIN_PX = 56;

/** `place()` gives the element whose first line is to stay in view, "end", or nothing.
 * Returns the function to call when that has moved; with `true` it also calls the reader back. */
export function follow(log, place) {
  let isFollowing = true;
  let placedTop = 0;

  /** How far the log has to scroll. */
  function distance(marginPx) {
    const target = place();
    if (target === "end") return Math.max(0, log.scrollHeight - log.scrollTop - log.clientHeight - MARGIN_PX + marginPx);
    const [line, view] = [target?.getClientRects()[0], log.getBoundingClientRect()];
    if (!line) return 0;
    return line.top < view.top ? line.top - view.top - marginPx : Math.max(0, line.bottom + marginPx - view.bottom);
  }

  function catchUp(insist = false) {
    isFollowing ||= insist || !distance(0);
    if (isFollowing) log.scrollTop += distance(MARGIN_PX);
    placedTop = log.scrollTop;
  }

  log.addEventListener("scroll", () => {
    if (Math.abs(log.scrollTop - placedTop) > 1) isFollowing = !distance(0);
  });
  new ResizeObserver(() => catchUp()).observe(log);
  return catchUp;
}

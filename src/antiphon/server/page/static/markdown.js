// The little Markdown that chat models write in spoken replies. Links and images become their text.

import { element } from "./dom.js";

const LINE_START = /^\s*(?:(?<heading>#{1,6} +)|(?<bullet>[-*+•] +)|(?<number>\d{1,3}[.)]) +|> ?)/;
// A reply may be cut off before a mark is closed.
const INLINE = /\*\*(?=\S|$)(?<strong>.*?)(?:\*\*|$)|`(?<code>[^`]*)(?:`|$)|(?<![\w*])([*_])(?<em>[^\s*_](?:[^*_]*[^\s*_])?)\3(?!\w)|!?\[(?<span>[^\]]+)\]\([^)]*\)/dg;

/** The lines of `text` as elements. What comes after its first `heard` characters is marked as unplayed. */
export function markdown(text, heard = Infinity) {
  function plain(from, to) {
    const cut = Math.min(to, Math.max(from, heard));
    return [text.slice(from, cut), ...(cut < to ? [element("span", "unplayed", text.slice(cut, to))] : [])];
  }

  function inline(from, to) {
    const nodes = [];
    let at = from;
    for (const match of text.slice(from, to).matchAll(INLINE)) {
      const [tag, [start, end]] = Object.entries(match.indices.groups).find(([, span]) => span);
      nodes.push(...plain(at, from + match.index), element(tag, "", ...(tag === "code" ? plain : inline)(from + start, from + end)));
      at = from + match.index + match[0].length;
    }
    return [...nodes, ...plain(at, to)];
  }

  let isCode = false;
  return [...text.matchAll(/^.*\S.*$/gm)].flatMap(({ 0: line, index }) => {
    const end = index + line.length;
    if (/^\s*```/.test(line)) isCode = !isCode;
    if (/^\s*(```|[-*_]{3,}\s*$)/.test(line)) return [];
    if (isCode) return element("p", "code", ...plain(index, end));
    const { 0: mark = "", groups = {} } = line.match(LINE_START) ?? {};
    const block = element("p", groups.heading ? "heading" : "", ...inline(index + mark.length, end));
    if (groups.bullet || groups.number) block.dataset.marker = groups.number ?? "•";
    return block;
  });
}

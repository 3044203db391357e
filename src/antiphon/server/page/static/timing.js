// The bar under a reply that shows where the time before its first sound went.

import { element } from "./dom.js";

const STAGES = { transcribe: "Transcribe", chat: "Chat", voice: "Voice", wait: "Wait" };
const FULL_MS = 1500; // bars share this scale, so that turns can be compared; a slower one fills the bar

export function timingBar(timingsMs) {
  const stages = Object.keys(STAGES).filter((stage) => Number.isFinite(timingsMs[stage]));
  const totalMs = stages.reduce((sum, stage) => sum + timingsMs[stage], 0);
  const [bar, legend] = [element("div", "bar"), element("ul")];
  for (const stage of stages) {
    const [part, entry] = [element("i"), element("li", "", `${STAGES[stage]} ${Math.round(timingsMs[stage])} ms`)];
    part.dataset.stage = entry.dataset.stage = stage;
    part.style.setProperty("--share", timingsMs[stage] / Math.max(FULL_MS, totalMs));
    bar.append(part);
    legend.append(entry);
  }
  const total = element("p", "", element("strong", "", `${Math.round(totalMs)} ms`), " from your last word to the first audio");
  const timing = element("div", "timing", total, bar, legend);
  timing.ariaLive = "off";
  return timing;
}

// A conversation over WebRTC. The server plays the replies, so it also knows how much of each was heard.

import { Caption } from "./caption.js";
import { PeerLink } from "./peer.js";
import { RealtimeTalk } from "./realtime.js";
import { timingBar } from "./timing.js";

export class WebRtcTalk extends RealtimeTalk {
  path = "v1/realtime/calls";
  append = null;
  #byItem = new Map(); // the replies' captions
  #byResponse = new Map();

  connect(onEvent, onLost) {
    return new PeerLink(onEvent, onLost, (stream) => this.player.attach(stream));
  }

  handle(event) {
    const caption = this.#byItem.get(event.item_id ?? event.item?.id);
    switch (event.type) {
      case "response.output_item.added":
        if (event.item.type !== "message") break;
        this.#byItem.set(event.item.id, new Caption(this.log, "reply"));
        this.#byResponse.set(event.response_id, this.#byItem.get(event.item.id));
        break;
      case "response.output_audio_transcript.delta":
        caption?.add(event.delta);
        break;
      case "output_audio_buffer.started":
        this.#byResponse.get(event.response_id)?.turn.append(timingBar(event.timings_ms, "your last word"));
        break;
      case "conversation.item.truncated":
        caption?.interrupt();
        this.send({ type: "conversation.item.retrieve", item_id: event.item_id });
        break;
      case "conversation.item.retrieved":
        if (caption) caption.text = event.item.content[0]?.transcript ?? "";
        if (caption && !caption.text) caption.turn.remove();
        break;
      default:
        super.handle(event);
    }
  }
}

// Only the chat model knows whether instructions fit its context, and it would say so after the first question.
// So long ones are tried at once, with a reply that is not spoken and is taken out of the history again.

const SURE_TO_FIT_CHARS = 1000;
const ID = "instructions-trial";

export class Trial {
  #state = "idle"; // or due, asked or running
  #responseId = null;

  /** `onResult` gets the error that refuses the instructions, or nothing. */
  constructor(send, onResult) {
    Object.assign(this, { send, onResult });
  }

  get isUnderWay() {
    return this.#state === "asked" || this.#state === "running";
  }

  request(instructions = "") {
    this.#state = instructions.length > SURE_TO_FIT_CHARS ? "due" : "idle";
    if (this.#state === "idle") this.onResult();
  }

  /** To be called while neither side has the floor. */
  run() {
    if (this.#state !== "due" || this.#responseId) return;
    this.#state = "asked";
    const input = [{ type: "message", role: "user", content: [{ type: "input_text", text: "Hello." }] }];
    const response = { input, output_modalities: ["text"], tool_choice: "none", metadata: { purpose: ID } };
    this.send({ type: "response.create", event_id: ID, response });
  }

  /** Says whether the event was the trial's own. */
  handle(event) {
    if (event.type === "response.created" && event.response.metadata?.purpose === ID) {
      this.#responseId = event.response.id;
      if (this.#state === "asked") this.#state = "running";
    }
    if (!this.#responseId || (event.response_id ?? event.response?.id) !== this.#responseId) return false;
    if (event.type === "response.output_item.added") this.send({ type: "response.cancel", event_id: ID, response_id: this.#responseId });
    if (event.type === "response.done") this.#conclude(event.response);
    return true;
  }

  expects({ event_id: id, code }) {
    if (id === ID && this.#state === "asked") this.#state = code === "conversation_already_has_active_response" ? "due" : "idle";
    return id === ID;
  }

  #conclude({ output, status_details: details }) {
    for (const { id } of output) this.send({ type: "conversation.item.delete", event_id: ID, item_id: id });
    this.#responseId = null;
    if (this.#state !== "running") return; // newer instructions have replaced these
    this.#state = "idle";
    this.onResult(details?.error?.type === "invalid_request_error" ? details.error : undefined);
  }
}

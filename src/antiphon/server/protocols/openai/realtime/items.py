"""The conversation as the client sees and edits it."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from antiphon.agent.history import Entry, History
from antiphon.core.events import ToolCall
from antiphon.core.inputs import check_prompt
from antiphon.server.errors import RequestError
from antiphon.server.protocol import Json, new_id

Name = Annotated[str, Field(min_length=1, max_length=256)]


class Content(BaseModel):
    type: Literal["input_text", "output_text", "text", "input_audio", "output_audio", "audio"]
    text: str | None = None
    transcript: str | None = None
    audio: str | None = None


class _New(BaseModel):
    id: str | None = Field(None, max_length=256)


class NewMessage(_New):
    type: Literal["message"]
    role: Literal["system", "developer", "user", "assistant"]
    content: list[Content] = Field(max_length=1024)

    @property
    def text(self) -> str:
        return "\n".join(part.text or part.transcript or "" for part in self.content)


class NewCall(_New):
    type: Literal["function_call"]
    call_id: Name | None = None
    name: Name
    arguments: str


class NewOutput(_New):
    type: Literal["function_call_output"]
    call_id: Name
    output: str = ""


class Reference(BaseModel):
    type: Literal["item_reference"]
    id: str


NewItem = NewMessage | NewCall | NewOutput


@dataclass(eq=False)
class Item:
    entry: Entry
    spoken: bool = False
    status: Literal["in_progress", "completed", "incomplete"] = "completed"
    id: str = field(default_factory=lambda: new_id("item"))

    def describe(self, text: str | None = None) -> Json:
        """With `text` in place of what the history holds."""
        entry, common = self.entry, {"id": self.id, "object": "realtime.item", "status": self.status}
        if entry.call and entry.role == "tool":
            return {**common, "type": "function_call_output", "call_id": entry.call.id, "output": entry.text}
        if entry.call:
            call = {"call_id": entry.call.id, "name": entry.call.name}
            return {**common, "type": "function_call", **call, "arguments": entry.call.arguments}
        direction = "output" if entry.role == "assistant" else "input"
        kind, key = ("audio", "transcript") if self.spoken else ("text", "text")
        content = [{"type": f"{direction}_{kind}", key: entry.text if text is None else text}]
        return {**common, "type": "message", "role": entry.role, "content": content}


class Items:
    """The history sets the order. It runs ahead of the client, so only entries that it was told of are items."""

    def __init__(self, history: History) -> None:
        self.id, self.history = new_id("conv"), history
        self._items: dict[Entry, Item] = {}

    def __bool__(self) -> bool:
        return bool(self._items)

    def register(self, item: Item) -> Item:
        if len(self._items) >= 2 * self.history.max_entries:
            self._items = {known.entry: known for known in self._in_order()}
        self._items[item.entry] = item
        return item

    def create(self, new: NewItem, previous_id: str | None) -> Item:
        if any(item.id == new.id for item in self._in_order()):
            raise RequestError(f"there is an item {new.id!r} already", "item_create_duplicate_item_id", "item.id")
        after: Entry | Literal["root"] | None = None
        if previous_id is not None:
            after = "root" if previous_id == "root" else self.find(previous_id, "create").entry
        entry = self.history.add(_entry(new, self.history), after)
        is_spoken = isinstance(new, NewMessage) and new.role == "user" and any(part.audio for part in new.content)
        return self.register(Item(entry, is_spoken, id=new.id or new_id("item")))

    def context(self, inputs: list[NewItem | Reference]) -> History:
        """What a response is to see in place of the conversation."""
        context, known = History(), {item.id: item for item in self._in_order()}
        for new in inputs:
            if isinstance(new, Reference):
                context.add((known.get(new.id) or self.find(new.id, "reference")).entry)
            else:
                context.add(_entry(new, context))
        return context

    def entry(self, item_id: str) -> Entry | None:
        return next((entry for entry, item in reversed(self._items.items()) if item.id == item_id), None)

    def find(self, item_id: str, action: str) -> Item:
        for item in self._in_order():
            if item.id == item_id:
                return item
        raise RequestError(f"there is no item {item_id!r}", f"item_{action}_invalid_item_id", "item_id")

    def delete(self, item: Item) -> None:
        self.history.remove(self._items.pop(item.entry).entry)

    def previous_id(self, item: Item) -> str | None:
        items = self._in_order()
        index = items.index(item) if item in items else 0
        return items[index - 1].id if index else None

    def announce(self, stage: Literal["added", "done"], item: Item, described: Json | None = None) -> Json:
        place = {"previous_item_id": self.previous_id(item)}
        return {"type": f"conversation.item.{stage}", **place, "item": described or item.describe()}

    def _in_order(self) -> list[Item]:
        return [self._items[entry] for entry in self.history if entry in self._items]


def _entry(new: NewItem, history: History) -> Entry:
    if isinstance(new, NewMessage):
        check_prompt("the item's text", new.text)
        return Entry("system" if new.role == "developer" else new.role, new.text)
    calls = {entry.call.id: entry.call for entry in history if entry.call and entry.role == "assistant"}
    if isinstance(new, NewCall):
        check_prompt("the call's arguments", new.arguments)
        if new.call_id in calls:
            raise RequestError(f"there is a call {new.call_id!r} already", param="item.call_id")
        return Entry("assistant", call=ToolCall(new.call_id or new_id("call"), new.name, new.arguments))
    check_prompt("the function's output", new.output)
    if new.call_id not in calls:
        raise RequestError(f"there is no function call {new.call_id!r}", "invalid_tool_call_id", "item.call_id")
    return Entry("tool", new.output, calls[new.call_id])

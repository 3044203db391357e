"""The conversation as the client sees and edits it."""

from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, Field

from antiphon.agent.history import MAX_ENTRIES, Entry, History
from antiphon.core.inputs import check_prompt
from antiphon.server.errors import RequestError
from antiphon.server.sockets import Json, new_id


class Content(BaseModel):
    type: Literal["input_text", "output_text", "text", "output_audio"]
    text: str | None = None
    transcript: str | None = None


class NewItem(BaseModel):
    type: Literal["message"]
    id: str | None = Field(None, max_length=256)
    role: Literal["system", "user", "assistant"]
    content: list[Content]


@dataclass(eq=False)
class Item:
    id: str
    entry: Entry
    spoken: bool
    status: Literal["in_progress", "completed", "incomplete"] = "completed"

    def describe(self, *, empty: bool = False) -> Json:
        direction = "output" if self.entry.role == "assistant" else "input"
        kind, key = ("audio", "transcript") if self.spoken else ("text", "text")
        content = [] if empty else [{"type": f"{direction}_{kind}", key: self.entry.text}]
        common = {"id": self.id, "object": "realtime.item", "type": "message"}
        return {**common, "status": self.status, "role": self.entry.role, "content": content}


class Items:
    def __init__(self, history: History) -> None:
        self._history = history
        self._items: list[Item] = []

    def __bool__(self) -> bool:
        return bool(self._items)

    def append(self, item: Item) -> None:
        """For an entry that is in the history already."""
        self._items.append(item)
        del self._items[:-MAX_ENTRIES]

    def create(self, new: NewItem, previous_id: str | None) -> Item:
        text = "\n".join(part.text or part.transcript or "" for part in new.content)
        check_prompt("the item's text", text)
        if any(item.id == new.id for item in self._items):
            raise RequestError(f"there is an item {new.id!r} already", "item_create_duplicate_item_id", "item.id")
        item = Item(new.id or new_id("item"), Entry(new.role, text), spoken=False)
        if previous_id is None:
            self._history.add(item.entry)
            self.append(item)
            return item
        previous = None if previous_id == "root" else self.find(previous_id, "create")
        known = previous is not None and previous.entry in self._history
        self._history.add(item.entry, self._history.index(previous.entry) + 1 if previous and known else 0)
        self._items.insert(self._items.index(previous) + 1 if previous else 0, item)
        del self._items[:-MAX_ENTRIES]
        return item

    def find(self, item_id: str, action: str) -> Item:
        for item in self._items:
            if item.id == item_id:
                return item
        raise RequestError(f"there is no item {item_id!r}", f"item_{action}_invalid_item_id", "item_id")

    def delete(self, item: Item) -> None:
        self._items.remove(item)
        if item.entry in self._history:
            self._history.remove(item.entry)

    def previous_id(self, item: Item) -> str | None:
        index = self._items.index(item) if item in self._items else 0
        return self._items[index - 1].id if index else None

    def announce(self, stage: Literal["added", "done"], item: Item, *, empty: bool = False) -> Json:
        described = item.describe(empty=empty)
        return {"type": f"conversation.item.{stage}", "previous_item_id": self.previous_id(item), "item": described}

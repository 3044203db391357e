"""Reads a multipart form in flat memory: its file goes to disk, and each text is checked as soon as it is whole."""

import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Mapping

from fastapi import Request
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from antiphon.server.errors import RequestError

_MAX_FIELDS = 200  # each keyword is one


class _Parser(MultiPartParser):
    def __init__(self, request: Request, max_chars: Mapping[str, int]) -> None:
        super().__init__(request.headers, request.stream(), max_files=1, max_fields=_MAX_FIELDS)
        self.max_part_size = max(1 << 20, *max_chars.values())  # Starlette 0.40 has no argument for it
        self._max_chars, self._chars = max_chars, Counter[str]()

    def on_part_end(self) -> None:
        super().on_part_end()
        field, value = self.items[-1]
        if not isinstance(value, str):
            return
        if (name := field.removesuffix("[]")) not in self._max_chars:
            del self.items[-1]
            return
        self._chars[name] += len(value)
        if self._chars[name] > self._max_chars[name]:
            raise RequestError(f"{name} has more than the limit of {self._max_chars[name]} characters", param=name)


@contextlib.asynccontextmanager
async def form_with_file(
    request: Request, file_field: str, max_chars: Mapping[str, int]
) -> AsyncIterator[tuple[FormData, UploadFile]]:
    """Only the text fields in `max_chars` are kept. The items of a list count together."""
    missing = RequestError(
        f"send the audio as the multipart field {file_field!r}", "missing_required_parameter", file_field
    )
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise missing
    try:
        form = await _Parser(request, max_chars).parse()
    except (MultiPartException, ValueError) as error:
        if isinstance(error, RequestError):
            raise
        cause = error.message if isinstance(error, MultiPartException) else "it is malformed"
        raise RequestError(f"the form cannot be read: {cause}", "invalid_request") from None
    try:
        if not isinstance(upload := form.get(file_field), UploadFile):
            raise missing
        yield form, upload
    finally:
        await form.close()

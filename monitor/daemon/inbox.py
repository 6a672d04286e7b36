"""What waits for the next tick."""

import asyncio
from typing import NamedTuple

from monitor.errors import UnavailableError
from monitor.outcome import Command
from monitor.store.ticks import Bookmark
from rules.model import Changes

COMMIT_WAIT = 30
Bookmarks = dict[str, Bookmark | None]


class Letter(NamedTuple):
    content: Changes | Command | None
    bookmarks: Bookmarks
    committed: asyncio.Future[bool]  # False: this daemon stopped evaluating first


class Inbox:
    def __init__(self) -> None:
        self.has_mail = asyncio.Event()
        self._letters: list[Letter] = []
        self._taken: list[Letter] = []
        self._closed = False

    def put(self, content: Changes | Command | None, bookmarks: Bookmarks | None = None) -> asyncio.Future[bool]:
        letter = Letter(content, bookmarks or {}, asyncio.get_running_loop().create_future())
        if self._closed:
            letter.committed.set_result(False)
        else:
            self._letters.append(letter)
            self.has_mail.set()
        return letter.committed

    async def commit(self, content: Changes | Command, bookmarks: Bookmarks | None = None) -> None:
        """For a caller who is waiting for an answer."""
        committed = self.put(content, bookmarks)
        await asyncio.wait([committed], timeout=COMMIT_WAIT)
        if not committed.done():
            # Withdrawn if no tick has it yet, so that pushes cannot pile up through an outage.
            self._letters = [letter for letter in self._letters if letter.committed is not committed]
            raise UnavailableError(f"it could not be committed within {COMMIT_WAIT} seconds: try again")
        if not committed.result():
            raise UnavailableError("this daemon stopped evaluating before it could commit: try again")

    def take(self) -> list[Letter]:
        self._taken, self._letters = self._letters, []
        self.has_mail.clear()
        return self._taken

    def answer(self, *, committed: bool = True) -> None:
        """Tell the senders of what was taken."""
        for letter in self._taken:
            if not letter.committed.done():
                letter.committed.set_result(committed)
        self._taken = []

    def close(self) -> None:
        self._closed = True
        self._taken += self._letters
        self._letters = []
        self.answer(committed=False)

"""Things to look at again, in order of time."""

from heapq import heappop, heappush


class Timetable[T]:
    """Many items share a moment, so the heap holds moments, not items."""

    def __init__(self) -> None:
        self._moments: list[float] = []
        self._items: dict[float, list[T]] = {}

    def __bool__(self) -> bool:
        return bool(self._moments)

    def add(self, moment: float, *items: T) -> None:
        if moment in self._items:
            self._items[moment] += items
        else:
            self._items[moment] = list(items)
            heappush(self._moments, moment)

    def pop_due(self, now: float) -> list[T]:
        due: list[T] = []
        while self._moments and self._moments[0] <= now:
            due += self._items.pop(heappop(self._moments))
        return due

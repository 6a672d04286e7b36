"""A message's alerts or causes, with a list for each field: of a storm's 100,000, few are ever looked at whole."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any, Self, overload

from msgspec import NODEFAULT, Struct, structs


class Listing[T: Struct](Sequence[T]):
    """An item is made afresh each time that it is asked for, so changing one changes nothing here."""

    def __init__(self, kind: type[T], /, **columns: list[Any]) -> None:
        """A field that has a default may be left out."""
        self.kind, self._length = kind, len(next(iter(columns.values()), ()))
        self.columns = {
            name: columns[name] if name in columns or blank is NODEFAULT else [blank] * self._length
            for name, blank in _defaults(kind).items()
        }

    @classmethod
    def of(cls, kind: type[T], items: Sequence[T] = ()) -> Self:
        return cls(kind, **{name: [getattr(item, name) for item in items] for name in kind.__struct_fields__})

    @classmethod
    def joined(cls, kind: type[T], parts: Iterable[Listing[T]]) -> Self:
        columns: dict[str, list[Any]] = {name: [] for name in kind.__struct_fields__}
        for part in parts:
            for name, column in columns.items():
                column += part.columns[name]
        return cls(kind, **columns)

    def rewrite_first(self, items: Sequence[T]) -> None:
        for name, column in Listing.of(self.kind, items).columns.items():
            self.columns[name][: len(items)] = column

    def picked(self, places: Sequence[int]) -> Listing[T]:
        return Listing(self.kind, **{name: [each[at] for at in places] for name, each in self.columns.items()})

    def telling(self) -> dict[str, list[Any]]:
        """The columns, without those that hold only their field's default."""
        blanks = _defaults(self.kind)
        return {
            name: column
            for name, column in self.columns.items()
            if column[:1] != [blanks[name]] or column.count(blanks[name]) < len(column)
        }

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[T]:
        return map(self.kind, *self.columns.values(), strict=True)

    @overload
    def __getitem__(self, at: int) -> T: ...
    @overload
    def __getitem__(self, at: slice) -> Listing[T]: ...
    def __getitem__(self, at: int | slice) -> T | Listing[T]:
        if isinstance(at, slice):
            return Listing(self.kind, **{name: column[at] for name, column in self.columns.items()})
        return self.kind(*[column[at] for column in self.columns.values()])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(list(self))


@cache
def _defaults(kind: type[Struct]) -> dict[str, Any]:
    return {field.name: field.default for field in structs.fields(kind)}

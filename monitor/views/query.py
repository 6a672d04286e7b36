"""What every request's parameters share. The module is light, since the command line imports it."""

from typing import Annotated

from msgspec import Meta, Struct

Patterns = Annotated[tuple[str, ...], Meta(description="Names, or patterns with * and ?.")]
Search = Annotated[str, Meta(description="Part of the name, whatever the case.")]


class Query(Struct, kw_only=True, forbid_unknown_fields=True):
    """A misspelt filter is refused, since ignoring it would widen a selection."""


class Paged(Query, kw_only=True):
    page: Annotated[int, Meta(ge=1, le=1_000_000, description="From 1.")] = 1
    limit: Annotated[int, Meta(ge=1, le=500)] = 25

    @property
    def offset(self) -> int:
        return (self.page - 1) * self.limit

    def cut[T](self, listed: list[T]) -> list[T]:
        return listed[self.offset : self.offset + self.limit]

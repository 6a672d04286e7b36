"""Many instances as a few strings of bytes: 100,000 rows would take far longer to decode one by one.

Each string costs PostgreSQL about 0.1 µs a row, so numbers go in pairs, as points, and the whole ones share a float.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rules.columns import Keys, Objects, Times, objects


def texts_sql(column: str) -> str:
    return rf"string_agg(textsend({column}), '\x00')"


def pairs_sql(first: str, second: str) -> str:
    return f"string_agg(point_send(point(coalesce({first}, 'NaN'), coalesce({second}, 'NaN'))), '')"


_WHOLE_NUMBERS = "(part::int8 << 22) | (least(tries, 16383) << 8) | (type << 5) | status"
BASICS = ", ".join(
    (
        texts_sql("node"),
        texts_sql("run"),
        pairs_sql("started_at", "ended_at"),
        pairs_sql("scheduled_at", f"({_WHOLE_NUMBERS})::float8"),
    )
)


def texts(sent: bytes | None) -> Objects:
    return objects([] if sent is None else sent.decode().split("\0"))


def pairs(sent: bytes | None) -> Times:
    """The firsts, and the seconds."""
    return np.frombuffer(sent or b"", ">f8").reshape(-1, 2).T.astype(float, "C")


def basics(sent: Sequence[bytes | None]) -> tuple[Keys, dict[str, NDArray[Any]]]:
    """What `BASICS` selects. The columns have the names that the snapshot's do."""
    node, run, times, rest = sent
    (started, ended), (scheduled, whole_numbers) = pairs(times), pairs(rest)
    bits = whole_numbers.astype(np.int64)
    keys = Keys(texts(node), scheduled, texts(run), (bits >> 5 & 7).astype("i1"), (bits >> 22).astype("i4"))
    whole = {"type": keys.type, "status": (bits & 31).astype("i1"), "tries": (bits >> 8 & 16383).astype("i4")}
    return keys, whole | {"scheduled": scheduled, "started": started, "ended": ended}

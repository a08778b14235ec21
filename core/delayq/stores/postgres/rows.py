"""Turns rows into structs and structs into arguments, by the names of their fields."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from operator import itemgetter
from typing import Any, TypeVar

import asyncpg
import msgspec
from msgspec.structs import astuple

S = TypeVar("S", bound=msgspec.Struct)


def read_rows(kind: type[S], rows: Sequence[asyncpg.Record], *shared: object) -> list[S]:
    """The last fields get the `shared` values, and each of the others the column of its name."""
    if not rows:
        return []
    pick = _picker(kind.__struct_fields__[: -len(shared) or None], tuple(rows[0].keys()))
    return [kind(*pick(row), *shared) for row in rows]


@cache
def _picker(fields: tuple[str, ...], names: tuple[str, ...]) -> Callable[[asyncpg.Record], Iterable[Any]]:
    return itemgetter(*map(names.index, fields))


def columns(rows: Sequence[msgspec.Struct], whole: Sequence[str] = ()) -> dict[str, Any]:
    """One array for each field, `shortened` unless it must stay `whole`."""
    found: dict[str, Any] = {}
    for field, values in zip(rows[0].__struct_fields__, zip(*map(astuple, rows), strict=True), strict=True):
        short = shortened(values)
        found[field] = values if short and field in whole else short
    return found


def shortened(values: Sequence[Any]) -> Sequence[Any] | None:
    """None if no value is set, and one value if all agree."""
    if not values or (values[0] == values[-1] and values.count(values[0]) == len(values)):
        return values[:1] if values and values[0] is not None else None
    return values

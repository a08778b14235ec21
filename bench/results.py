"""The results file: a JSON line for each measurement."""

import json
from collections.abc import Iterable
from pathlib import Path
from statistics import median
from typing import Any

Row = dict[str, Any]


def append(path: Path, row: Row) -> None:
    rounded = {name: round(value, 4) if isinstance(value, float) else value for name, value in row.items()}
    with path.open("a") as file:
        file.write(json.dumps(rounded) + "\n")


def load(path: Path) -> list[Row]:
    """Each case's rows from the last run that had it, so that no ratio mixes two runs."""
    rows = [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
    last = {row["case"]: row["run"] for row in rows}
    return [row for row in rows if row["run"] == last[row["case"]]]


def drop_replaced(path: Path) -> None:
    fresh = path.with_suffix(".new")
    fresh.write_text("".join(json.dumps(row) + "\n" for row in load(path)))
    fresh.replace(path)


def values(rows: Iterable[Row], case: str, subject: str, variant: str, field: str) -> list[float]:
    wanted = (case, subject, variant)
    return [row[field] for row in rows if field in row and (row["case"], row["subject"], row["variant"]) == wanted]


def middle(rows: Iterable[Row], case: str, subject: str, variant: str, field: str) -> float | None:
    found = values(rows, case, subject, variant, field)
    return median(found) if found else None

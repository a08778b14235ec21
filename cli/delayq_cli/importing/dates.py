"""Calendar dates as people and spreadsheets spell them. Nothing is guessed: what has two readings is refused."""

import calendar
import re
from datetime import date

from delayq_cli.importing.faults import BadValueError
from delayq_cli.importing.options import DateFormat

ORDERS = {"dmy": "day, month, year", "mdy": "month, day, year", "ymd": "year, month, day"}
NOT_A_TIME = "is not a time that can be read; write it like 2030-01-31 09:00 or 2030-01-31T09:00:00+01:00"

_MONTH_NAMES = "january february march april may june july august september october november december"
_DAY_NAMES = "monday tuesday wednesday thursday friday saturday sunday"
_MONTHS = {name[:size]: n for n, name in enumerate(_MONTH_NAMES.split(), 1) for size in (3, 4, 9)}
_WEEKDAYS = {name[:size]: n for n, name in enumerate(_DAY_NAMES.split()) for size in (3, 4, 5, 9)}
_SEPARATORS = re.compile(r"[-/.,\s年月日]+")
_ORDINAL = re.compile(r"(?<=\d)(?:st|nd|rd|th)\b(?: of\b)?")


class OrderShown(Exception):
    """A date such as 25/04/2027 has one reading, and so shows the order of the whole file, which is then read anew."""

    def __init__(self, order: DateFormat) -> None:
        self.order = order
        self.line = 0


def read_date(text: str, order: DateFormat | None) -> date:
    words = [word for word in _SEPARATORS.split(_ORDINAL.sub("", text.lower())) if word]
    weekday = _WEEKDAYS[words.pop(0)] if words and words[0] in _WEEKDAYS else None
    year, month, day = _parts(words, order)
    try:
        found = date(year, month, day)
    except ValueError:
        read_as = f" when read as {ORDERS[order]}" if order in ORDERS and len(words[0]) <= 2 else ""
        raise BadValueError(f"is not a real date{read_as}") from None
    if weekday is not None and weekday != found.weekday():
        raise BadValueError(f"names the wrong weekday: {found} is a {calendar.day_name[found.weekday()]}")
    return found


def _parts(words: list[str], order: DateFormat | None) -> tuple[int, int, int]:
    if len(words) == 1 and (compact := re.fullmatch(r"(20\d\d)(\d\d)(\d\d)|(\d\d?)([a-z]{3})(\d{4})", words[0])):
        words = [word for word in compact.groups() if word]
    numbers = [word for word in words if word.isascii() and word.isdigit() and len(word) in (1, 2, 4)]
    months = [_MONTHS[word] for word in words if word in _MONTHS]
    if len(words) != 3 or len(numbers) + len(months) != 3 or len(months) > 1:
        raise BadValueError(NOT_A_TIME)
    if months:
        # 04-Mar-27 is one of Excel's own formats, which always has the year last.
        year_first = len(numbers[0]) == 4 or (order == "ymd" and len(numbers[1]) != 4)
        year, day = numbers if year_first else reversed(numbers)
        return _year(year), months[0], int(day)
    first, second, third = numbers
    if len(first) == 4 or order == "ymd":
        return _year(first), int(second), int(third)
    if order == "dmy":
        return _year(third), int(second), int(first)
    if order == "mdy":
        return _year(third), int(first), int(second)
    return _unordered(int(first), int(second), third)


def _unordered(first: int, second: int, third: str) -> tuple[int, int, int]:
    if len(third) != 4:
        raise BadValueError("does not show which number is the year; pass --date-format dmy, mdy or ymd")
    if first == second or min(first, second) > 12 or min(first, second) == 0:
        return int(third), first, second
    if max(first, second) > 12:
        date_order: DateFormat = "dmy" if first > 12 else "mdy"
        if max(first, second) > calendar.monthrange(2000, min(first, second))[1]:
            raise BadValueError("is not a real date")
        raise OrderShown(date_order)
    raise BadValueError(
        f"could be {first} {calendar.month_name[second]} or {calendar.month_name[first]} {second}; "
        "pass --date-format dmy or --date-format mdy"
    )


def _year(digits: str) -> int:
    if len(digits) == 1:
        raise BadValueError(NOT_A_TIME)
    return int(digits) + (2000 if len(digits) == 2 else 0)

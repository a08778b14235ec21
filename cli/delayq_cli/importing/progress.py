"""A progress bar on a terminal, and nothing in a log."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click


@contextmanager
def progress(label: str, total: int, start: int = 0) -> Iterator[Callable[[int], None]]:
    """Yields a function that takes how much of `total` is done."""
    hidden = not sys.stderr.isatty()
    # The bar covers what is left, since its estimate of the time would count a resumed part as instant.
    with click.progressbar(length=max(total - start, 1), label=label, file=sys.stderr, hidden=hidden) as bar:
        yield lambda done: bar.update(done - start - bar.pos)

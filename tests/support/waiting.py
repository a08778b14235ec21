"""Tests wait for facts, not for a fixed time."""

import asyncio
import time


def eventually(check, timeout=30, *, interval=0.05):
    """Call `check` until it returns something true without failing an assert, and return that."""
    deadline = time.monotonic() + timeout
    while True:
        late = time.monotonic() > deadline
        try:
            result = check()
            assert result, f"after {timeout} s, {_describe(check)} still returns {result!r}"
            return result
        except AssertionError:
            if late:
                raise
        time.sleep(interval)


async def eventually_async(check, timeout=30, *, interval=0.05):
    """The same, for a `check` that returns an awaitable."""
    deadline = time.monotonic() + timeout
    while True:
        late = time.monotonic() > deadline
        try:
            result = await check()
            assert result, f"after {timeout} s, {_describe(check)} still returns {result!r}"
            return result
        except AssertionError:
            if late:
                raise
        await asyncio.sleep(interval)


def throughout(check, seconds, *, interval=0.05):
    """Assert that `check` stays true: the way to show that something does not happen."""
    started = time.monotonic()
    while True:
        elapsed = time.monotonic() - started
        assert check(), f"{_describe(check)} stopped holding after {elapsed:.2f} s"
        if elapsed > seconds:
            return
        time.sleep(interval)


def _describe(check):
    code = getattr(check, "__code__", None)
    return f"the check at {code.co_filename}:{code.co_firstlineno}" if code else repr(check)

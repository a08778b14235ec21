import json
import sys
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from delayq_cli.output import print_json, span
from delayq_cli.terminal import safe, table


@given(st.text(st.characters()), st.none() | st.integers(1, 50))
def test_safe_text_is_one_inert_line_within_its_limit(text, limit):
    line = safe(text, limit)
    assert len(line.splitlines()) <= 1
    assert not any(unicodedata.category(character) in ("Cc", "Cf", "Cs") for character in line)
    assert limit is None or len(line) <= limit


def test_controls_are_spelled_out_and_other_scripts_are_kept():
    assert safe("\x1b[2J\r\n\x9b\u202e 注文 é") == r"\x1b[2J\r\n\x9b\u202e 注文 é"
    assert safe("abcdef", 6) == "abcdef"
    assert safe("abcdefg", 6) == "abcde…"


def test_columns_line_up_under_wide_characters():
    assert table([("KEY", "N"), ("注文", 1), (None, "a\nb")]).split("\n") == ["KEY   N", "注文  1", r"-     a\nb"]


@pytest.mark.parametrize(("seconds", "text"), [(0, "0s"), (0.25, "250ms"), (59.7, "1m"), (90061, "1d1h")])
def test_spans(seconds, text):
    assert span(seconds) == text


def test_json_for_a_terminal_has_the_same_value_and_no_controls(capsys, monkeypatch):
    value = {"key": "\x9b2J\u202e\U000e0041é"}
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    print_json(b"\r" + json.dumps(value, ensure_ascii=False).encode())
    printed = capsys.readouterr().out
    assert json.loads(printed) == value
    assert printed.strip("\n").isprintable()

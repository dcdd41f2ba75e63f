"""The layout rules of the prose templates."""

import pytest

from boldlens.report import prose


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\n  one\n\n  two\n", "one two"),
        ("one\n  , two\n  .\n", "one, two."),
        ("(one\n  ).", "(one)."),
        ("column\n  .hidden", "column .hidden"),
        ("class a  b", "class a  b"),
    ],
)
def test_line_break_becomes_space_except_before_punctuation(text, expected):
    assert prose._join_lines(text) == expected


def test_bullets_are_split_and_may_span_lines():
    assert prose._split_bullets("\n  - one\n    , a - b\n\n  - two\n") == ["one, a - b", "two"]
    assert prose._split_bullets("\n  \n") == []

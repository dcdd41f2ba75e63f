"""Formatting of numbers and lists for figures and the report."""

import math
from collections.abc import Iterable

MINUS = "\N{MINUS SIGN}"


def format_list(values: Iterable[object], conjunction: str = "and") -> str:
    """Join values, as in "a, b and c"."""
    texts = list(map(str, values))
    return (
        f"{', '.join(texts[:-1])} {conjunction} {texts[-1]}" if len(texts) > 1 else "".join(texts)
    )


def format_count(count: float, noun: str, plural: str = "") -> str:
    """Format a count with its noun, as in "1,035 subjects"."""
    return f"{count:,.0f} {noun if count == 1 else plural or noun + 's'}"


def get_past_tense_verb(count: float) -> str:
    """Return "was" or "were", in agreement with `count`."""
    return "was" if count == 1 else "were"


def capitalise_first(text: str) -> str:
    """Capitalise the first letter, and leave the other letters unchanged."""
    return text[:1].upper() + text[1:]


def format_fixed(value: float, decimals: int = 2) -> str:
    """Format `value` in fixed-point notation, or return "" for NaN."""
    return "" if math.isnan(value) else f"{value:z,.{decimals}f}".replace("-", MINUS)


def count_decimals(value: float) -> int:
    """Count the decimals (0 to 8) that show three significant digits of `value`."""
    has_magnitude = math.isfinite(value) and value != 0
    return min(max(2 - math.floor(math.log10(abs(value))), 0), 8) if has_magnitude else 1


def format_quantity(value: float) -> str:
    """Format a value of arbitrary scale with at least three significant digits."""
    return format_fixed(value, count_decimals(value))


def format_interval(low: float, high: float, decimals: int = 2) -> str:
    """Format an interval as "low to high", or return "" if a limit is NaN."""
    is_defined = not (math.isnan(low) or math.isnan(high))
    return f"{format_fixed(low, decimals)} to {format_fixed(high, decimals)}" if is_defined else ""


def format_percent(fraction: float) -> str:
    """Format a fraction as a percentage with up to six digits, as in 99.5%."""
    return f"{100 * fraction:g}%"


def format_p_value(p: float) -> str:
    """Format a p-value for a table, as in "0.025" or "< 0.001"."""
    return "< 0.001" if p < 0.0009 else format_fixed(p, 3 if p < 0.1 else 2)


def format_p_statement(p: float, symbol: str = "p") -> str:
    """Format a p-value with its symbol, as in "p = 0.025" or "p < 0.001"."""
    text = format_p_value(p)
    return f"{symbol} {text}" if text.startswith("<") else f"{symbol} = {text}"


def join_sentences(*parts: str) -> str:
    """Join the non-empty sentences with spaces."""
    return " ".join(filter(None, parts))

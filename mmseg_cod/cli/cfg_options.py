"""The values of ``--cfg-options``: MMEngine's syntax, without its loss of spaces and leading zeros."""

import re
from contextlib import suppress
from typing import Any

_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"")
# A quote opens a string only at the start of an item, so a name may contain an apostrophe.
_TOKEN = re.compile(rf"(?:^|(?<=[\[(,]))\s*(?:{_QUOTED.pattern})|.", re.DOTALL)
# File stems that int() accepts but cannot restore: 0001 and 2024_01, unlike the number 80_000.
_NUMERIC_NAME = re.compile(r"0[\d_]+|(?!\d{1,3}(_\d{3})+$)\d+(_\d+)+")
_CONSTANTS = {"true": True, "false": False}


def _split_items(text: str) -> list[str]:
    """Split ``text`` at the commas that are outside brackets and quotes."""
    items, depth = [""], 0
    for token in _TOKEN.findall(text):
        depth += (token in ("[", "(")) - (token in ("]", ")"))
        if token == "," and depth == 0:
            items.append("")
        else:
            items[-1] += token
    return [item.strip() for item in items]


def _parse_item(text: str) -> Any:
    if _QUOTED.fullmatch(text):
        return text[1:-1]
    return text if _NUMERIC_NAME.fullmatch(text) else parse_option_value(text)


def parse_option_value(text: str) -> Any:
    """Parse a number, a boolean, None, a string, or a list or tuple of those: ``[a,b]``, ``a,b`` or ``(a,b)``."""
    if _QUOTED.fullmatch(text):
        text = text[1:-1]
    brackets = text.strip()[:1] + text.strip()[-1:]
    is_bracketed = brackets in ("[]", "()") and len(_split_items(text)) == 1
    items = _split_items(text.strip()[1:-1] if is_bracketed else text)
    if is_bracketed or len(items) > 1:
        values = [_parse_item(item) for item in (items if items[-1] else items[:-1])]
        return tuple(values) if is_bracketed and brackets == "()" else values
    for number_type in (int, float):
        with suppress(ValueError):
            return number_type(text)
    return None if text == "None" else _CONSTANTS.get(text.lower(), text)

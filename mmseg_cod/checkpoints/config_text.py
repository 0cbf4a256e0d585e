"""Reading the config text in a checkpoint of MMEngine's runner as data. ``Config.fromstring`` would run it."""

import ast
from collections.abc import Collection
from typing import Any

from mmseg_cod.io.errors import CODError


def _evaluate_literal(node: Any) -> Any:
    """``ast.literal_eval`` that also accepts ``dict(...)``."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == "dict":
        keywords = {str(keyword.arg): _evaluate_literal(keyword.value) for keyword in node.keywords}
        return dict(*map(_evaluate_literal, node.args), **keywords)
    if isinstance(node, ast.Dict):
        return dict(zip(map(_evaluate_literal, node.keys), map(_evaluate_literal, node.values), strict=True))
    if isinstance(node, ast.List | ast.Tuple):
        return (list if isinstance(node, ast.List) else tuple)(map(_evaluate_literal, node.elts))
    return ast.literal_eval(node)


def parse_config_text(text: str, names: Collection[str], source: str) -> dict[str, Any]:
    """Return the top-level assignments of ``text`` to ``names``. Other statements are ignored."""
    try:
        return {
            target.id: _evaluate_literal(statement.value)
            for statement in ast.parse(text).body
            if isinstance(statement, ast.Assign)
            for target in statement.targets
            if isinstance(target, ast.Name) and target.id in names
        }
    except (SyntaxError, ValueError, TypeError) as error:
        raise CODError(
            f"The config in {source} has more than literal values, and a checkpoint may not run code. "
            "Use it with its config file, in tools/test.py or MMSegmentation's init_model."
        ) from error

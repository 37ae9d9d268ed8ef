"""Works out which cells pytest's selection can match, because collecting a cell builds it."""

import re
from collections.abc import Sequence
from itertools import product

import pytest

_OPERATORS = ("and", "or", "not", "(", ")")
_MOST_UNKNOWNS = 10


def cells_to_build(ids: Sequence[str], file: pytest.File) -> list[str]:
    """Return the ids of the cells that pytest's node ids, `--lf` and `-k` may select."""
    config = file.config
    parts = [word.split("::") for word in config.args]
    start = config.invocation_params.dir
    own = [part for part in parts if (start / part[0]).resolve() == file.path.resolve()]
    chosen = [id for id in ids if any(part[1:2] in ([], [id]) for part in own)]
    if getattr(config.option, "lf", False):
        failed = config.cache.get("cache/lastfailed", {})
        red = {node.split("::")[1] for node in failed if node.startswith(f"{file.nodeid}::")}
        chosen = [id for id in chosen if id in red] or chosen
    return [id for id in chosen if _may_match(config.option.keyword, id, ids)]


def _may_match(expression: str, id: str, ids: Sequence[str]) -> bool:
    """Return whether a `-k` expression could match some case of the cell.

    A word that begins a part of any cell's id is taken to refer to cells, and not to cases.
    """
    tokens = re.findall(r"[()]|[^\s()]+", expression)
    words = set(tokens).difference(_OPERATORS)
    of_cells = {w for w in words if any(re.search(rf"(^|-){re.escape(w)}", i, re.I) for i in ids)}
    known = {word: word.lower() in id for word in words if word in of_cells or word.lower() in id}
    unknown = sorted(words - known.keys())
    if not known or len(unknown) > _MOST_UNKNOWNS:
        return True
    for guess in product((True, False), repeat=len(unknown)):
        values = known | dict(zip(unknown, guess, strict=True))
        try:
            # Nothing but True, False and the operators is left to evaluate.
            if eval(" ".join(str(values.get(token, token)) for token in tokens)) is not False:
                return True
        except (SyntaxError, TypeError):
            return True  # pytest will report what is wrong with the expression.
    return False

"""Reads a failed `assert`, or the `if` above a `raise`, for the sizes that it wanted."""

from __future__ import annotations

import ast
import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any, Literal

_MEASURES = {"len", "size", "dim", "ndimension", "numel", "Size", "int", "tuple", "list", "sum"}
_IS_RANK = re.compile(r"\.(dim\(\)|ndim|ndimension\(\))$|^len\(.*\.(shape|size\(\))\)$")
_MOST = 8


@dataclass(frozen=True)
class Demand:
    have: int
    want: int
    of: Literal["size", "rank", "length"] = "size"


class Conditions:
    def __init__(self, text: str = "") -> None:
        self._tests: dict[int, tuple[ast.expr, bool]] = {}  # by line, with the value that passes
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Assert):
                self._note(node, node.test, True)
            elif isinstance(node, ast.If):
                for branch, passes in ((node.body, False), (node.orelse, True)):
                    if branch and isinstance(branch[-1], ast.Raise):
                        self._note(branch[-1], node.test, passes)

    def _note(self, statement: ast.stmt, test: ast.expr, passes: bool) -> None:
        for line in range(statement.lineno, (statement.end_lineno or 0) + 1):
            self._tests[line] = test, passes

    def demands(self, frame: FrameType, line: int) -> list[Demand]:
        if line not in self._tests:
            return []
        found = _unmet(*self._tests[line], frame.f_globals | dict(frame.f_locals))
        sensible = (d for d in found if 0 <= d.have != d.want and 0 < d.want < 10**6)
        return list(dict.fromkeys(sensible))[:_MOST]

    def key(self, frame: FrameType, line: int) -> str | None:
        """The name that a test such as `assert name in batch` did not find."""
        scope = frame.f_globals | dict(frame.f_locals)
        for node in ast.walk(self._tests[line][0]) if line in self._tests else ():
            if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.In | ast.NotIn):
                name, table = _value(node.left, scope), _value(node.comparators[0], scope)
                if isinstance(name, str) and isinstance(table, dict) and name not in table:
                    return name
        return None


def _unmet(test: ast.expr, passes: bool, scope: dict[str, Any]) -> Iterator[Demand]:
    match test:
        case ast.UnaryOp(op=ast.Not(), operand=inner):
            yield from _unmet(inner, not passes, scope)
        case ast.BoolOp(values=parts):
            for part in parts:
                yield from _unmet(part, passes, scope)
        case ast.BinOp(op=ast.Mod()) if not passes:
            yield from _to_divide(test, scope)
        case ast.Compare(left=first, ops=operators, comparators=rest):
            for left, operator, right in zip([first, *rest], operators, rest, strict=False):
                if _value(ast.Compare(left, [operator], [right]), scope) is (not passes):
                    yield from _to_compare(left, operator, right, scope)


def _to_compare(
    left: ast.expr, operator: ast.cmpop, right: ast.expr, scope: dict[str, Any]
) -> Iterator[Demand]:
    one, other = _value(left, scope), _value(right, scope)
    if isinstance(left, ast.BinOp) and isinstance(left.op, ast.Mod) and type(other) is int:
        yield from _to_divide(left, scope, other)
        return
    if isinstance(operator, ast.In | ast.NotIn):
        allowed = list(other)[:3] if isinstance(other, list | tuple) else []
        yield from (each for value in allowed for each in _to_equal(left, one, value))
        return
    for side, have, want in ((left, one, other), (right, other, one)):
        is_ordering = not isinstance(operator, ast.Eq | ast.NotEq)
        if is_ordering and type(have) is type(want) is int:
            for past in (want + 1, want - 1) if have == want else (want + (want > have) * 2 - 1,):
                yield from _to_equal(side, have, past)
        yield from _to_equal(side, have, want)


def _to_equal(side: ast.expr, have: object, want: object) -> Iterator[Demand]:
    code = ast.unparse(side)
    if isinstance(side, ast.Constant):
        return
    if type(have) is int and type(want) is int:
        if _IS_RANK.search(code):
            yield Demand(have, want, "rank")
        else:
            yield Demand(have, want, "length" if code.startswith("len(") else "size")
    elif isinstance(have, tuple | list) and isinstance(want, tuple | list):
        if len(have) != len(want):
            yield Demand(len(have), len(want), "rank")
            return
        for pair in zip(have, want, strict=True):
            yield from _to_equal(side, *pair)


def _to_divide(remainder: ast.BinOp, scope: dict[str, Any], rest: int = 0) -> Iterator[Demand]:
    whole, part = _value(remainder.left, scope), _value(remainder.right, scope)
    if type(whole) is int and type(part) is int and part > 0:
        yield Demand(whole, whole + (rest - whole) % part)
        yield Demand(whole, whole * part + rest)
        yield from _to_equal(remainder.right, part, 1 if whole % 2 else 2)


def _value(node: ast.expr, scope: dict[str, Any]) -> Any:
    """None unless it only measures: another call may do something, or take long."""
    calls = (each.func for each in ast.walk(node) if isinstance(each, ast.Call))
    if all(ast.unparse(each).rpartition(".")[2] in _MEASURES for each in calls):
        with contextlib.suppress(Exception):
            return eval(ast.unparse(node), scope)
    return None

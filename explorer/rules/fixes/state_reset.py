"""Fixes for carried state that the author meant to start afresh, and not to detach."""

from __future__ import annotations

import ast

from explorer.rules.base import Remedy, edits, listed, syntax
from explorer.rules.fixes.calls import last_name, torch_name
from explorer.source import Change, Source, names_in, source_of, walk
from explorer.trace import Frame, Trace


def remedy(trace: Trace, names: list[str], stored: Frame | None, backward: Frame) -> Remedy:
    """`names` hold the carried state, and `stored` is the statement that assigns the first."""
    found = syntax(trace, stored)
    if stored is None or found is None or not names:
        return Remedy("", [])
    source, store = found[0], found[0].statement_of(found[1])
    if all(name.isidentifier() for name in names):
        changes = _reset_variables(source, store, names)
    else:
        changes = _reset_attributes(source, store, names)
    if not changes:
        return _call_reset(trace, source, store, names, backward)
    title = f"Reset {listed(names)} with the rest of the state"
    return Remedy(title, edits(stored.file, source, changes))


def _reset_variables(source: Source, store: ast.stmt, names: list[str]) -> list[Change]:
    """In `h, c = cell(x, (h, c))`, `h` starts afresh in a loop and `c` only before that loop."""
    siblings = (names_in(store, ast.Store) & names_in(store, ast.Load)) - set(names)
    earlier = [a for a in walk(source.scope(store), ast.Assign) if a.lineno < store.lineno]
    around = set(source.outward(store))
    for reset in reversed(earlier):
        assigned, loop = names_in(reset, ast.Store), source.loop(reset)
        is_fresh = not assigned & names_in(reset, ast.Load)
        if not (assigned and assigned <= siblings and is_fresh and loop in around):
            continue
        starts = [a for a in earlier if ast.unparse(a.targets[0]) in names]
        if len(starts) == len(names) and all(loop not in source.outward(a) for a in starts):
            lines = [line for start in starts for line in source.lines_of(start)]
            return [*map(source.remove, starts), source.insert_after(reset, *lines)]
    return []


def _reset_attributes(source: Source, store: ast.stmt, names: list[str]) -> list[Change]:
    """A method updates several states of a module, and a reset leaves some of them out."""
    method = source.scope(store)
    carried = list(dict.fromkeys(name.rpartition(".")[2] for name in names))
    states = _attributes(method, ast.Store) & _attributes(method, ast.Load)
    if not set(carried) <= states:
        return []
    changes: list[Change] = []
    for reset, target in _fresh_values(source, source.tree, states - set(carried)):
        scope = source.scope(reset)
        if getattr(scope, "name", "") == "__init__" or _attributes(scope, ast.Store) & {*carried}:
            continue
        if any(change.start >= source.start(source.block(reset)[0]) for change in changes):
            continue  # one insertion serves a block that resets several states
        owner, lines = source.code(target.value), []
        for attribute in carried:
            state = f"{owner}.{attribute}"
            if _is_none(reset.value):
                lines.append(f"{state} = None")
            elif _first_value(source, store, attribute) == _first_value(source, store, target.attr):
                lines.append(f"{state} = {source.code(reset.value)}")
            else:
                torch, imports = torch_name(source)
                lines.append(f"{state} = {torch}.zeros_like({state})")
                changes += imports
        changes.append(source.insert_after(reset, *lines))
    return changes


def _call_reset(
    trace: Trace, source: Source, store: ast.stmt, names: list[str], backward: Frame
) -> Remedy:
    """The module has a method that resets this state, and nothing ever calls it."""
    cls, running = source.enclosing(store, ast.ClassDef), syntax(trace, backward)
    owners = list(dict.fromkeys(name.rpartition(".")[0] for name in names))
    if cls is None or running is None or not all(owners):
        return Remedy("", [])
    carried = {name.rpartition(".")[2] for name in names}
    sources = filter(None, (source_of(trace, file) for file in trace.sources))
    mentioned = {name for each in sources for name in _attributes(each.tree, ast.Load)}
    for method in walk(cls, ast.FunctionDef):
        is_called = method.name in mentioned or method is source.scope(store)
        needs_more = len(method.args.args) - len(method.args.defaults) != 1
        resets = {target.attr for _, target in _fresh_values(source, method, carried)}
        if is_called or needs_more or method.name.startswith("__") or resets != carried:
            continue
        if loop := running[0].loop(running[1]):
            calls = [f"{owner}.{method.name}()" for owner in owners]
            change = running[0].insert_before(loop.body[0], *calls)
            title = f"Call `{method.name}` in each iteration"
            return Remedy(title, edits(backward.file, running[0], [change]))
    return Remedy("", [])


def _attributes(region: ast.AST, context: type[ast.expr_context]) -> set[str]:
    return {each.attr for each in walk(region, ast.Attribute) if isinstance(each.ctx, context)}


def _fresh_values(
    source: Source, region: ast.AST, attributes: set[str]
) -> list[tuple[ast.Assign, ast.Attribute]]:
    """The assignments that give one of these attributes None or zeros."""
    found = []
    for each in walk(region, ast.Assign):
        calls = map(last_name, walk(each.value, ast.Call))
        if _is_none(each.value) or any("zeros" in name for name in calls):
            targets = (t for target in each.targets for t in walk(target, ast.Attribute))
            stored = (t for t in targets if isinstance(t.ctx, ast.Store))
            found += [(each, target) for target in stored if target.attr in attributes]
    return found


def _first_value(source: Source, store: ast.stmt, attribute: str) -> str:
    """The code that the class first assigns to an attribute."""
    cls = source.enclosing(store, ast.ClassDef) or source.tree
    values = _fresh_values(source, cls, {attribute})
    return ast.unparse(values[0][0].value) if values else attribute


def _is_none(value: ast.expr) -> bool:
    return isinstance(value, ast.Constant) and value.value is None

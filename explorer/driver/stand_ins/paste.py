"""What a paste defines, what it reaches from its top level, and which names it lacks."""

from __future__ import annotations

import ast
import builtins
import functools
import re
from collections.abc import Iterable

from explorer.intake.names import USUAL
from explorer.syntax.source import Source, find_method, walk

_OFTEN_VARIABLES = {"input", "iter", "id", "dir", "filter", "optim"}
_OPTIMIZER_METHODS = {"step", "zero_grad"}
_BUILT_IN = {*dir(builtins), "__file__", "__class__"}


def last_word(node: ast.AST | None) -> str:
    """`c` for `a.b.c`, `a['c']` or `c`, and the empty string for anything else."""
    match node:
        case ast.Name(id=word) | ast.Attribute(attr=word):
            return word
        case ast.Subscript(slice=ast.Constant(value=str(key))):
            return key
    return ""


def words_in(node: ast.AST) -> set[str]:
    return {last_word(each) for each in ast.walk(node)} - {""}


def is_backward(call: ast.Call) -> bool:
    return last_word(call.func) in ("backward", "manual_backward") or (
        ast.unparse(call.func) in ("grad", "autograd.grad", "torch.autograd.grad")
    )


class Paste:
    def __init__(self, source: Source, provided: Iterable[str] = ()) -> None:
        """`provided` are the names that earlier stand-ins define."""
        self.source, self.tree, self.variables = source, source.tree, source.variables
        self.provided = set(provided)
        self.calls = walk(self.tree, ast.Call)
        self.classes = {each.name: each for each in walk(self.tree, ast.ClassDef)}
        self.functions = walk(self.tree, ast.FunctionDef)
        self.bindings = self.variables.bindings_in(self.tree)
        self.globals = {
            each.name: each
            for each in reversed(self.bindings)
            if self.variables.owner(each.name, each.target) is self.tree
        }
        self.words = words_in(self.tree)
        self.taken = {each.id for each in walk(self.tree, ast.Name)} | {*provided, *self.globals}
        self.reached_from = functools.cache(lambda name: self.reached([ast.Name(name, ast.Load())]))

    def class_of(self, function: ast.AST) -> ast.ClassDef | None:
        parent = self.source.parent(function)
        return parent if isinstance(parent, ast.ClassDef) else None

    def is_in_constructor(self, node: ast.AST) -> bool:
        function = self.source.enclosing(node, ast.FunctionDef)
        return function is not None and function.name == "__init__"

    def number(self, node: ast.expr) -> int:
        """The value of a size such as `28 * 28`, or 0 if the text does not show it."""
        match self.variables.definition(node):
            case ast.Constant(value=int(value)):
                return value
            case ast.BinOp(left=left, op=ast.Mult(), right=right):
                return self.number(left) * self.number(right)
        return 0

    def loss_name(self, callee: ast.expr) -> str:
        """`BCELoss` for `criterion` after `criterion = nn.BCELoss()`."""
        word = last_word(callee)
        made = (each.value for each in self.bindings if last_word(each.target) == word)
        classes = (name for each in made if each for name in sorted(words_in(each)))
        return next((name for name in classes if name.endswith("Loss")), word)

    def method(self, cls: ast.ClassDef, name: str) -> ast.FunctionDef | None:
        """Its own, or one that it inherits within the paste."""
        bases = (self.classes.get(last_word(base)) for base in cls.bases)
        earlier = (base for base in bases if base and base.lineno < cls.lineno)
        inherited = (self.method(base, name) for base in earlier)
        return find_method(cls, name) or next(filter(None, inherited), None)

    @functools.cached_property
    def model_classes(self) -> list[ast.ClassDef]:
        return [
            cls
            for cls in self.classes.values()
            if self.method(cls, "forward") and not find_method(cls, "backward")
            if "Function" not in map(last_word, cls.bases)
        ]

    @functools.cached_property
    def unbuilt_models(self) -> list[ast.ClassDef]:
        """The model classes that nothing else in the paste names, the last one first."""
        named = {
            name.id
            for name in walk(self.tree, ast.Name)
            if self.source.enclosing(name, ast.ClassDef) is not self.classes.get(name.id)
            if not isinstance(self.source.parent(name), ast.arg)
        }
        return [cls for cls in reversed(self.model_classes) if cls.name not in named]

    def reached(self, start: Iterable[ast.AST]) -> list[ast.AST]:
        """The nodes that may run from these on, through the functions and classes they name."""
        found: dict[ast.AST, None] = {}
        names: set[str] = set()
        attributes: set[str] = set()
        pending = list(start)
        while pending:
            while pending:
                node = pending.pop()
                if node in found:
                    continue
                found[node] = None
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
                    names.add(node.id)
                elif isinstance(node, ast.Attribute):
                    is_own = last_word(node.value) == "self"
                    (names if is_own else attributes).add(node.attr)
                for child in ast.iter_child_nodes(node):
                    if isinstance(child, ast.FunctionDef) and self._is_outermost(child):
                        pending += [child.args, *child.decorator_list]
                    else:
                        pending.append(child)
            built = {self.class_of(each) for each in found if isinstance(each, ast.FunctionDef)}
            for function in self.functions:
                cls = self.class_of(function)
                if cls is None:
                    is_called = function.name in names
                else:
                    is_implicit = re.fullmatch(r"__\w+__|forward|backward", function.name)
                    is_named = function.name in names | attributes or is_implicit
                    is_called = bool(is_named) and (cls.name in names or cls in built)
                if is_called and function not in found:
                    pending.append(function)
        return list(found)

    def _is_outermost(self, function: ast.FunctionDef) -> bool:
        return self.source.scope(self.source.parent(function) or function) is self.tree

    def trains(self, nodes: Iterable[ast.AST]) -> bool:
        return any(isinstance(each, ast.Call) and is_backward(each) for each in nodes)

    def missing(self, nodes: Iterable[ast.AST]) -> dict[str, list[ast.Name]]:
        """The reads among these nodes of globals that nothing has bound by then, by name."""
        found: dict[str, list[ast.Name]] = {}
        names = [x for x in nodes if isinstance(x, ast.Name) and self.source.parent(x)]
        for node in sorted(names, key=lambda each: (each.lineno, each.col_offset)):
            is_read = isinstance(node.ctx, ast.Load)
            if is_read or isinstance(self.source.parent(node), ast.AugAssign):
                is_global = self.variables.owner(node.id, node) is self.tree
                if is_global and not self._is_bound(node) and not self._is_given(node):
                    found.setdefault(node.id, []).append(node)
        return found

    def _is_bound(self, node: ast.Name) -> bool:
        if self.variables.last_binding(node.id, node):
            return self.source.scope(node) is self.tree or any(
                each.kind != "augmented" for each in self.variables.bindings(node.id, node)
            )
        return self.source.scope(node) is not self.tree and node.id in self.globals

    def _is_given(self, node: ast.Name) -> bool:
        if node.id in self.provided:
            return True
        parent = self.source.parent(node)
        if node.id == "optim":
            return last_word(parent) not in _OPTIMIZER_METHODS
        if node.id in _OFTEN_VARIABLES:
            return isinstance(parent, ast.Call) and parent.func is node
        return node.id in _BUILT_IN or node.id in USUAL

    def sources_of(self, words: set[str]) -> set[str]:
        """The words in whatever gives these a value: one step back along the data flow."""
        return {word for each in words for word in self._flows.get(each, ())}

    @functools.cached_property
    def _flows(self) -> dict[str, set[str]]:
        flows: dict[str, set[str]] = {}

        def add(word: str, *values: ast.AST | None) -> None:
            flows.setdefault(word, set()).update(*(words_in(each) for each in values if each))

        for binding in self.bindings:
            value = binding.value or binding.taken_from or getattr(binding.statement, "value", None)
            target = binding.target
            while isinstance(target, ast.Subscript) and not last_word(target):
                target = target.value
            add(last_word(target), value)
        for function in self.functions:
            add(function.name, *(each.value for each in walk(function, ast.Return)))
        for call in self.calls:
            if isinstance(call.func, ast.Attribute) and call.func.attr in ("append", "extend"):
                add(last_word(call.func.value), *call.args)
            for parameter, argument in self.arguments(call):
                add(parameter.arg, argument)
        flows.pop("", None)
        return flows

    @functools.cached_property
    def feeding_loss(self) -> set[str]:
        """The words whose values may end up in a loss."""
        words = {word for call in self.calls if is_backward(call) for word in words_in(call)}
        if not any(last_word(call.func) == "backward" for call in self.calls):
            ends = [*walk(self.tree, ast.Return), *walk(self.tree, ast.Assign)[-1:]]
            words |= {word for each in ends for word in words_in(each)}
            words |= {word for word in self.words if "loss" in word.lower()}
        while more := self.sources_of(words) - words:
            words |= more
        return words

    def callee(self, call: ast.Call) -> ast.FunctionDef | None:
        """The function of the paste that a call most likely runs."""
        word = last_word(call.func)
        if word in self.classes:
            return self.method(self.classes[word], "__init__")
        is_plain = isinstance(call.func, ast.Name)
        for function in reversed(self.functions):
            is_method = function.args.args[:1] and function.args.args[0].arg == "self"
            if function.name == word and (is_plain != bool(is_method)) and word != "__init__":
                return function
        return None

    def arguments(
        self, call: ast.Call, function: ast.FunctionDef | None = None
    ) -> list[tuple[ast.arg, ast.expr]]:
        """Each parameter of the function that is called, with what the call gives it."""
        function = function or self.callee(call)
        if function is None:
            return []
        parameters = [each for each in function.args.args if each.arg != "self"]
        by_name = {each.arg: each for each in (*parameters, *function.args.kwonlyargs)}
        named = [(by_name[each.arg], each.value) for each in call.keywords if each.arg in by_name]
        return [*zip(parameters, call.args, strict=False), *named]

    def fresh(self, name: str) -> str:
        """A name like this one that the paste does not use."""
        while name in self.taken:
            name += "_"
        return name


def required(function: ast.FunctionDef | None) -> list[ast.arg]:
    """The parameters that a call must give, `self` aside."""
    if function is None:
        return []
    given = function.args
    positional = [*given.posonlyargs, *given.args]
    positional = positional[: len(positional) - len(given.defaults)]
    keywords = zip(given.kwonlyargs, given.kw_defaults, strict=True)
    named = [each for each, default in keywords if default is None]
    return [each for each in (*positional, *named) if each.arg != "self"]

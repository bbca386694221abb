"""Finds the states of the user's loops.

A state is a result that the loop's next round reads, and from which it computes that result again
with the same weights. A sum or a list that only gathers other results is none.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass

from explorer.recurrence import weights
from explorer.recurrence.pass_graph import REARRANGING, Link, PassGraph
from explorer.recurrence.rows import MIN_STEPS
from explorer.trace.graph import Node, Stack

MIN_SHARE = 0.8  # of the steps; a value that only a branch of the loop makes is no state
MIN_CUT_STEPS = 3  # to believe in a state that is cut off at every step
MAX_CANDIDATES = 200
_GATHERING = (*REARRANGING, "AddBackward", "SubBackward", "Maximum", "Minimum")
_NO_STATES = ("CopySlices", "CheckpointFunctionBackward")  # a buffer of outputs; many steps in one
_CELLS = ("RNN", "GRU", "LSTM")
Place = tuple[int, int | None]  # a stack and a module


@dataclass(eq=False)
class Series:
    """One state, from where it starts afresh to its last step."""

    code: int  # equal for the same state in another sequence
    nodes: list[Node]
    links: list[Link]  # from each step to the next
    outputs: list[int]  # which results of the nodes are handed on

    def overlaps(self, other: Series) -> bool:
        return any(self.nodes[0].id < node.id < self.nodes[-1].id for node in other.nodes)


def find(graph: PassGraph, skipped: Container[Place]) -> list[Series]:
    return _without_branches(list(states(graph, skipped)), graph.backward.iteration)


def states(graph: PassGraph, skipped: Container[Place]) -> Iterator[Series]:
    """With those that only a branch of a loop makes."""
    codes = itertools.count()
    for nodes, outputs in itertools.islice(_handed_on(graph, skipped), MAX_CANDIDATES):
        layers = [nodes]
        if not weights.are_shared(graph, nodes):
            split = weights.by_nearest_weight(graph, nodes)
            layers = [each for each in split if each[1:] and weights.are_shared(graph, each)]
        for layer in layers:
            sequences = _sequences(graph, Series(next(codes), layer, [], outputs))
            yield from (each for each in sequences if _is_state(graph, each))


def _handed_on(
    graph: PassGraph, skipped: Container[Place]
) -> Iterator[tuple[list[Node], list[int]]]:
    """The results of each piece of code that ran repeatedly, if a later round may read them.

    Code at or above a result's own place in the source can read it only in a later round.
    """
    trace = graph.trace
    library_call = _library_calls(graph)
    by_code: dict[tuple[object, ...], list[Node]] = defaultdict(list)
    alike: Counter[tuple[int, str]] = Counter()  # `nn.LSTM` ends in three like nodes
    for node in graph.nodes:
        if node.result and node.name not in _NO_STATES:
            place = node.stack, graph.module(node)
            if place not in skipped:
                within = library_call.get(node.id, node.id), node.name
                alike[within] += 1
                by_code[place, node.name, alike[within]].append(node)

    repeated = [nodes for nodes in by_code.values() if len(nodes) >= MIN_STEPS]
    index_of = {node.id: index for index, nodes in enumerate(repeated) for node in nodes}
    outputs: dict[int, set[int]] = defaultdict(set)
    order = [_source_order(stack) for stack in trace.stacks]
    for reader in graph.nodes if repeated else ():
        for edge in reader.inputs:
            if edge is None or edge[0] not in index_of:
                continue
            made = trace.nodes[edge[0]]
            is_later_round = order[reader.stack] < order[made.stack]
            if made.stack == reader.stack and graph.module(made) == graph.module(reader):
                own_call = library_call.get(made.id)
                is_later_round = own_call is None or own_call != library_call.get(reader.id)
            if is_later_round:
                outputs[index_of[made.id]].add(edge[1])
    cut = {source for each in trace.lineage.cuts.values() for source in each.sources}
    for index, nodes in enumerate(repeated):
        if index in outputs:
            yield nodes, sorted(outputs[index])
        elif (nodes[0].stack, nodes[0].name) in graph.cuts_of and _is_cut(graph, nodes[0], cut):
            yield nodes, [0]


def _library_calls(graph: PassGraph) -> dict[int, int]:
    """Numbers the calls of library code, for the nodes that they made.

    All nodes of such a call have one stack, and feed each other without any loop. A function is
    known by having several kinds of result, where an expression of the user's has one.
    """
    kinds: dict[Place, set[tuple[str, str]]] = defaultdict(set)
    for node in graph.nodes:
        if node.result:
            kinds[node.stack, graph.module(node)].add((node.op, node.name))
    functions = {
        place
        for place, own in kinds.items()
        if len({op for op, _ in own}) > 1 and len({name for _, name in own}) > 1
    }
    found: dict[int, int] = {}
    by_module_call: dict[int | None, int] = {}
    for (stack, call), group in itertools.groupby(graph.nodes, lambda n: (n.stack, n.call)):
        module, ids = graph.trace.module_of(call), [node.id for node in group]
        if module is not None and not module.users:
            found |= dict.fromkeys(ids, by_module_call.setdefault(call, ids[0]))
        elif (stack, module.id if module else None) in functions:
            found |= dict.fromkeys(ids, ids[0])
    return found


def _is_cut(graph: PassGraph, node: Node, sources: set[int]) -> bool:
    """Whether this code's own result is cut, and not just something made from it."""
    known = (graph.trace.nodes.get(source) for source in sources)
    return any(each and (each.stack, each.name) == (node.stack, node.name) for each in known)


def _source_order(stack: Stack) -> list[tuple[int, int]]:
    return [(frame.end_line, frame.end_column) for frame in reversed(stack)]


def _sequences(graph: PassGraph, whole: Series) -> list[Series]:
    """Splits it where the state starts afresh."""
    found = [Series(whole.code, whole.nodes[:1], [], whole.outputs)]
    for earlier, later in itertools.pairwise(whole.nodes):
        link = graph.link(earlier, later)
        if link.is_joined and _width(earlier) == _width(later):
            found[-1].nodes.append(later)
            found[-1].links.append(link)
        else:
            found.append(Series(whole.code, [later], [], whole.outputs))
    return found


def _width(node: Node) -> list[tuple[int, ...]]:
    """The batch may shrink as its sequences end."""
    return [output.shape[1:] for output in node.outputs]


def _is_state(graph: PassGraph, series: Series) -> bool:
    nodes = series.nodes
    if len(nodes) < MIN_STEPS or not any(node.id in graph.needed for node in nodes):
        return False
    path = [node for link in series.links for node in link.path]
    if not path:
        in_this_iteration = sum(node.iteration == graph.backward.iteration for node in nodes)
        return in_this_iteration >= MIN_CUT_STEPS or is_torchs_cell(graph, nodes[0])
    if all(node.name.startswith(_GATHERING) for node in path):
        return is_torchs_cell(graph, nodes[0])
    if any(output.shape for output in nodes[0].outputs):
        return True
    # A running mean of the loss is a scalar that goes round too, but it meets no weight.
    known = graph.trace.nodes
    return any(known[parent].leaf is not None for node in path for parent in node.parents)


def is_torchs_cell(graph: PassGraph, node: Node) -> bool:
    module = graph.trace.module_of(node.call)
    return module is not None and not module.users and module.type.startswith(_CELLS)


def _without_branches(found: list[Series], iteration: int) -> list[Series]:
    lengths = {each: sum(node.iteration == iteration for node in each.nodes) for each in found}
    longest = sorted(found, key=lengths.__getitem__, reverse=True)[:8]

    def is_a_branch(series: Series) -> bool:
        longer = (other for other in longest if lengths[series] < MIN_SHARE * lengths[other])
        return any(other.code != series.code and series.overlaps(other) for other in longer)

    return [series for series in found if not is_a_branch(series)]

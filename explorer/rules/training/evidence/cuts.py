"""Which cuts reach a loss, and which of them do harm."""

from __future__ import annotations

import ast
import bisect
import re
from collections.abc import Iterable
from functools import cached_property

from explorer.rules.training.evidence.flow import Flows
from explorer.syntax.expressions import last_name
from explorer.trace import Trace
from explorer.trace.graph import Backward, Leaf, Node
from explorer.trace.sections.lineage import Cut, UnusedInputs

_COMPARISONS = re.compile(r"^_*(gt|ge|lt|le|eq|ne|is\w+|logical_\w+|nonzero|any|all)_*$")
_FLAT = ("Round", "Floor", "Ceil", "Trunc", "Sign", "Sgn", "DivBackward2", "DivBackward3")
_EXITS = {"item", "numpy", "tolist", "float", "array", "asarray"}
_ADDERS = ("sum", "add", "add_", "sub", "stack", "cat", "mean")
_SUMS = ("AddBackward", "SubBackward", "RsubBackward", "StackBackward", "CatBackward")
_LINEAR = ("Neg", "Sum", "Mean", "View", "Squeeze", "Unsqueeze", "Clone", "ToCopy", "CopySlices")


def choices_to_train(trace: Trace, leaves: list[Leaf]) -> list[int]:
    """If these are whole models, only their optimizers say that they should learn: their stacks."""
    owners = {leaf.name.removeprefix("self.").partition(".")[0] for leaf in leaves}
    learning = (leaf.name for leaf in trace.leaves.values() if leaf.arrivals)
    if owners & {name.removeprefix("self.").partition(".")[0] for name in learning}:
        return []
    numbers = {leaf.id for leaf in leaves}
    return [each.born for each in trace.training.optimizers if numbers & set(each.leaves)]


def without_gradients(trace: Trace) -> dict[int, Leaf]:
    """The parameters that an optimizer has stepped without ever having a gradient for them."""
    if trace.status == "raised" or not trace.passes:
        return {}
    stepping = [optimizer for optimizer in trace.training.optimizers if optimizer.steps]
    held = {leaf for optimizer in stepping for leaf in optimizer.leaves}
    leaves = (trace.leaves[number] for number in sorted(held) if number in trace.leaves)
    return {leaf.id: leaf for leaf in leaves if not (leaf.nonzero or leaf.frozen or leaf.changed)}


class Cuts:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._leaves: dict[int, set[int]] = {}
        # One pass for each place that calls backward, the latest.
        self.passes = list({b.stack: b for b in trace.passes if b.accumulates}.values())

    @cached_property
    def flows(self) -> Flows:
        return Flows(self._trace)

    @cached_property
    def learners(self) -> set[int]:
        leaves = self._trace.leaves.values()
        trained = {x.id for x in leaves if (x.held and not x.frozen) or x.stepped}
        return trained or {leaf.id for leaf in leaves if leaf.is_parameter}

    def leaves(self, cut: Cut) -> set[int]:
        """The leaves that the value depended on."""
        if cut.id not in self._leaves:
            self._leaves[cut.id] = cut.leaves | self._trace.leaves_behind(cut.sources)
        return self._leaves[cut.id]

    def reaching(
        self, roots: Iterable[int], stacks: Iterable[int], direct: Iterable[int] = ()
    ) -> list[Cut]:
        """The cuts whose values reach these roots or the calls at `stacks`, worst first."""
        trace = self._trace
        found = dict.fromkeys(self._resolved(direct))
        pending = [*roots, *(source for cut in found for source in trace.lineage.cuts[cut].sources)]
        seen, stacks = set[int](), set(stacks)
        while True:
            nodes = [trace.nodes[number] for number in sorted(trace.behind(pending) - seen)]
            seen.update(node.id for node in nodes)
            stacks |= {node.stack for node in nodes}
            sites = {self.flows.at(frame) for stack in stacks for frame in trace.stacks[stack]}
            new = self._resolved(cut for node in nodes for cut in node.constants)
            new += [cut.id for cut in self._rejoining_at(sites)]
            new = [cut for cut in new if cut not in found]
            if not new:
                return sorted((trace.lineage.cuts[cut] for cut in found), key=_suspicion)
            found |= dict.fromkeys(new)
            pending = [source for cut in new for source in trace.lineage.cuts[cut].sources]

    def forced_flags(self, cut: Cut) -> list[int]:
        """The stacks that set `requires_grad` on a value that came of the cut."""
        forced = (each for each in self._trace.lineage.cuts.values() if each.forced_at)
        own = (each for each in forced if cut.id in self._resolved([each.id]))
        return sorted({stack for each in own for stack in each.forced_at})

    def hiding_an_input(self, call: UnusedInputs) -> Cut | None:
        """The cut between the outputs of `autograd.grad` and an input that they do not reach."""
        trace = self._trace
        leaves = set(call.leaves) - trace.leaves_behind(call.roots)
        nodes = set(call.nodes) - trace.behind(call.roots)
        for cut in self.reaching(call.roots, [], call.cuts):
            if leaves & self.leaves(cut) or nodes & trace.behind(cut.sources):
                return cut
        return None

    def blocking_cuts(self) -> list[tuple[Cut | Node, list[Leaf]]]:
        """Each cut or flat operation, with the parameters that it keeps from learning."""
        trace, waiting = self._trace, without_gradients(self._trace)
        if not waiting:
            return []
        roots = [root for backward in self.passes for root in backward.roots]
        suspects: list[tuple[Cut | Node, set[int]]] = [
            (node, trace.leaves_behind([node.id])) for node in self._flat_nodes()
        ]
        cuts = self.reaching(roots, (backward.stack for backward in self.passes))
        unreached = {leaf.id for leaf in waiting.values() if not leaf.arrivals}
        suspects += [(cut, self.leaves(cut) & unreached) for cut in cuts]
        found = []
        while waiting and suspects:
            best, behind = max(suspects, key=lambda suspect: len(suspect[1] & waiting.keys()))
            if not behind & waiting.keys():
                break
            found.append((best, [waiting.pop(leaf) for leaf in sorted(behind & waiting.keys())]))
        return found

    def constant_terms(self, backward: Backward) -> list[tuple[Cut, Node]]:
        """Cut values that are added to the loss, and the node that adds each."""
        trace, terms = self._trace, self._loss_terms(backward)
        term_ops = {(node.stack, node.name) for node in terms}
        found = []
        for node in terms:
            shape = node.outputs[0].shape if node.outputs else ()
            if not node.name.startswith(_SUMS) or None not in node.inputs or len(shape) > 1:
                continue
            site = self.flows.at(trace.site(node.stack))
            if isinstance(site, ast.Call) and last_name(site) not in _ADDERS:
                continue  # a sum inside one of torch's own functions
            cuts = [trace.lineage.cuts[cut] for cut in self._resolved(node.constants)]
            cuts += self._rejoining_at({site})
            subtracts = node.name.startswith(("Sub", "Rsub"))
            for cut in sorted(cuts, key=_suspicion):
                sources = [trace.nodes[source] for source in cut.sources]
                near = [*sources, *(trace.nodes[p] for source in sources for p in source.parents)]
                # As in `hard + soft - soft.detach()`: the constant only corrects the value.
                cancels = cut.kind != "grad" and any((n.stack, n.name) in term_ops for n in near)
                # For each sample, a difference from a fixed target or baseline is the usual thing.
                baseline = shape not in ((), (1,)) and (cut.kind == "no-grad" or subtracts)
                # As in `m + (x - m).exp().sum().log()`: it was taken away further in.
                if cancels or (cut.kind == "detach" and self._is_subtracted_behind(cut, node)):
                    break
                if not baseline and cut.kind != "sample" and self.leaves(cut) & self.learners:
                    found.append((cut, node))
                    break
        return found

    def samples(self, backward: Backward) -> list[tuple[Cut, Node]]:
        """Samples that could have carried a gradient, and the first node that uses each."""
        trace, found = self._trace, []
        drawn = [cut for cut in trace.lineage.cuts.values() if cut.kind == "sample"]
        if not drawn:
            return []
        nodes = [trace.nodes[number] for number in sorted(trace.behind(backward.roots))]
        for cut in drawn:
            if cut.scored or not self.leaves(cut) & self.learners:
                continue
            users = [node for node in nodes if cut.id in node.constants]
            if not users or self._is_scored_by_hand(cut, users):
                continue
            if not self._trains_another_model(cut, nodes):
                found.append((cut, users[0]))
        return found

    def _is_scored_by_hand(self, sample: Cut, users: list[Node]) -> bool:
        """A log-probability written by hand subtracts the distribution's own mean."""
        nodes = self._trace.nodes
        own = {nodes[source].stack for source in sample.sources}
        own |= {nodes[p].stack for source in sample.sources for p in nodes[source].parents}
        differences = [node for node in users if node.name.startswith(("Sub", "Rsub", "MseLoss"))]
        subtracted = [nodes[parent] for node in differences for parent in node.parents]
        return any(node.stack in own or node.leaf in self.leaves(sample) for node in subtracted)

    def _trains_another_model(self, sample: Cut, graph: list[Node]) -> bool:
        """A loss for another optimizer's model, such as a discriminator, takes it as data."""
        reached = {node.leaf for node in graph}
        groups = [set(optimizer.leaves) for optimizer in self._trace.training.optimizers]
        trained = [group for group in groups if group & reached]
        return bool(trained) and not any(group & self.leaves(sample) for group in trained)

    def _rejoining_at(self, sites: set[ast.AST | None]) -> list[Cut]:
        """The cuts whose value leaves torch, and comes back into a graph at one of these sites."""
        return [cut for cut in self._leaving_torch if sites & set(self.flows.of(cut.stack).into)]

    def _is_subtracted_behind(self, cut: Cut, node: Node) -> bool:
        """Tries the nearest subtraction first, so that a loop's steps do not each search it all."""
        candidates = self._subtractions.get(cut.id, [])
        older = bisect.bisect_left(candidates, node.id)
        if not older:
            return False
        if self._trace.reaches(node.id, candidates[older - 1]):
            return True
        return not self._trace.behind(node.parents).isdisjoint(candidates)

    @cached_property
    def _subtractions(self) -> dict[int, list[int]]:
        """For each cut, the nodes that subtract with its value, in order."""
        found: dict[int, list[int]] = {}
        for node in self._trace.nodes.values():
            if node.name.startswith("Sub"):
                for cut in node.constants:
                    found.setdefault(cut, []).append(node.id)
        return {cut: sorted(nodes) for cut, nodes in found.items()}

    def _resolved(self, cuts: Iterable[int]) -> list[int]:
        """Replace each entry into torch by the cuts whose values the source leads there."""
        found = []
        for cut in map(self._trace.lineage.cuts.__getitem__, dict.fromkeys(cuts)):
            if cut.kind != "entry":
                found.append(cut.id)
            elif site := self.flows.at(self._trace.site(cut.stack)):
                for earlier in self._leaving_torch:
                    if site in self.flows.of(earlier.stack).through:
                        found.append(earlier.id)
        return found

    @cached_property
    def _leaving_torch(self) -> list[Cut]:
        """The cuts whose value leaves torch, so that only the source shows where it goes."""
        return [cut for cut in self._trace.lineage.cuts.values() if self.leaves_torch(cut)]

    def leaves_torch(self, cut: Cut) -> bool:
        if cut.kind == "detach":
            return any(last_name(each) in _EXITS for each in self.flows.of(cut.stack).through)
        return cut.kind == "number"

    def _flat_nodes(self) -> list[Node]:
        """For each call site, an operation without slope that got a gradient and sent zeros."""
        found = {}
        for run in (run for backward in self.passes for run in backward.node_runs):
            node = self._trace.nodes.get(run.node)
            sent_zeros = any(run.received) and run.sent and not any(run.sent)
            if sent_zeros and node and node.name.startswith(_FLAT):
                found[node.stack] = node
        return list(found.values())

    def _loss_terms(self, backward: Backward) -> list[Node]:
        """The nodes that only add up and scale the terms of a loss, and those terms."""
        terms: dict[int, Node] = {}
        pending = list(backward.roots)
        while pending:
            node = self._trace.nodes[pending.pop()]
            if node.id in terms:
                continue
            terms[node.id] = node
            divides = node.name.startswith("DivBackward") and node.inputs[0] is not None
            by_constant = len(node.parents) == 1 and not node.constants
            scales = by_constant and (divides or node.name.startswith("MulBackward"))
            if scales or node.name.startswith(_SUMS + _LINEAR):
                pending += node.parents
        return list(terms.values())


def _suspicion(cut: Cut) -> int:
    """Indices, masks, targets and baselines are cut on purpose far more often than the rest."""
    if cut.kind == "discrete":
        if not cut.as_value:
            return 5
        return 4 if _COMPARISONS.match(cut.op) else 1
    return {"number": 0, "copy": 0, "grad": 1, "sample": 1, "detach": 2, "no-grad": 3}[cut.kind]

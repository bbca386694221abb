"""Which results of a run with stand-ins are about the user's code, and not about our guesses."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

from explorer.driver import blame, misspelling
from explorer.driver.outside import effects, unread
from explorer.intake import Script, unreadable
from explorer.intake.places import Places
from explorer.intake.script import STAND_INS
from explorer.intake.stand_ins import in_use, users_part
from explorer.report import NO_STAND_INS, Edit, Finding, node_number
from explorer.rules import diagnose, rule_named
from explorer.rules.base import Diagnosis, Remedy
from explorer.summary.text import source_line
from explorer.syntax.source import source_of, walk
from explorer.trace import Trace
from explorer.trace.endings import Error

_ELISION = re.compile(r"(?m)^[ \t]+(#\s*)?(\.{3,}|…)\s*$")
_MAY_BE_FIXED = re.compile(
    r"(?i)target|teacher|\bema|vgg|percep|feature|extract|pretr|froz|load|loss"
)
_MAKES_NUMBERS = {"torch", "nn", "np", "F"}
_DEFINITIONS = ast.FunctionDef | ast.ClassDef


@dataclass
class Trust:
    script: Script
    trace: Trace
    # The run with a second, different set of stand-ins. It is made only if something needs it.
    second_run: Callable[[], tuple[Script, Trace]] | None = None
    question: str | None = None  # the search's, if it thinks that its guess caused the error
    clash: bool = False  # but the error lies between layers whose sizes are all the user's
    is_all_varied: bool = False  # the second set guesses everything anew

    @cached_property
    def has_guessed(self) -> bool:
        """Whether we made up any size, dtype or value. A no-op for a plot has none."""
        if self.second_run is not None:
            return True
        return any(_makes_numbers(node) for each in in_use(self.script) for node in each.nodes)

    def shown(self, found: list[Diagnosis]) -> list[Diagnosis]:
        """Those that any ordinary stand-in would show, with the edits of the user's lines."""
        return [
            replace(each, remedies=partial(self._confined_remedies, each))
            for each in found
            if not self.is_in_stand_ins(each.finding) and self._holds(each)
        ]

    def is_in_stand_ins(self, finding: Finding) -> bool:
        return self._place(self.script, finding)[0] == STAND_INS

    def may_be_ours(self, finding: Finding) -> bool:
        """For a finding of a fix's rerun, which no second set confirms."""
        return self.is_in_stand_ins(finding) or (self.has_guessed and _depends_on_data(finding))

    def owns_error(self, found: list[Diagnosis]) -> bool:
        """Whether the script would raise the same error whatever we supplied."""
        error = self.trace.error
        if error is None or error.file is None or error.line is None:
            return not self.has_guessed
        if misspelling.meant(self.script, error):
            return True
        shown = [each.finding for each in self.shown(found)]
        explaining = [each.finding for each in found if each.finding.severity == "error"]
        fatal = [each.finding for each in found if each.failure and each.failure.fatal]
        if explaining:
            return any(each in shown for each in fatal or explaining)
        if Places(self.script).of(error.file, error.line)[0] == STAND_INS:
            return False
        if error.type == "NameError":  # we supply every name that is no misspelling
            return self.question is None and not effects.may_have_caused(self.script, self.trace)
        if not self.has_guessed:
            return not effects.may_have_caused(self.script, self.trace)
        return self.question is None and blame.fails_in_backward(self.trace)

    def qualify(self, shown: Trace, found: list[Diagnosis], is_driven: bool) -> None:
        """Make a report's trace say what was not checked, and not blame the script for a guess."""
        if any(each.why for each in self.script.left_out):
            shown.gaps = shown.gaps | {"code-not-reached"}
        if is_driven:  # `blame` judges a driver's run
            return
        error = self.trace.error
        if self.trace.status == "raised" and error is not None and not self.owns_error(found):
            shown.status = "stopped" if shown.passes else "refused"
            ending = Error(NO_STAND_INS, self._ending(error), error.file, error.line)
            shown.error = effects.naming_package(self.script, ending)
            shown.gaps = shown.gaps | {"code-not-reached"}
            return
        held_back = [
            each.finding
            for each in found
            if each.finding.severity != "note"
            if self.is_in_stand_ins(each.finding) or not self._holds(each)
        ]
        if held_back:
            shown.gaps = shown.gaps | {"not-judged"}
            line = next(filter(None, map(self._users_line, held_back)), None)
            shown.remarks.append(
                f"{f'What line {line} does' if line else 'Part of this run'} depends on what we"
                " supplied or left out, so it was not judged. To check it, add the real thing to"
                " the code."
            )

    def _users_line(self, finding: Finding) -> int | None:
        """Its line, or the user's line that called the stand-in where it lies."""
        node = self.trace.nodes.get(node_number(finding.node)) if finding.node else None
        frames = self.trace.stacks[node.stack] if node else ()
        lines = [(finding.file, finding.line), *((each.file, each.line) for each in frames)]
        places = Places(self.script)
        return next((line for file, line in lines if places.of(file, line)[0] != STAND_INS), None)

    def _ending(self, error: Error) -> str:
        if self.question is not None:
            return self.question
        why = error.message.partition("\n")[0].rstrip(".")
        if unreadable.omissions(self.script):
            return (
                f"The run ended in {error.type}: {why}. The lines that Python cannot read may be"
                " the cause. Correct them, or copy the rest of the code."
            )
        cause = "What we supplied" if self.script.inserted else "What we left out"
        return (
            f"With stand-ins, the run ended in {error.type}: {why}. {cause} may be the cause,"
            " rather than your code. Define the missing names as your program has them, with"
            " random tensors of the real shapes for data."
        )

    def _holds(self, diagnosis: Diagnosis) -> bool:
        finding = diagnosis.finding
        if effects.took_training_apart(self.script) or unread.may_explain(self.script, finding):
            return False
        if any(map(self._is_our_choice, diagnosis.rests_on)):
            return False
        if blame.fixes_only_our_weights(self.trace, diagnosis, self.script):
            return False
        if not self.has_guessed:
            return True
        if self._may_be_elided(finding):
            return False
        if _depends_on_data(finding) and not diagnosis.holds_for_any_input:
            return self._holds_for_any_data(diagnosis)
        return self.second_run is None or bool(self._in_second_run(finding))

    def _is_our_choice(self, stack: int | None) -> bool:
        """Whether a stand-in made this call. One of ours that the user's line calls acts for them.

        But the real one of a name such as `Teacher` may well freeze what it builds.
        """
        defining = (x for x in in_use(self.script) if isinstance(x.nodes[0], _DEFINITIONS))
        inside = {index + 1 for each in defining for index in each.lines}
        places, is_through_ours = Places(self.script), False
        for frame in () if stack is None else self.trace.stacks[stack]:
            file, line = places.of(frame.file, frame.line)
            if file != STAND_INS:
                code = source_line(self.trace, frame.file, frame.line)
                is_built = ".backward(" not in code and not re.match(r"\w*loss\w* =", code)
                return is_through_ours and is_built and bool(_MAY_BE_FIXED.search(code))
            if line not in inside:
                return True
            is_through_ours = True
        return is_through_ours

    def _may_be_elided(self, finding: Finding) -> bool:
        """Whether a call that a loop lacks may be what its author wrote `...` for."""
        source = source_of(self.trace, finding.file)
        if source is None or not rule_named(finding.rule).reports_missing_lines:
            return False
        loops = (*walk(source.tree, ast.For), *walk(source.tree, ast.While))
        around = [each for each in loops if each.lineno <= finding.line <= (each.end_lineno or 0)]
        loop = max(around, key=lambda each: each.lineno, default=None)
        code = source.code(loop) if loop else source.text
        if loop:  # a comment that closes it is not part of its syntax
            code += "\n" + "".join(source.text.split("\n")[loop.end_lineno :][:1])
        has_every_call = all(call in code for call in ("zero_grad(", "backward(", "step("))
        return not has_every_call and bool(_ELISION.search(code))

    def _holds_for_any_data(self, diagnosis: Diagnosis) -> bool:
        """It must read the same, to the last number, although our sizes and values differ."""
        if not self.is_all_varied or (self.question is not None and not self.clash):
            return False
        if self._involves_our_tensors(diagnosis):
            return False
        finding = diagnosis.finding
        ours = _words(self.script, finding)
        return any(_words(self._second[0], each) == ours for each in self._in_second_run(finding))

    def _involves_our_tensors(self, diagnosis: Diagnosis) -> bool:
        finding, error = diagnosis.finding, self.trace.error
        surfaced = (error.file, error.line) if error else None
        lines = {(each.file, each.line) for each in finding.related} - {surfaced}
        sites = map(self.trace.site, _makers(self.trace, diagnosis))
        lines |= {(site.file, site.line) for site in sites if site}
        lines |= {(path[0].file, path[0].line) for path in diagnosis.paths.values() if path}
        places = Places(self.script)
        return any(places.of(*each)[0] == STAND_INS for each in lines)

    def _in_second_run(self, finding: Finding) -> list[Finding]:
        script, findings = self._second
        wanted = finding.rule, finding.severity, self._place(self.script, finding)
        return [x for x in findings if (x.rule, x.severity, self._place(script, x)) == wanted]

    @cached_property
    def _second(self) -> tuple[Script, list[Finding]]:
        assert self.second_run is not None
        script, trace = self.second_run()
        return script, [each.finding for each in diagnose(trace)]

    def _confined_remedies(self, diagnosis: Diagnosis) -> Iterator[Remedy]:
        for remedy in diagnosis.remedies():
            yield replace(remedy, edits=list(filter(self._is_users, remedy.edits)))

    def _is_users(self, edit: Edit) -> bool:
        if edit.file != self.script.name:
            return True
        return users_part(self.script, blame.without_driver(edit).source) is not None

    @staticmethod
    def _place(script: Script, finding: Finding) -> tuple[str, int]:
        return Places(script).of(finding.file, finding.line)


def discount_missing_attribute(
    script: Script, trace: Trace, is_fragment: Callable[[Script, Trace], bool] = lambda *_: False
) -> None:
    """Keep the rules from blaming an object that is ours, or only holds the place of a real one."""
    if trace.missing_attribute is None:
        return
    if script.driver or script.is_completed or is_fragment(script, trace):
        trace.missing_attribute = None


def _makes_numbers(statement: ast.stmt) -> bool:
    if _MAKES_NUMBERS & {name.id for name in walk(statement, ast.Name)}:
        return True
    has_number = any(type(each.value) in (int, float) for each in walk(statement, ast.Constant))
    return has_number and isinstance(statement, ast.Assign)


def _makers(trace: Trace, diagnosis: Diagnosis) -> Iterator[int | None]:
    """The stacks that made a failed call's layer and operands, or the weights behind a NaN."""
    failure, name = diagnosis.failure, diagnosis.finding.node
    if failure is not None:
        yield failure.module.born if failure.module else None
        for operand in failure.operands:
            yield operand.born.stack if operand.born else None
            if node := trace.nodes.get(-1 if operand.node is None else operand.node):
                module = trace.module_of(node.call)
                yield module.born if module and not module.users else node.stack
    elif name and (node := trace.nodes.get(node_number(name))) and node.non_finite:
        yield from (trace.leaves[leaf].born for leaf in trace.leaves_behind([node.id]))


def _depends_on_data(finding: Finding) -> bool:
    rule = rule_named(finding.rule)
    return rule.depends_on_input_sizes or rule.depends_on_input_values


def _words(script: Script, finding: Finding) -> list[str]:
    """An error's evidence quotes whole shapes, so it may differ. A warning's holds its measure."""
    evidence = [] if finding.severity == "error" else finding.evidence
    return [Places(script).in_words(each) for each in (finding.message, *evidence)]

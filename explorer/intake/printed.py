"""Recognises what a program printed, where it was pasted among the code."""

from __future__ import annotations

import ast
import keyword
import re

from explorer.intake.scanner import margin, parse_line

_TRACEBACK = re.compile(
    r"\s*(\w*\s*Traceback \(most recent call last\)|-{20,}\s*$|File [\"“].*[\"”], line \d+"
    r"|\S+\.py:\d+: \w*Warning: |<ipython-input-\S+> in |Cell In\s?\[\d+\], line )"
)
_EXCEPTION = re.compile(r"\s*[\w.]*(Error|Exception|Warning|Interrupt)(:\s|:?$)")
_FRAME = re.compile(r"\s*(File |(-*> *)?\d+( |$)|[\^~]+\s*$|\S+ in \S+|\.\.\.|\[Previous line)")
_NUMBER = r"(?<![\w.])(?:\d+\.?\d*(?:e[-+]?\d+)?|nan|inf)"
_VALUE = re.compile(  # after a label or a count, perhaps
    r"\s*(?!print)(?:[\w .,:-]*[ :])?[(\[]*(tensor|array|torch\.Size)\(\s*[-\[\d.ni]"
    r"|\s*(Variable|Parameter) containing:"
)
_LAYER = re.compile(r"\s*\([\w-]+\): \w")
_OTHER = re.compile(r"\s*(\[torch\.[\w.]+ of size|<[\w.]+ (object )?at 0x|<class '|\d+%\|)")


def traceback_end(lines: list[str], start: int) -> int | None:
    """The index after the traceback or the error message that begins at `start`, if one does."""
    first = lines[start]
    if re.match(r"\w+(Error|Exception): \S", first):
        return _message_end(lines, start)
    if not _TRACEBACK.match(first):
        return None
    if first.strip().startswith("-") and "Traceback" not in "".join(lines[start : start + 3]):
        return None  # a row of dashes may as well be a rule above more code
    end, strange = start + 1, 0
    for index in range(start, len(lines)):
        line = lines[index]
        if _EXCEPTION.match(line) or "Warning: " in line:
            return _message_end(lines, index)
        is_source = index > start and lines[index - 1].lstrip().startswith("File ")
        if is_source or _TRACEBACK.match(line) or _FRAME.match(line):
            end, strange = index + 1, 0
        elif line.strip():
            strange += 1
            if strange > 3 or re.match(r"\s*(class|def|import) \w", line):
                break
    return end  # its last line was not copied


def _message_end(lines: list[str], start: int) -> int:
    end = start + 1
    if "Warning: " in lines[start] and margin("".join(lines[end : end + 1])):
        end += 1  # the line that caused it
    while end < len(lines) and lines[end].strip() and not _is_statement(lines[end]):
        end += 1
    return end


def _is_statement(line: str) -> bool:
    begins = re.match(r"\s*((import|def|class)\s\w|from [\w.]+ import|[\w.]+\s*=\s*[\w.]+\()", line)
    return bool(begins or (re.search(r"[=(]|:$", line) and parse_line(line.strip())))


def output_end(lines: list[str], start: int, known: set[str]) -> int | None:
    """The index after the printed value or log line that begins at `start`, if one does."""
    line, following = lines[start], "".join(lines[start + 1 : start + 2])
    value = _VALUE.match(line)
    is_model = re.fullmatch(r"\s*\w+ ?\(\s*", line) and _LAYER.match(following)
    if is_model or (value and value[1] not in known and not _begins_with_a_keyword(line)):
        end, depth = start + 1, line.count("(") - line.count(")")
        while depth > 0 and end < len(lines) and re.match(r"\s|$|[-\[\]()\d.]|grad_fn", lines[end]):
            depth += lines[end].count("(") - lines[end].count(")")
            end += 1
        return end
    return start + 1 if _is_row(line) or _OTHER.match(line) or _is_log_line(line.strip()) else None


def labels(lines: list[str]) -> set[str]:
    """The words with which the code's own calls of `print` begin."""
    found = re.findall(r"""\bprint\(f?["']([^"'{%\\\n]+)""", "\n".join(lines))
    return {each.strip() for each in found if len(each.strip()) > 1}


def is_labelled(line: str, known: set[str]) -> bool:
    """Whether it begins with one of those `labels`, and does not go on as code."""
    goes_on = [(each, line.removeprefix(each)) for each in known if line.startswith(each)]
    if not any(not rest[:1].strip() or not each[-1].isalnum() for each, rest in goes_on):
        return False
    statements = parse_line(line)
    if statements is None:
        return not re.match(r"[\w, ]+[-+*/]?=|.*[:(\[,]\s*$", line)
    return all(isinstance(each, ast.Expr) for each in statements) and not re.match(
        r"[\w.]+\(", line
    )


def _begins_with_a_keyword(line: str) -> bool:
    return keyword.iskeyword(re.split(r"\W", line.strip())[0])


def _is_row(line: str) -> bool:
    rest, numbers = re.subn(_NUMBER, "", line)
    return numbers > 0 and not re.search(r"[^-+\s\[\](),.*]", rest)


def _is_log_line(text: str) -> bool:
    """Such as `Epoch [1/5], loss: 0.69`."""
    has_syntax = re.search(r"[#\"']|\w\(|(?<!poch)(?<!tep)(?<=\w)\[|==|= \[|self\.|:$|^,", text)
    is_assignment = re.match(r"[\w.]+(, *[\w.]+)* *[-+*/]?=", text)
    if has_syntax or is_assignment:
        return False
    if _begins_with_a_keyword(text) or text.startswith("print"):
        return False
    numbers = len(re.findall(_NUMBER, text))
    is_labelled = re.search(rf"[^\W\d]: *-?{_NUMBER}", text)
    return (numbers > 1 or bool(is_labelled)) and parse_line(text) is None

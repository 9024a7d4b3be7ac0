"""Which lines of a chat model's answer hold its translation."""

import re

from gguf_bleu.prompts import wrapping
from gguf_bleu.prompts.cues import ASSENT, COLON, DECORATION, QUOTE_MARKS, REMARK, TRANSLATION, Task

_TAG = re.compile(
    r"</?(translation|answer|response|output|result)>|\[END FINAL RESPONSE\]"
    r"|<\|\w+\|>|<end_of_turn>"
)
_RULE = re.compile(r"```\w*|[-*_=]{3,}|[{}]")
_REMARK_LINE = re.compile(rf"[(（]|[\[*_ ]*{REMARK}", re.I)
_SENTENCE_END = re.compile(r"[.!?]+[\"'»«“”’)]*(?:\s|\Z)|[。！？।؟]+")
_SHORT = 0.7  # of the source's length


def content(task: Task, line: str) -> str:
    """A line less tags and rules, which may leave nothing."""
    line = _TAG.sub(lambda tag: tag[0] if tag[0] in task.source else "", line).strip()
    return "" if _RULE.fullmatch(line) and line not in task.source else line


def _ends_in_colon(text: str) -> bool:
    return text.rstrip(DECORATION + QUOTE_MARKS).endswith((":", "："))


def _is_echo(task: Task, line: str) -> bool:
    """A name or a number is its own translation, so it takes a label or some plain words."""
    before, found, after = line.partition(task.source)
    if not found or after.strip(QUOTE_MARKS + DECORATION + ","):
        return False
    label = before.strip(QUOTE_MARKS + DECORATION)
    return _ends_in_colon(label) if label else sum(map(str.islower, task.source.split())) > 1


def _is_chatty(task: Task, text: str) -> bool:
    return task.is_mentioned(text) or bool(ASSENT.match(text))


def may_be_lead_in(task: Task, line: str) -> bool:
    """If not, what follows the line need not be waited for."""
    bare = line.strip(DECORATION)
    return _is_chatty(task, bare) or _ends_in_colon(bare) or _is_echo(task, line)


def _colon_leads_in(task: Task, text: str, following: str) -> bool:
    if _ends_in_colon(task.source):
        is_about_task = _is_chatty(task, text) or bool(TRANSLATION.search(text))
        return is_about_task and _ends_in_colon(following)
    if _is_chatty(task, text):
        return True
    head, *tails = COLON.split(task.source)
    if not tails:
        return task.relative_length(text) < _SHORT or task.is_nearer(following, text)
    # The model may have broken its translation at the source's own colon.
    is_like_head = 1 / 2 <= len(text.encode()) / (len(head.encode()) + 1) <= 2
    return len(COLON.findall(following)) >= len(tails) or not is_like_head


def is_lead_in(task: Task, line: str, following: str) -> bool:
    if is_remark(task, following):
        return False
    if _is_echo(task, line):
        return True
    if _ends_in_colon(bare := line.strip(DECORATION)):
        return _colon_leads_in(task, bare, following)
    if wrapping.without_label(task, line) != line:  # the translation is on this line
        return False
    if ASSENT.match(bare) and (task.is_mentioned(bare) or task.is_english_chatter(bare)):
        return True
    return _is_chatty(task, bare) and (task.is_nearer(following, bare) or _ends_in_colon(following))


def first_item(task: Task, line: str) -> str:
    """What follows a lead-in may be a numbered list. Elsewhere `1.` is an ordinal."""
    return line if re.search(r"(?i)1|first", task.source) else line.removeprefix("1. ")


def is_remark(task: Task, line: str) -> bool:
    """A translation can look like one too, where its source does."""
    return bool(_REMARK_LINE.match(line)) and not _REMARK_LINE.match(task.source)


def is_incomplete(task: Task, text: str) -> bool:
    """The model has broken a source of several sentences into lines."""
    if _ends_in_colon(text):
        return bool(COLON.search(task.source)) and not _ends_in_colon(task.source)
    has_fewer = len(_SENTENCE_END.findall(text)) < len(_SENTENCE_END.findall(task.source))
    is_sentence = bool(_SENTENCE_END.search(text[-3:]))
    return has_fewer and is_sentence and task.relative_length(text) < _SHORT

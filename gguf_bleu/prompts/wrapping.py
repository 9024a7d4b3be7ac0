"""What a chat model puts around a translation. Nothing is removed that the source accounts for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

_TRANSLATION = re.compile(
    "translat|übersetz|tradu[cçiz]|vertal|översätt|overs[æe]t|tłumacz|p[řr]eklad|pr(ij)?evod"
    "|перево[дж]|переклад|превод|fordítás|käännö|çeviri|terjemah|bản dịch|μετάφρασ"
    "|翻[译譯訳]|[译譯訳]文|번역|ترجم|תרגום|अनुवाद|แปล",
    re.I,
)
_ASSENT = re.compile(
    r"(sure|certainly|of course|ok(ay)?|absolutely|alright|here(['’]s| is| you)"
    r"|natürlich|gerne?|klar|hier ist|claro|bien sûr|voici)\b|好的|当然",
    re.I,
)
_REMARK = r"(note|n\.b|explanation|literally|alternative|let me know|i hope|anmerkung|hinweis|注)"
_REMARK_LINE = re.compile(rf"[(（]|[\[*_ ]*{_REMARK}", re.I)
_TRAILING_REMARK = re.compile(rf" *[(（]({_REMARK}|translat)[^():：]*[:：][^()]*[)）]\Z", re.I)
_ANSWER_TAG = re.compile(
    r"</?(translation|answer|response|output|result)>|\[END FINAL RESPONSE\]"
    r"|<\|(start|message|channel|end|(START|END)_(RESPONSE|TEXT)|(begin|end)_of_solution)\|>"
)
_RULE = re.compile(r"```\w*|[-*_=]{3,}")
_COLON = re.compile(r"：|:(?![\w/])")
_SENTENCE_END = re.compile(r"[.!?]+[\"'»«“”’)]*(?:\s|\Z)|[。！？।؟]+")
_QUOTES = ('""', "''", "“”", "„“", "„”", '„"', "«»", "»«", "‘’", "‚‘", "「」", "『』", "””")
_QUOTE_MARKS = "".join(_QUOTES)
_EMPHASES = ("```", "**", "__", "*", "`")
_DECORATION = "*_#> "
_LONGEST_LABEL = 120  # characters
_LONGEST_PLAIN_LABEL = 4  # words
_SHORTEST_REST = 0.5  # of the source's bytes
_INCOMPLETE = 0.7  # of the source's bytes


@dataclass(frozen=True)
class Unwrapper:
    source: str
    language_names: Sequence[str]
    """Those of the target, in English and in itself."""

    def content(self, line: str) -> str:
        """A line less tags and rules, which may leave nothing."""
        line = _ANSWER_TAG.sub(lambda tag: tag[0] if tag[0] in self.source else "", line).strip()
        return "" if _RULE.fullmatch(line) and line not in self.source else line

    def _names_language(self, text: str) -> bool:
        return any(name.casefold() in text.casefold() for name in self.language_names)

    def _speaks_of_task(self, text: str) -> bool:
        """It mentions translating or the target language, and the source does not."""
        if _TRANSLATION.search(text) and not _TRANSLATION.search(self.source):
            return True
        return self._names_language(text) and not self._names_language(self.source)

    def _is_nearer(self, text: str, other: str) -> bool:
        """Its length is more like the source's."""
        length = len(self.source.encode())
        return abs(len(text.encode()) - length) < abs(len(other.encode()) - length)

    def _is_echo(self, line: str) -> bool:
        before, found, after = line.partition(self.source)
        label = before.strip(_QUOTE_MARKS + _DECORATION)
        is_labelled = not label or _ends_in_colon(label)
        return bool(found) and is_labelled and not after.strip(_QUOTE_MARKS + _DECORATION)

    def may_be_lead_in(self, line: str) -> bool:
        """If not, what follows the line need not be waited for."""
        bare = line.strip(_DECORATION)
        is_chatty = self._speaks_of_task(bare) or _ASSENT.match(bare)
        return bool(is_chatty) or _ends_in_colon(bare) or self._is_echo(line)

    def is_lead_in(self, line: str, following: str) -> bool:
        if self.is_remark(following):
            return False
        if self._is_echo(line):
            return True
        bare = line.strip(_DECORATION)
        is_chatty = self._speaks_of_task(bare) or bool(_ASSENT.match(bare))
        if _ends_in_colon(bare):
            if _ends_in_colon(self.source):
                is_chatty = is_chatty or bool(_TRANSLATION.search(bare))
                return is_chatty and _ends_in_colon(following)
            return is_chatty or not _COLON.search(self.source)
        if self._without_label(line) != line:  # the translation is on this line
            return False
        return is_chatty and (self._is_nearer(following, bare) or _ends_in_colon(following))

    def is_remark(self, line: str) -> bool:
        """A translation can look like one too, where its source does."""
        return bool(_REMARK_LINE.match(line)) and not _REMARK_LINE.match(self.source)

    def is_incomplete(self, text: str) -> bool:
        """The model has broken a source of several sentences into lines."""
        if _ends_in_colon(text):
            return bool(_COLON.search(self.source)) and not _ends_in_colon(self.source)
        has_fewer = len(_SENTENCE_END.findall(text)) < len(_SENTENCE_END.findall(self.source))
        is_sentence = bool(_SENTENCE_END.search(text[-3:]))
        is_short = len(text.encode()) < _INCOMPLETE * len(self.source.encode())
        return has_fewer and is_sentence and is_short

    def _is_label(self, label: str, rest: str) -> bool:
        words = re.findall(r"\w+", label)
        if not self._speaks_of_task(label) or len(label) > _LONGEST_LABEL:
            return False
        if len(words) <= 2:
            return True
        # A longer one may be a translation's own clause, as in `He said in German: ...`.
        if _ASSENT.match(label) or (_TRANSLATION.search(label) and self._names_language(label)):
            return True
        is_whole = len(rest.encode()) > _SHORTEST_REST * len(self.source.encode())
        is_short = len(words) <= _LONGEST_PLAIN_LABEL and self._is_nearer(rest, f"{label} {rest}")
        return bool(_TRANSLATION.search(label)) and is_short and is_whole

    def _without_label(self, text: str) -> str:
        """As in `German: ...`, `**Translation:** ...` and `"Hello" translates to "Hallo".`"""
        before, found, after = text.partition(self.source)
        if found and self._speaks_of_task(before + after):
            text_after = after.lstrip(_QUOTE_MARKS)
            quoted = re.search(f"[:：] *(.+)|([{_QUOTE_MARKS}].+[{_QUOTE_MARKS}])", text_after)
            if quoted:
                return quoted[1] or quoted[2]
        if len(_COLON.findall(text)) > len(_COLON.findall(self.source)):
            label, rest = _COLON.split(text, maxsplit=1)
            if label.count("**") % 2:
                rest = rest.removeprefix("**")
            if rest.strip() and self._is_label(label.strip(_DECORATION), rest.strip()):
                return rest.strip()
        quoted = re.fullmatch(f'([^"“„«]+) (["“„«].+[{_QUOTE_MARKS}])\\.?', text)
        has_quotes = re.search('["“”„«»「]', self.source)
        is_task = quoted and _TRANSLATION.search(quoted[1]) and not _TRANSLATION.search(self.source)
        if quoted and is_task and not has_quotes:
            return quoted[2] if self._is_label(quoted[1], quoted[2]) else text
        return text

    def _without_marks(self, text: str) -> str:
        """Less emphasis or quotes around the whole."""
        for mark in _EMPHASES:
            inner = text[len(mark) : -len(mark)]
            is_around = text.startswith(mark) and text.endswith(mark) and mark not in inner
            if inner and is_around and mark not in self.source:
                return self._without_marks(inner.strip())
        if not _is_quoted(text):
            return text
        inner, ends = text[1:-1].strip(), self.source[:1] + self.source.rstrip(".,!?。")[-1:]
        if any(end in _QUOTE_MARKS for end in ends):
            return inner if _is_quoted(inner) and not _is_quoted(self.source[1:-1]) else text
        return self._without_marks(inner) if _is_one_quotation(text) else text

    def bare(self, text: str) -> str:
        if not re.search("[(（]", self.source):
            text = _TRAILING_REMARK.sub("", text) or text
        return self._without_marks(self._without_label(text))


def _ends_in_colon(text: str) -> bool:
    return text.rstrip(_DECORATION + _QUOTE_MARKS).endswith((":", "："))


def _is_one_quotation(text: str) -> bool:
    """Unlike `"A" and "B"`, whose first mark is closed long before its end."""
    opening, closing = text[0], text[-1]
    inner = re.sub(r"(?<=\w)['’](?=\w)", "", text[1:-1])
    if opening == closing:
        return not re.match(rf"[^{closing}]*[^\s({closing}]{closing}", inner)
    marks = [mark for mark in inner if mark in (opening, closing)]
    return marks == [opening, closing] * (len(marks) // 2)


def _is_quoted(text: str) -> bool:
    return len(text) > 2 and text[0] + text[-1] in _QUOTES

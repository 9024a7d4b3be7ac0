"""Signs that a chat model is talking about its task. What the source accounts for is no sign."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

TRANSLATION = re.compile(
    "translat|übersetz|tradu[cçiz]|vertal|översätt|overs[æe]t|tłumacz|p[řr]eklad|pr(ij)?evod"
    "|перево[дж]|переклад|превод|fordítás|käännö|çeviri|terjemah|bản dịch|μετάφρασ"
    "|翻[译譯訳]|[译譯訳]文|번역|ترجم|תרגום|अनुवाद|แปล",
    re.I,
)
ENGLISH_ASSENT = r"(sure|certainly|of course|absolutely|alright|here(['’]s| is| are| it is| you))\b"
ASSENT = re.compile(
    rf"{ENGLISH_ASSENT}|(ok(ay)?|natürlich|gerne?|klar|hier ist|claro|bien sûr|voici)\b|好的|当然",
    re.I,
)
REMARK = r"(note|n\.b|explanation|literally|alternative|let me know|i hope|anmerkung|hinweis|注)"
COLON = re.compile(r"：|:(?![\w/])")
QUOTES = ('""', "''", "“”", "„“", "„”", '„"', "«»", "»«", "‘’", "‚‘", "「」", "『』", "””")
QUOTE_MARKS = "".join(QUOTES)
DECORATION = "*_#> "


@dataclass(frozen=True)
class Task:
    source: str
    language_names: Sequence[str]
    """Those of the target, in English and in itself."""

    @property
    def is_into_english(self) -> bool:
        return self.language_names[0] == "English"

    def names_language(self, text: str) -> bool:
        names = "|".join(map(re.escape, self.language_names))
        return bool(re.search(rf"(?i)(?<![a-z])({names})(e[nmrs]?)?(?![a-z])", text))

    def is_mentioned(self, text: str) -> bool:
        """The text speaks of translating or of the target language, and the source does not."""
        if TRANSLATION.search(text) and not TRANSLATION.search(self.source):
            return True
        return self.names_language(text) and not self.names_language(self.source)

    def is_english_chatter(self, text: str) -> bool:
        """No translation into another language has these words, unless it copies them."""
        english_name, *own_names = self.language_names
        pattern = rf"\A(?i:{ENGLISH_ASSENT})|\b{re.escape(english_name)}\b|(?i:\btranslat)"
        if self.is_into_english or not (word := re.search(pattern, text)):
            return False
        is_own_word = word[0].casefold() in map(str.casefold, own_names)
        is_copy = " " in text and text.strip(".:!? ").casefold() in self.source.casefold()
        return not is_own_word and not is_copy

    def relative_length(self, text: str) -> float:
        """Against the source, in bytes, which differ less between scripts than characters do."""
        return len(text.encode()) / max(1, len(self.source.encode()))

    def is_nearer(self, text: str, other: str) -> bool:
        """Its length is more like the source's."""
        return abs(self.relative_length(text) - 1) < abs(self.relative_length(other) - 1)

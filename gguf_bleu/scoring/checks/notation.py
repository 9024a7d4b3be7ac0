"""How a language writes amounts, from the Unicode CLDR by way of Babel."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from babel import Locale, UnknownLocaleError

from gguf_bleu import storage
from gguf_bleu.data.languages import Language
from gguf_bleu.text import UNSPACED

_CURRENCY_CODES = (
    "USD EUR GBP JPY CNY INR RUB KRW TRY CHF CAD AUD NZD HKD SGD TWD BRL MXN ARS PLN CZK SEK NOK "
    "DKK HUF RON UAH ILS SAR AED EGP PKR THB VND IDR PHP NGN ZAR"
)
CURRENCIES = frozenset(_CURRENCY_CODES.split())
CURRENCY_SIGNS = "$€£¥₹₽₩₺₴₪฿₫₱₦￥＄￡"
# A text in no stated language is read with the words of all of these.
_WIDELY_USED = "en de fr es pt it nl pl cs ro sv fi tr ru uk ar hi id vi th ja ko zh"
# Texts use these beside CLDR's. Each has its power of ten.
_OTHER_SCALES = {
    "bn": 9, "mln": 6, "bln": 9, "tsd": 3, "mia": 9, "hundred": 2, "lakh": 5, "lakhs": 5,
    "crore": 7, "crores": 7, "मिलियन": 6, "बिलियन": 9, "ट्रिलियन": 12, "بليون": 9, "تريليون": 12,
}  # fmt: skip
_OTHER_ABBREVIATIONS = {"m": 6, "mn": 6, "tn": 12}
_OTHER_CURRENCY_WORDS = {
    "元": "CNY", "块": "CNY", "rmb": "CNY", "美金": "USD", "镑": "GBP", "円": "JPY",
    "엔": "JPY", "tl": "TRY", "руб": "RUB", "rs": "INR PKR", "bucks": "USD", "quid": "GBP",
}  # fmt: skip
_STEM = 5  # letters that a word keeps when it is inflected
_NO_SCALE = frozenset({0})
_IS_UNSPACED = re.compile(f"[{UNSPACED}\uac00-\ud7af]")
_PUNCTUATION = ".,;:!?\"'’()[]«»„“”…।،॰"


def _plain(word: str) -> str:
    """Hindi is written with and without its nukta."""
    return word.strip(_PUNCTUATION).lower().replace("\u093c", "")


def _compact_forms(locale: Locale, width: str) -> Iterator[tuple[str, int, bool]]:
    """Each word of scale with its power of ten, and whether it comes before its number."""
    for patterns in locale.compact_decimal_formats.get(width, {}).values():
        for magnitude, pattern in patterns.items():
            before, after = (
                " ".join(affix[0].split()) for affix in (pattern.prefix, pattern.suffix)
            )
            if (zeros := pattern.pattern.partition(";")[0].count("0")) and (before or after):
                yield _plain(before or after), len(magnitude) - zeros, bool(before)


def _currency_words(locale: Locale, code: str) -> Iterator[str]:
    from babel.numbers import get_currency_name

    names = {get_currency_name(code, count, locale) for count in (None, 1, 2, 5)}
    for word in (_plain(word) for name in names for word in re.split(r"[\s-]", name)):
        if _IS_UNSPACED.match(word):  # the country's name is the word's start, as in 米ドル
            yield from (word[start:] for start in range(max(1, len(word) - 1)))
        elif len(word) > 2 and word != "new":
            yield word[:_STEM]
    symbol = locale.currency_symbols.get(code, "")
    yield from (sign for sign in symbol if sign in CURRENCY_SIGNS)


def _words_of(locale: Locale) -> dict[str, Any]:
    return {
        "long": list(set(_compact_forms(locale, "long"))),
        "short": list(set(_compact_forms(locale, "short"))),
        "currencies": [
            (word, code) for code in CURRENCIES for word in _currency_words(locale, code)
        ],
    }


def _locale(language: Language | None) -> Locale | None:
    """None if CLDR lacks the language."""
    for code in (f"{language.base}_{language.written}", language.base) if language else ():
        try:
            return Locale.parse(code)
        except UnknownLocaleError, ValueError:
            continue
    return None


Table = defaultdict[str, set[Any]]


@dataclass(frozen=True, eq=False)
class Notation:
    is_known: bool
    """The language is stated, and CLDR has its words."""
    is_foreign: bool
    """The language is stated, and CLDR lacks its words."""
    group_mark: str | None
    puts_percent_first: bool
    scale_words: Table = field(default_factory=lambda: defaultdict(set))
    """With the powers of ten that each can mean. 0 is among them if it can be another word."""
    scale_stems: Table = field(default_factory=lambda: defaultdict(set))
    scales_before: set[str] = field(default_factory=set)
    currency_words: Table = field(default_factory=lambda: defaultdict(set))

    def powers(self, word: str) -> frozenset[int]:
        """Those that a word after a number can mean. An inflected one may be another word."""
        if (word := _plain(word)) in self.scale_words:
            return frozenset(self.scale_words[word])
        stems = (word[:length] for length in range(min(len(word), 12), 1, -1))
        stem = next((stem for stem in stems if stem in self.scale_stems), None)
        return frozenset({0, *self.scale_stems[stem]}) if stem else _NO_SCALE

    def currencies(self, word: str) -> frozenset[str]:
        """Those that a word or a sign next to a number can mean."""
        if word[:3] in CURRENCIES and not word[3:4].isalpha():
            return frozenset({word[:3]})
        word = _plain(word)
        if sign := next((sign for sign in word[:3] if sign in CURRENCY_SIGNS), None):
            starts = [sign.translate({0xFFE5: "¥", 0xFF04: "$", 0xFFE1: "£"})]
        elif _IS_UNSPACED.match(word):
            starts = [word[:length] for length in range(min(len(word), 8), 0, -1)]
        else:
            starts = [word[:_STEM], word[: _STEM - 1]]
        known = (self.currency_words[start] for start in starts if start in self.currency_words)
        return frozenset(next(known, ()))

    def _add(self, words: dict[str, Any], taken: set[str]) -> None:
        """`taken` has the meanings of the language itself: a French billion is not an English one."""
        for word, power, is_before in words["long"]:
            if word not in taken:
                self.scale_words[word].add(power)
                self.scale_stems[word[:-1] if len(word) > _STEM + 1 else word].add(power)
                self.scales_before.update([word] if is_before else [])
        for word, power, _ in words["short"]:
            if word not in taken:
                is_clear = len(word) > 2 and self.is_known
                self.scale_words[word] |= {power} if is_clear else {0, power}
        for word, code in words["currencies"]:
            self.currency_words[word].add(code)


@cache
def of(language: Language | None) -> Notation:
    """English words are understood in every language, since they are often borrowed."""

    def words(locale: Locale) -> dict[str, Any]:
        return dict(storage.cached("notation", str(locale), lambda: _words_of(locale)))

    locale = _locale(language)
    native = words(locale) if locale else None
    notation = Notation(
        is_known=bool(native and native["long"]),
        is_foreign=bool(language and not (native and native["long"])),
        group_mark=locale.number_symbols["latn"]["group"] if locale else None,
        puts_percent_first=bool(locale and locale.percent_formats[None].pattern.startswith("%")),
    )
    if native:
        notation._add(native, set())
    taken = {word for word, _, _ in native["long"]} if native else set()
    for code in ["en"] if notation.is_known else _WIDELY_USED.split():
        notation._add(words(Locale(code)), taken)
    others = [(word, power, False) for word, power in _OTHER_SCALES.items()]
    abbreviations = [(word, power, False) for word, power in _OTHER_ABBREVIATIONS.items()]
    currencies = [(w, code) for w, codes in _OTHER_CURRENCY_WORDS.items() for code in codes.split()]
    notation._add({"long": others, "short": abbreviations, "currencies": currencies}, taken)
    if language and language.written == "Hant":  # where the local dollar is called so too
        notation.currency_words["元"] |= {"TWD", "HKD"}
    for word, powers in list(notation.scale_words.items()):
        if len(word) > _STEM:  # as in "Mill." and "bil"
            for start in {word[:3], word[:4]} - taken:
                notation.scale_words[start] |= {0, *powers}
        if not notation.is_known and len(word) <= 3:  # German's "bin" is Turkish for a thousand
            powers.add(0)
    return notation

"""Whether a translation keeps its source's numbers, however its language writes them."""

import re
from decimal import Decimal
from typing import NamedTuple

_SPACES = " \u00a0\u202f\u2009"
_NUMBER = re.compile(rf"\d+(?:[.,:'’٫٬．]\d+|[{_SPACES}]\d{{3}}(?!\d))*")
_DIGITS = re.compile(r"\d+")
_GROUPED = re.compile(r"\d{1,3}(?:\D\d{2,4})*\D\d{3}")
_ONE_VALUE = re.compile(r"\d+,\d+|\d+\.(?:\d|\d{3,})")
_DAY_AND_MONTH = re.compile(r"\d\d?\.\d\d?\.")
_TIME_OF_DAY = re.compile(
    r"\d ?[ap]\.?m\b|\d:\d\d|\d ?(?:uhr|uur|h|heures?)\b|o.clock|noon|evening|night|[点點時시]",
    re.I,
)
_FULL_HOUR = re.compile(r"[.:]00$")
_DECIMAL_MARKS = ".,٫．"
# A billion is not the same everywhere, so these stand for any power of a thousand.
_SCALE_WORD = re.compile(
    r"[\s-]?(?:m[iı]l|mio|mrd|ml[dn]|bil|tril|thous|taus|tsd|tuha|tys|tis|duiz|tusen|ezer|juta|ribu"
    r"|tri[eệ]u|t[yỷ]\b|ngh[iì]n|м[иі]л|мл|тыс|тис|مل|ألف|آلاف|هزار|میل|मिलियन|बिलियन|हज़?ार|εκατ|δισ"
    r"|מיל|אלף|(?:bn|tn|mn|bin|[kmb])\b)",
    re.I,
)
_POWERS = {
    "十": 1, "百": 2, "千": 3, "万": 4, "萬": 4, "亿": 8, "億": 8, "兆": 12,
    "백": 2, "천": 3, "만": 4, "억": 8, "조": 12,
    "lakh": 5, "लाख": 5, "crore": 7, "करोड़": 7, "अरब": 9, "หมื่น": 4, "แสน": 5, "ล้าน": 6,
}  # fmt: skip
_POWER = "|".join(_POWERS)
_HAN_DIGITS = dict(zip("〇零一二两兩三四五六七八九", "0012223456789", strict=True))
_COMPOUND = re.compile(rf"(?:(?:\d[\d,.]*|[{''.join(_HAN_DIGITS)}]) ?多?|{_POWER})+")
_COMPOUND_PART = re.compile(rf"\d+(?:\.\d+)?|{_POWER}")
_HAS_COMPOUND = re.compile(rf"[{''.join(_HAN_DIGITS)}]|{_POWER}")
_LONGEST = 60  # characters. More is an id, which is compared as it stands.
_SPELT_OUT = {*range(20), *range(20, 101, 10), 1000}
_NOON = 12
_CENTURIES = (1700, 1800, 1900, 2000)


class Number(NamedTuple):
    parts: list[int]
    """Its runs of digits, if they can stand apart, as those of a date or a time."""
    values: set[Decimal]
    """All that it can mean."""


def _parts(text: str) -> list[int]:
    return list(map(int, _DIGITS.findall(text)))


def _plain_values(text: str) -> set[Decimal]:
    """1.500 is one and a half in one language, and fifteen hundred in another."""
    runs = _DIGITS.findall(text)
    values = set()
    if len(runs) == 1 or _GROUPED.fullmatch(text):
        values.add(Decimal("".join(runs)))
    whole = text[: -len(runs[-1]) - 1]
    is_decimal = len(runs) > 1 and text[len(whole)] in _DECIMAL_MARKS and runs[-1] != "000"
    if is_decimal and (len(runs) == 2 or _GROUPED.fullmatch(whole)):
        values.add(Decimal(f"{''.join(runs[:-1])}.{runs[-1]}"))
    return values


def _read(text: str) -> list[Number]:
    numbers = []
    for match in _NUMBER.finditer(text):
        digits = match[0][:_LONGEST].rstrip(f".,:'’٫٬．{_SPACES}")
        values = _plain_values(digits)
        if _SCALE_WORD.match(text, match.end()):
            values |= {value * 1000**power for value in values for power in range(1, 5)}
        is_one_value = _ONE_VALUE.fullmatch(digits) and not _DAY_AND_MONTH.match(
            text, match.start()
        )
        numbers.append(Number([] if is_one_value else _parts(_FULL_HOUR.sub("", digits)), values))
    return numbers


def _compound_value(text: str) -> Decimal:
    """As in 3万5000 or 二十五. A power multiplies all before it that is smaller."""
    digits = text.replace(",", "").translate(str.maketrans(_HAN_DIGITS))
    terms: list[Decimal] = []
    for part in _COMPOUND_PART.findall(digits):
        if part not in _POWERS:
            terms.append(Decimal(part))
            continue
        factor, smaller = 10 ** _POWERS[part], Decimal(0)
        while terms and (terms[-1] < factor or not smaller):
            smaller += terms.pop()
        terms.append((smaller or Decimal(1)) * factor)
    return sum(terms, Decimal(0))


def _compounds(text: str) -> list[Number]:
    """The numbers that are written with Chinese numerals, or with powers such as 万 and lakh."""
    matches = _COMPOUND.findall(text) if _HAS_COMPOUND.search(text) else []
    return [
        Number(_parts(own), {_compound_value(own)})
        for own in matches
        if len(own) <= _LONGEST and _HAS_COMPOUND.search(own)
    ]


def _forms(part: int, tells_time: bool) -> set[int]:
    """An hour has two clocks, and a year or a decade can lose its century."""
    forms = {part}
    if tells_time and part <= 2 * _NOON:
        forms.add((part + _NOON) % (2 * _NOON))
    if 0 < part < 100:
        forms |= {century + part for century in _CENTURIES}
    if part % 100 and part - part % 100 in _CENTURIES:
        forms.add(part % 100)
    return forms


def _is_among(number: Number, others: list[Number], tells_time: bool) -> bool:
    if any(number.values & other.values for other in others):
        return True
    parts = {part for other in others for part in other.parts}
    return bool(number.parts) and all(_forms(part, tells_time) & parts for part in number.parts)


def _may_be_a_word(number: Number) -> bool:
    hour = number.parts if len(number.parts) == 1 else []
    return not _SPELT_OUT.isdisjoint([*number.values, *hour])


def as_written(text: str) -> set[str]:
    """A translation that has all of its source's needs no closer look."""
    return set(_NUMBER.findall(text))


def are_kept(source: str, translation: str) -> bool:
    """A small or round number may have become a word, unless another stands in its place."""
    given, found = _read(source), _read(translation)
    given_compounds, found_compounds = _compounds(source), _compounds(translation)
    offered, asked = found + found_compounds, given + given_compounds
    kept = [own for own in given_compounds if any(own.values & o.values for o in offered)]
    tells_time = bool(_TIME_OF_DAY.search(source) or _TIME_OF_DAY.search(translation))
    missing = [own for own in given if not _is_among(own, offered + kept, tells_time)]
    if not all(map(_may_be_a_word, missing)):
        return False
    return bool(not missing or all(_is_among(own, asked, tells_time) for own in found))

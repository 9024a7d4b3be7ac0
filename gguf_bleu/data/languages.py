"""Language codes and their English names, from the Unicode CLDR and, beyond it, ISO 639-3."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from babel import Locale, UnknownLocaleError
from babel.core import get_global

from gguf_bleu.errors import InputError

# FLORES+ tells varieties apart by a Glottocode or a word, as in twi_Latn_akua1239.
_CODE = re.compile(
    r"(?P<base>[a-z]{2,3})(?:[-_](?P<script>[a-z]{4}))?(?:[-_](?P<territory>[a-z]{2}|\d{3}))?"
    r"(?:[-_](?P<variety>[a-z]{4}\d{4}|radical|valencia))?",
    re.I,
)
_VARIETIES = {
    "akua1239": "Akuapem Twi",
    "asan1239": "Asante Twi",
    "nort3139": "North Levantine Arabic",
    "sout3123": "South Levantine Arabic",
    "aran1260": "Aranese",
    "vale1252": "Valencian",
    "valencia": "Valencian",
}
# What a test set has under a narrower code, where CLDR does not join the two.
_WIDER = {"pbt": "ps", "nb": "no", "quy": "qu", "azb": "az", "fuv": "ff", "mhr": "chm"}
# Their name alone does not tell a model which script to write.
_SEVERAL_SCRIPTS = ("sr", "ace", "bjn", "min", "kr", "ks", "mni", "taq")
_SCRIPT_NAMES = {"Hans": "Simplified", "Hant": "Traditional"}


@cache
def _english() -> Locale:
    return Locale("en")


def _iso_name(code: str) -> str | None:
    import pycountry

    language = pycountry.languages.get(alpha_3=code)
    return re.sub(r" \(.*", "", language.name) if language else None


@dataclass(frozen=True)
class Language:
    base: str
    script: str | None = None
    territory: str | None = None
    variety: str | None = None

    @classmethod
    def parse(cls, code: str, certain: bool = False) -> Language | None:
        """`de`, `deu_Latn`, `pt-BR`, `zh-CN`: None if it is no known language's code.

        Nearly any three letters are some rare language. So these count only with a script, or if
        it is `certain` that a language is meant.
        """
        if not (match := _CODE.fullmatch(code)):
            return None
        # An alias can bring a script or a territory: prs is fa_AF.
        alias = _CODE.fullmatch(get_global("language_aliases").get(match["base"].lower(), ""))
        base = (alias or match)["base"].lower()
        script = match["script"] or (alias and alias["script"])
        territory = match["territory"] or (alias and alias["territory"])
        script, territory = script and script.title(), territory and territory.upper()
        english = _english()
        if base in ("und", "mul", "zxx") or (script and script not in english.scripts):
            return None
        if territory and territory not in english.territories:
            return None
        if base not in english.languages and not ((certain or script) and _iso_name(base)):
            return None
        return cls(base, script, territory, match["variety"] and match["variety"].lower())

    @classmethod
    def named(cls, name: str) -> Language | None:
        """A language by its code, its English name, or both, as in `German (de)`."""
        for text in (name, *re.findall(r"\((.*)\)", name)):
            if found := cls.parse(_codes_by_name().get(text.casefold(), text)):
                return found
        return None

    def __str__(self) -> str:
        return "-".join(filter(None, (self.base, self.script, self.territory, self.variety)))

    @property
    def family(self) -> str:
        """The code that it shares with the varieties that go by the same name."""
        return _WIDER.get(self.base, self.base)

    @property
    def written(self) -> str:
        """Its script, stated or usual. Empty if neither is known."""
        if (self.base, self.script) == ("ko", "Hang"):
            return "Kore"
        likely = get_global("likely_subtags")
        full = likely.get(f"{self.base}_{self.territory}") or likely.get(self.base)
        return self.script or str((full or likely.get(self.family) or "_").split("_")[1])

    @property
    def is_usual_variety(self) -> bool:
        """It names no region, or the one where its language and script are likeliest."""
        likely = get_global("likely_subtags")
        full = likely.get(f"{self.base}_{self.written}") or likely.get(self.base) or ""
        return not self.variety and self.territory in (None, full.rpartition("_")[2])

    @property
    def name(self) -> str:
        names, script = _english().languages, self.written
        is_unusual = Language(self.base).written not in ("", script)
        keys = [f"{self.base}_{script}"] if is_unusual else []
        if named := next((names[key] for key in keys if key in names), None):
            return str(named)
        name = _VARIETIES.get(self.variety or "") or names.get(f"{self.base}_{self.territory}")
        name = name or self.plain_names[0]
        if is_unusual or (self.script and self.base in _SEVERAL_SCRIPTS):
            return f"{name} ({_SCRIPT_NAMES.get(script) or _english().scripts[script]} script)"
        return name

    @property
    def plain_names(self) -> list[str]:
        """In English and, if known, in itself, with no region or script."""
        names = [_english().languages.get(self.base) or _iso_name(self.base) or self.base]
        with suppress(UnknownLocaleError):
            names += filter(None, [Locale(self.base).get_language_name()])
        return names

    def likeness(self, other: Language | None) -> int:
        """0 for another language or script, and more the more closely the codes agree."""
        if other is None or self.family != other.family:
            return 0
        if self.written and other.written and self.written != other.written:
            return 0
        score = 4 if self.base == other.base else 1
        for ours, theirs in ((self.territory, other.territory), (self.variety, other.variety)):
            if ours and theirs and ours != theirs:
                return 0
            if ours == theirs:
                score += 2 if ours else 1
        return score


@cache
def _codes_by_name() -> dict[str, str]:
    return {name.casefold(): code for code, name in _english().languages.items()}


def names_of_countries(*languages: Language) -> list[list[str]] | None:
    """The same names in each language: the one parallel text that nearly all languages have here."""
    from babel import Locale, UnknownLocaleError

    try:
        tables = [Locale.parse(f"{each.base}_{each.written}").territories for each in languages]
    except UnknownLocaleError, ValueError:
        return None
    shared = sorted(set.intersection(*map(set, tables)))
    return [[table[code] for code in shared] for table in tables] if shared else None


class Pair(NamedTuple):
    source: Language
    target: Language

    def __str__(self) -> str:
        joint = "-" if "-" not in f"{self.source}{self.target}" else ":"
        return f"{self.source}{joint}{self.target}"

    @property
    def reversed(self) -> Pair:
        return Pair(self.target, self.source)

    @classmethod
    def readings(cls, text: str, certain: bool = False) -> list[Pair]:
        joints = re.finditer(":" if ":" in text else "[-_]", text)
        halves = [(text[: joint.start()], text[joint.end() :]) for joint in joints]
        # In en-pt-BR, the capitals tell that BR is Brazil and not Breton.
        halves = [(a, b) for a, b in halves if b[:2].islower()] or halves
        parsed = ((Language.parse(a, certain), Language.parse(b, certain)) for a, b in halves)
        return [cls(source, target) for source, target in parsed if source and target]

    @classmethod
    def parse(cls, text: str) -> Pair:
        if len(found := cls.readings(text, certain=True)) != 1:
            raise InputError(
                f"--pair {text} is {'ambiguous' if found else 'not two known language codes'}.\n"
                "Write it like en-de, eng_Latn-deu_Latn or en:pt-BR."
            )
        return found[0]


DEFAULT_PAIR = Pair(Language("en"), Language("de"))

"""Whether a program could still fill in a translation: printf's, braces, and ICU's choices."""

import re

# Not after a digit, as in 100%ig, and with no space, as in 5% of.
_PRINTF = re.compile(
    r"%%|(?<![\d%])%(?:(?P<place>\d+)\$|\((?P<name>\w+)\))?"
    r"(?P<form>[-+#0]*\d*(?:\.\d+)?(?:hh?|ll?|z)?[diufeEgGxXoscr@]|\d\b)"
)
_BRACES = re.compile(r"\{\{[^{}]+\}\}|[$%]?\{\s*[\w.\[\]-]*\s*(?:[!:,][^{}]*)?\}")
_CHOICE = re.compile(r"\{\s*(\w+)\s*,\s*(plural|select|selectordinal)\s*,(?:\s*offset:\d+)?")
_BRACE = re.compile(r"[{}#]")
_PLURAL_FORM = re.compile(r"zero|one|two|few|many|=\d+")


def has_choice(text: str) -> bool:
    return _CHOICE.search(text) is not None


def removed(text: str) -> str:
    return _BRACES.sub(" ", _PRINTF.sub(" ", text))


def _printf(text: str) -> set[str]:
    """Each with the argument that it takes, so that a language can reorder them only rightly."""
    found, taken = set(), 0
    for match in (match for match in _PRINTF.finditer(text) if match["form"]):
        argument = match["place"] or match["name"] or match["form"].isdigit()
        taken += not argument
        found.add(f"%{argument or taken}:{match['form']}")
    return found


def _icu(text: str) -> set[str]:
    """Braces take turns: an argument holds messages, and a message arguments."""
    found, depth, selector_start = set(), 0, 0
    for mark in _BRACE.finditer(text):
        is_in_message = depth % 2 == 0
        if mark[0] == "#" and depth and is_in_message:
            found.add("#")
        elif mark[0] == "{" and is_in_message:
            argument = _CHOICE.match(text, mark.start()) or _BRACES.match(text, mark.start())
            found.add("".join(argument[0].split()) if argument else "{")
            selector_start = argument.end() if argument else mark.end()
        elif mark[0] == "{":
            selector = text[selector_start : mark.start()].strip()
            # A language has plural forms of its own.
            found |= set() if _PLURAL_FORM.fullmatch(selector) else {f"when {selector}"}
        selector_start = mark.end() if mark[0] == "}" else selector_start
        depth += {"{": 1, "}": -1}.get(mark[0], 0)
    return found if depth == 0 else {"unbalanced"}


def _all(text: str) -> set[str]:
    if has_choice(text):
        return _printf(text) | _icu(text)
    braces = ["".join(own.split()) for own in _BRACES.findall(text)]
    return _printf(text) | {*braces, *(f"{{}}{n}" for n in range(braces.count("{}")))}


def are_kept(source: str, translation: str) -> bool:
    """One too many fails a program as one too few does."""
    return not (given := _all(source)) or given == _all(translation)

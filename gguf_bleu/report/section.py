"""The marked section that a report has in a Markdown file. The rest of that file is the user's."""

import re
from pathlib import Path

from gguf_bleu.errors import InputError

_START, _END = "<!-- gguf-bleu:start -->", "<!-- gguf-bleu:end -->"
_FENCE = rb"(?P<fence>```|~~~).*?^ {0,3}(?P=fence)"
# A mark in a code block only shows what one looks like.
_MARK = re.compile(
    rb"(?ms)(?:^|(?<=\r)|(?<=\A\xef\xbb\xbf)) {0,3}(?:%s|(?P<mark>%s|%s)[ \t]*(?:\r\n?|\n|\Z))"
    % (_FENCE, _START.encode(), _END.encode())
)


def around(path: Path) -> tuple[bytes, bytes]:
    """What comes before and after the section, which a file without one gains at its end."""
    content = path.read_bytes()
    if b"\0" in content:
        raise InputError(f"{path} is not UTF-8 text.\nSave it as that, or choose another path.")
    marks = [match for match in _MARK.finditer(content) if match["mark"]]
    if not marks:
        return content, b""
    if [match["mark"].decode() for match in marks] != [_START, _END]:
        raise InputError(
            f"It is unclear which part of {path} is the report's.\nLeave one {_START} and, "
            f"after it, one {_END}, or neither."
        )
    return content[: marks[0].start()], content[marks[1].end() :]


def between(before: bytes, text: str, after: bytes) -> bytes:
    line_end = b"\r\n" if b"\r\n" in before + after else b"\n"
    while before.strip(b"\xef\xbb\xbf") and not before.endswith(2 * line_end):
        before += line_end
    return before + f"{_START}\n{text}{_END}\n".encode().replace(b"\n", line_end) + after

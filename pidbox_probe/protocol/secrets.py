"""Tells secrets by their names, and finds them in text.

A name is judged by its words, whatever its case style. In text, the search is for the place where
a secret begins: after such a name and a sign like `=`, or at a token of a well-known shape. Where
it ends cannot be told, since a password may hold spaces, quotes and `&`. So all the text from that
place on is hidden. Only the login of a URL has a sure end, its last `@`.

Hostile text must cost linear time. So each repeat below is bounded, or can start only at the
beginning of the run that it consumes.
"""

import re
from collections.abc import Iterator
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

MASK = "***"


class Secrecy(IntEnum):
    NONE = 0
    # Hidden, but too often harmless to raise a finding: `password_file`, `-p 80`.
    POSSIBLE = 1
    LIKELY = 2


class Hidden(NamedTuple):
    text: str
    secrecy: Secrecy


class _Span(NamedTuple):
    start: int
    end: int
    secrecy: Secrecy


_ANYWHERE = (
    "passw|pass[_-]?(?:word|phrase|code)|pwd|secret|token|credential|authorization|cookie|signature"
)
_ENDINGS = "keys?|pass|creds?|auth|dsn|jwt|psk|sess(?:ion)?_?id"
_SHORT_WORDS = "pw|salt|pin|otp|sig|sid|bearer"
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# These three are matched against a name's words, in lower case and joined by "_".
_SECRET_NAME = re.compile(
    rf"{_ANYWHERE}|(?:api|access|private|signing|encryption|auth|account|license)_?key"
    rf"|(?:{_ENDINGS}|(?:^|_)(?:{_SHORT_WORDS}))(?:_(?:b|base|hex|v|value|header|string))?$"
)
_HARMLESS_NAME = re.compile(
    r"(?:routing|binding|unacked|index|mutex|redbeat|lock|cache|partition|foreign|sort)"
    r"_?keys?$|(?:^|_)(?:(?:mon|don|tur|hoc|hot)keys?|bypass|compass)$"
)
_ABOUT_A_SECRET = re.compile(
    r"_(?:file|path|ttl|timeout|lifetime|length|url|name|prefix|type|validators|hashers|provider"
    r"|error|exception)$|primary_?key$"
)

# Most text holds none of these, and needs no closer look.
_HINT = re.compile(rf"{_ANYWHERE}|{_ENDINGS}|{_SHORT_WORDS}")
_NAME = re.compile(r"[\w.-]+")
# As it is, or escaped for JSON, HTML or a URL.
_QUOTE = r"""(?:\\{0,16}(?:["'`]|u002[27])|&quot;|&#\w{2,4};|%2[27])"""
_ASSIGNS = re.compile(
    rf"{_QUOTE}?(?:\]|%5[Dd]|\[\w{{0,20}}\])?\s*(?:=>|:=|[=:>\uff1a]|%3[ADad]|&gt;)[ \t]*"
)
_MAY_ASSIGN = re.compile(
    rf"{_QUOTE},?\s*|\s+(?:is|was|->)\s+|\s*\(|\t|\\[tn]"
    # After a mere space: a word that is not prose, or anything after the plainest names.
    rf"|\s+(?={_QUOTE}|[^\s=]{{0,64}}\d|[^\s=]{{1,64}}[A-Z])"
    r"|(?i:(?<=password)|(?<=passwd)|(?<=authorization)) +(?=[^\s\[])"
)
_AFTER_FLAG_OR_TAG = re.compile(rf"{_QUOTE},\s*|\s+")
_TAG_OPENS = re.compile(r"<(?:\w{1,20}:)?$")
# In a name and value pair, the value stands apart from its name, and may come first.
_VALUE_LABEL = re.compile(rf"value{_QUOTE}?\s*[=:>]\s*", re.I)
_NO_VALUE = r"\*+|None|null|[Tt]rue|[Ff]alse"
# No value, and then plainly the end or the next entry.
_EMPTY = re.compile(
    rf"""(?:(["'])(?:{_NO_VALUE})?\1|{_NO_VALUE})"""
    r"""(?:\s*\Z|[,\n]\s*(?:["']|[\w.]+(?:=|: ))|[)}\]]+(?:$|[\s,]))|\Z"""
)
_PLACEHOLDER = re.compile(rf"(?:{_NO_VALUE})?")
_TOKEN = re.compile(
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY|hooks\.slack\.com/|discord(?:app)?\.com/api/webhooks/"
    r"|\b(?:[sr]k_(?:live|test)_|sk-(?:proj|ant)-|whsec_|gh[pousr]_|github_pat_|xox[abprs]-|glpat-"
    r"|AKIA|AIza|hvs\.|eyJ|[Bb]earer )[\w.~+/=-]{12}"
)
_MAY_BE_LOGIN = re.compile(
    # A scheme of `Authorization` without its header.
    r"\b(?:Basic|Digest|Negotiate|NTLM|OAuth) (?=[a-z]{0,64}[A-Z\d=])"
    r"|jdbc:oracle:\w{1,8}:\w{1,128}/"
    # The options of mysql, redis-cli and curl.
    r"""|(?<![^\s"'])(?:-[pau]|--user\b)(?=.)"""
    # user:password@host with no scheme, and a URL whose password has a space or was cut.
    r"|(?<=\w):(?=[^\s@:/*]+@\w)|://[^\s/:@\[]{0,256}:(?!\d*(?:$|[^\w@])(?<!\*)|\S{0,256}@)",
    re.DOTALL,
)
# It ends where the next URL of a failover list begins.
_URL = re.compile(r":\\{0,8}/\\{0,8}/((?:(?![;,][\w+]{1,20}://)\S)+)")
_USER = re.compile(r"[^/:@]{0,256}:")
# A login with no password is taken for a token from this length on.
_TOKEN_CHARS = 20
_ASSIGNMENT_IN_MESSAGE = re.compile(
    r"""(?<![\w-])([\w-]+)(["']?\s{0,3}[=:]\s{0,3})(?="[^"]|'[^']|[^\s/])"""
)
_VALUE_IN_MESSAGE = re.compile(r"""(?:"(?:\\.|[^"])*|'(?:\\.|[^'])*|[A-Z][a-z]+ )?\S*""")


@lru_cache(maxsize=4096)
def of_name(name: str) -> Secrecy:
    """Whether the value that goes by this name is a secret."""
    words = "_".join(_WORD.findall(name)).lower()
    # Odd capitals, as in PassWord, split a word.
    is_secret = _SECRET_NAME.search(words) or _SECRET_NAME.search(name.lower())
    if not is_secret or _HARMLESS_NAME.search(words):
        return Secrecy.NONE
    return Secrecy.POSSIBLE if _ABOUT_A_SECRET.search(words) else Secrecy.LIKELY


def is_placeholder(value: str) -> bool:
    """Whether it stands for no value, as Celery's own row of stars does."""
    return len(value) <= 32 and _PLACEHOLDER.fullmatch(value) is not None


def hide(text: str) -> Hidden:
    """Text from the wire, up to its first secret."""
    spans = sorted([*_logins(text), *_starts(text)])
    if not spans:
        return Hidden(text, Secrecy.NONE)
    return Hidden(_without(text, spans), max(span.secrecy for span in spans))


def mask_text(text: str) -> str:
    """For a name, or a message of our own, which may quote a URL or an option.

    The advice at the end of a message must survive, so here a secret ends with its word or quote.
    """
    text = _without(text, sorted([*_logins(text), *_values_in_message(text)]))
    token = _TOKEN.search(text)
    return text[: token.start()] + MASK if token else text


def _of_word(word: str) -> Secrecy:
    # A long word would make the cache large. Its end says most.
    return of_name(word[-200:])


def _without(text: str, spans: list[_Span]) -> str:
    """`spans` are in order, and may overlap."""
    pieces: list[str] = []
    position = 0
    for span in spans:
        if span.start > position or not pieces:
            pieces += [text[position : span.start], MASK]
        position = max(position, span.end)
    return "".join([*pieces, text[position:]])


def _values_in_message(text: str) -> Iterator[_Span]:
    position = 0
    for match in _ASSIGNMENT_IN_MESSAGE.finditer(text):
        is_secret = match.start() >= position and _of_word(match[1]) is Secrecy.LIKELY
        if is_secret and (value := _VALUE_IN_MESSAGE.match(text, match.end())):
            position = value.end()
            yield _Span(value.start(), value.end(), Secrecy.LIKELY)


def _logins(text: str) -> Iterator[_Span]:
    """The passwords in URLs."""
    for url in _URL.finditer(text) if "@" in text else ():
        login = url[1].rpartition("@")[0]
        user = match[0] if (match := _USER.match(login)) else ""
        password = login[len(user) :]
        if password.strip("*"):
            is_likely = user or len(password) >= _TOKEN_CHARS
            secrecy = Secrecy.LIKELY if is_likely else Secrecy.POSSIBLE
            yield _Span(url.start(1) + len(user), url.start(1) + len(login), secrecy)


def _starts(text: str) -> Iterator[_Span]:
    """From each place where a secret may begin to the end of the text, in no order."""
    if token := _TOKEN.search(text):
        yield _Span(token.start(), len(text), Secrecy.LIKELY)
    if login := _MAY_BE_LOGIN.search(text):
        yield _Span(login.end(), len(text), Secrecy.POSSIBLE)
    if not _HINT.search(text.lower()):
        return
    label = _VALUE_LABEL.search(text)
    for name in _NAME.finditer(text):
        secrecy = _of_word(name[0])
        if not secrecy:
            continue
        if label:
            yield _Span(label.end(), len(text), Secrecy.POSSIBLE)
        sign = _ASSIGNS.match(text, name.end())
        if not sign and _is_flag_or_tag(name):
            sign = _AFTER_FLAG_OR_TAG.match(text, name.end())
        if not sign:
            sign = _MAY_ASSIGN.match(text, name.end())
            secrecy = Secrecy.POSSIBLE
        if sign and not _EMPTY.match(text, sign.end()):
            yield _Span(sign.end(), len(text), secrecy)


def _is_flag_or_tag(name: re.Match[str]) -> bool:
    before = name.string[max(name.start() - 22, 0) : name.start()]
    return name[0].startswith("-") or _TAG_OPENS.search(before) is not None

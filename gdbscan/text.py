"""Ready-made keys for strings. A key says what is compared of each object: pass one as `key=`.

Each hands a missing value on unchanged, so that the metric's error can name its row. If a key
leaves nothing of a string, it returns an *emptied* value, which is near no other (see `emptied`).

The tables and patterns come first, under the name of the key that uses them.
"""

import re
import unicodedata
from dataclasses import KW_ONLY, dataclass
from typing import Any

from gdbscan.checks import brief, is_missing, whole
from gdbscan.emptied import Emptied, EmptiedSet, emptied_string

__all__ = ["clean", "mask_numbers", "qgrams", "sorted_words", "without_legal_forms", "words"]

# The tables of `clean`.

# Letters whose plainer form follows from neither their Unicode decomposition nor their name.
_PLAIN = {
    "ð": "d",
    "ı": "i",
    "æ": "ae",
    "œ": "oe",
    "þ": "th",
    "\N{ARABIC LETTER ALEF WASLA}": "\N{ARABIC LETTER ALEF}",
    "\N{ARABIC LETTER FARSI YEH}": "\N{ARABIC LETTER YEH}",
    "\N{ARABIC LETTER KEHEH}": "\N{ARABIC LETTER KAF}",
}
_LATIN_WITH_STROKE = re.compile(r"LATIN SMALL LETTER ([A-Z]) WITH ")
_CYRILLIC_LETTERS = "йўїѓќ"  # These decompose, but are letters of their own.
# The marks that `clean` drops. All others stay, since some are vowels, as in Indic scripts and
# Thai.
_OPTIONAL_MARK = re.compile(
    r"""[\u0300-\u036f\u1ab0-\u1aff\u1dc0-\u1dff\ufe20-\ufe2f]          # accents
      | [\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7]             # Hebrew points
      | [\u0640\u064b-\u0655\u0670]                                     # Arabic vowels and tatweel
      | [\ufe00-\ufe0f\U000e0100-\U000e01ef]                            # variation selectors
    """,
    re.VERBOSE,
)
# Apostrophes, the minus sign, the fraction slash, legal signs, and the mark of an unread byte.
_LIKE_PUNCTUATION = "`\u02b9\u02bb\u02bc\u02be\u02bf\u2212\u2044™℠®©\ufffd"
# A space goes here, or decomposing would turn 10² into 102, and 1½ into 11/2.
_BEFORE_POWER_OR_FRACTION = re.compile(r"(?<=\d)(?=[¹²³⁰⁴-⁹¼-¾⅐-⅞])")
# Each # except one that ends a word of a single letter, as in c#.
_HASH_BUT_NO_SHARP = re.compile(r"(?<!\b[a-z])#|#(?=[\w#])")

# The patterns of `mask_numbers`.

_WEEKDAY = r"""(?: (?:mon|fri|sun)(?:day)? | tue(?:s|sday)? | wed(?:nesday)? | thu(?:rs?|rsday)?
    | sat(?:urday)? )"""
_MONTH = r"""(?: jan(?:uary)? | feb(?:ruary)? | mar(?:ch)? | apr(?:il)? | june? | july?
    | aug(?:ust)? | sep(?:t|tember)? | oct(?:ober)? | (?:nov|dec)(?:ember)?
    | (?-i:May|MAY) | may(?=\W\W?\d) )"""
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_YEAR = r"(?:19|20)\d\d"
_ZONE = r"(?-i:Z|UTC?|GMT|[ECMP][SD]T|[CEW]ES?T|(?:A[CEWK]|NZ)[SD]T|[BHIJK]ST|MSK)"
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,:]\d+)?)?(?:\ ?[ap]m\b)?"
_START = r"(?<![^\W_])"  # Unlike \b, these take an underscore for the end of a word.
_END = r"(?![^\W_])"

# An optional weekday, a date, and an optional time with its zone. The date's five forms are, in
# order: Jan 5, 2024; 5 Jan 2024; 2024 Jan 5; 2024-01-05; and 05/01/2024. After a weekday, the year
# may follow the time, as in Fri Jan 5 10:00:01 2024. The first look-ahead only saves time: it lists
# the characters with which a date can start.
_DATE = re.compile(
    rf"""{_START} (?=[\dadfjmnostw])
    (?P<weekday> {_WEEKDAY} \.?,?\ {{1,2}} )?
    (?: {_MONTH} \.?[-/\ ]\ ? (?: {_YEAR} | {_DAY} (?: (?:,?\ |[-/]) {_YEAR} )? )
      | {_DAY} (?:\.?\ |\ of\ |[-/])? {_MONTH} (?: [.,]?[-/\ ]? {_YEAR} | [-/]\d\d )?
      | {_YEAR} [-/\ ] {_MONTH} [-/\ ]\ ? {_DAY}
      | {_YEAR} [-/]\d\d? [-/]\d\d?
      | \d\d? [-/]\d\d? [-/] {_YEAR}
    )
    (?: (?:[T:_]|,?\ {{1,2}}(?:at\ )?) {_CLOCK} (?:\ ?{_ZONE})? (?:\ ?[-+]\d\d:?\d\d)?
        (?(weekday) (?:\ {_YEAR})? )
    )? {_END}
    """,
    re.IGNORECASE | re.VERBOSE,
)

_HEX = "[0-9a-f]"
_GROUPS = rf"{_HEX}{{1,4}}(?::{_HEX}{{1,4}}){{0,6}}"
_IPV6 = rf"""(?=[a-f:]{{0,39}}\d)
    (?: {_HEX}{{1,4}}(?::{_HEX}{{1,4}}){{7}} | (?:{_GROUPS})?::(?:{_GROUPS})? )
    (?:[.:]\d+)* (?:%\w+)?"""

# The first look-ahead only saves time. Those before a hash demand both digits and letters, or else
# 12 letters, so that words such as "decade" stay. `*+` and `++` never backtrack.
_NUMBER = re.compile(
    rf"""(?=[-\[:\da-f])
    (?: \[ {_IPV6} \] (?::\d+)?
      | {_START}
        (?: {_HEX}{{8}} (?:-{_HEX}{{4}}){{3}} -{_HEX}{{12}}             # a UUID
          | {_HEX}{{2}} (?:[-:]{_HEX}{{2}}){{5,}}                       # a MAC address
          | (?=[\d.]*+[a-f]) {_HEX}{{4}} (?:\.{_HEX}{{4}}){{2}}         # the same, with dots
          | {_IPV6}
          | 0x{_HEX}+
          | (?=\d*+[a-f]) (?=[a-f]*+\d|[a-f]{{12}}) {_HEX}{{7,}}+       # a hash
          | (?=[a-f]*+\d++[a-f]) {_HEX}{{6}}                            # a short one
          | \d\d?:\d\d(?::\d\d)?\ ?[ap]m
        ) {_END}
      | (?<!{_HEX}) (?=[a-f]*+\d++[a-f]) {_HEX}{{8,}}+ {_END}           # one joined to a prefix
      | (?:{_START}-)? \d+ (?:[.:,]\d+)* (?:e[-+]?\d+{_END})?           # a number, address or time
    )""",
    re.IGNORECASE | re.VERBOSE,
)

# The patterns of `without_legal_forms`, for cleaned text.


def _spelled_out(abbreviations: str) -> str:
    """A pattern for any of these, also with spaces inside: cleaning turns "B.V." into "b v"."""
    return "|".join(" ?".join(word) for word in sorted(abbreviations.split(), key=len)[::-1])


# These mean nothing else, wherever they stand.
_SURE_FORM = _spelled_out(
    "bv bvba gmbh inc kgaa llc llp ltd ltda mbh nv oyj plc pty pvt sarl srl sro vof зао оао ооо пао"
) + (
    "|corp|corporation|incorporated|limited liability company|public limited company"
    "|aktiengesellschaft|aktiebolag|kabushiki kaisha|besloten vennootschap|naamloze vennootschap"
    "|societe anonyme|gesellschaft mit beschrankter haftung|sp z o ?o|sdn bhd|주식회사|s ?a de c ?v"
)
# These are also words or initials, so they count only at the end.
_LAST_FORM = "(?:and |und |et )?(?:co|company|cie)|limited|" + _spelled_out(
    "ab ag aps as asa bhd cv doo ev jsc kft kg kk lda lp ohg oy pte sa sas se sl spa ug zrt ао"
)
_SURE_FORMS = re.compile(f" (?:{_SURE_FORM})(?= )")
_UNSPACED_FORMS = re.compile("株式会社|有限会社|股份有限公司|有限公司")
_LAST_FORMS = re.compile(f" (?:{_LAST_FORM})(?: (?:{_LAST_FORM})){{,3}}$")


class _Simpler(dict[int, str]):
    """A table for `str.translate` that learns each character when it first meets it."""

    def __missing__(self, code: int) -> str:
        self[code] = _simplified(chr(code))
        return self[code]


_SIMPLER = _Simpler()


def _simplified(char: str) -> str:
    """What `clean` puts for one character. The first rule that applies decides."""
    category = unicodedata.category(char)
    if char in _PLAIN:
        return _PLAIN[char]
    if char in _LIKE_PUNCTUATION:
        return " "
    # Without its stroke, a sign such as "not equal" would say the opposite.
    is_negated = category == "Sm" and "0338" in unicodedata.decomposition(char)
    if is_negated or char == "#" or char in _CYRILLIC_LETTERS:
        return char
    if category == "Cf" or _OPTIONAL_MARK.match(char):
        return ""
    for parts in (char.casefold(), unicodedata.normalize("NFKD", char)):
        if parts != char:
            return "".join(map(_simplified, parts))
    if category[0] == "P" or category == "Cc":
        return " "
    if category == "Nd":
        return str(unicodedata.decimal(char))
    latin = _LATIN_WITH_STROKE.match(unicodedata.name(char, ""))
    return latin[1].lower() if latin else char


def clean(text: Any) -> Any:
    """A string in lower case, without accents or punctuation, and with single spaces.

    Punctuation becomes a space. Digits and symbols such as `+` stay, and so does the sign in `C#`.
    The vowel points of Hebrew and Arabic go, and marks that spell a word stay, as in Indic scripts.

    Parameters
    ----------
    text : str
        A missing value, such as None, is returned as it is.

    Returns
    -------
    str
        If no character is left, it equals "" but is near no other string. A column of NumPy,
        pandas or Arrow strings stores it as a plain "", so pass this function as `key=`.

    Notes
    -----
    The time is linear in the length of the string.

    Examples
    --------
    >>> gd.text.clean("  Łódź, STRAßE 5 ")
    'lodz strasse 5'
    >>> gd.dbscan(["Müller", "MULLER", "?", "-"], 0, 2, key=gd.text.clean).labels
    array([ 0,  0, -1, -1])
    """
    if not isinstance(text, str):
        return _only_missing(text)
    simpler = text
    if not text.isascii():
        simpler = _BEFORE_POWER_OR_FRACTION.sub(" ", unicodedata.normalize("NFC", text))
    simpler = simpler.translate(_SIMPLER)
    if "#" in simpler:
        simpler = _HASH_BUT_NO_SHARP.sub(" ", simpler)
    cleaned = unicodedata.normalize("NFC", " ".join(simpler.split()))
    if not cleaned and (text or isinstance(text, Emptied)):
        return emptied_string()
    return cleaned


def mask_numbers(text: Any) -> Any:
    """A string with its numbers and dates masked, so that log lines differ only in their words.

    Parameters
    ----------
    text : str
        A missing value, such as None, is returned as it is.

    Returns
    -------
    str
        It has `#` for each number, time, IPv4, IPv6 or MAC address, UUID and hexadecimal id. It has
        `#-#-#` for each date with its time and zone, in digits or with English names.

    Notes
    -----
    It makes two passes over the string, one for dates and one for the rest.

    Examples
    --------
    >>> gd.text.mask_numbers("2024-05-01 10:00:01 10.0.0.7:443 closed after 31 ms")
    '#-#-# # closed after # ms'
    """
    if not isinstance(text, str):
        return _only_missing(text)
    if isinstance(text, Emptied):
        return emptied_string()
    return _NUMBER.sub("#", _DATE.sub("#-#-#", text))


def words(text: Any) -> Any:
    """The set of the words that `clean` leaves of a string, for the Jaccard distance.

    Parameters
    ----------
    text : str
        A missing value, such as None, is returned as it is.

    Returns
    -------
    frozenset of str
        If cleaning leaves nothing, it is empty and shares nothing with any other set.

    Notes
    -----
    The time is linear in the length of the string.

    Examples
    --------
    >>> sorted(gd.text.words("The cat, the HAT."))
    ['cat', 'hat', 'the']
    """
    if not isinstance(text, str):
        return _only_missing(text)
    cleaned = clean(text)
    return EmptiedSet() if isinstance(cleaned, Emptied) else frozenset(cleaned.split())


def sorted_words(text: Any) -> Any:
    """The words that `clean` leaves of a string, in alphabetical order.

    Parameters
    ----------
    text : str
        A missing value, such as None, is returned as it is.

    Returns
    -------
    str
        The words, with a space between them. If there is none, it is near no other string.

    Notes
    -----
    It costs one sort of the words.

    Examples
    --------
    >>> gd.text.sorted_words("Okafor, Ada"), gd.text.sorted_words("Ada OKAFOR")
    ('ada okafor', 'ada okafor')
    """
    cleaned = clean(text)
    return " ".join(sorted(cleaned.split())) if isinstance(text, str) and cleaned else cleaned


def without_legal_forms(text: Any) -> Any:
    """What `clean` leaves of a firm's name, without words such as Ltd, Inc., GmbH and B.V.

    Forms that could be other words, such as Co, AG and S.A., go only from the end of a name.

    Parameters
    ----------
    text : str
        A missing value, such as None, is returned as it is.

    Returns
    -------
    str
        A name that is nothing but a legal form keeps it.

    Notes
    -----
    The time is linear in the length of the string.

    Examples
    --------
    >>> gd.text.without_legal_forms("Zorvath Logistik GmbH & Co. KG")
    'zorvath logistik'
    """
    cleaned = clean(text)
    if not isinstance(text, str):
        return cleaned
    name = cleaned if cleaned.isascii() else " ".join(_UNSPACED_FORMS.sub(" ", cleaned).split())
    name = _SURE_FORMS.sub("", f" {name} ").strip()
    return _LAST_FORMS.sub("", name) or cleaned


@dataclass(frozen=True)
class qgrams:
    """A key that gives the set of a string's substrings of length `q`, for the Jaccard distance.

    Parameters
    ----------
    q : int, default 3
        The length of the substrings. A shorter string is its own only q-gram.
    clean : bool, default False
        Whether `gd.text.clean` is applied first.

    Returns
    -------
    callable
        From a string to a frozenset of strings. A missing value is returned as it is.

    Notes
    -----
    The time for a string is its length times `q`.

    Examples
    --------
    >>> sorted(gd.text.qgrams(2)("abab"))
    ['ab', 'ba']
    >>> gd.dbscan(["Johnson", "Jonson", "Okafor"], 0.5, 2, key=gd.text.qgrams(2)).labels
    array([ 0,  0, -1])
    """

    q: int = 3
    _: KW_ONLY
    clean: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.q, str):
            raise TypeError("qgrams makes a key from a length. Pass key=gd.text.qgrams(3).")
        whole("q", self.q)

    def __call__(self, text: Any) -> Any:
        if not isinstance(text, str):
            return _only_missing(text)
        if self.clean:
            text = clean(text)
        if isinstance(text, Emptied):
            return EmptiedSet()
        q = int(self.q)
        return frozenset([text[at : at + q] for at in range(len(text) - q + 1)] or [text])


def _only_missing(value: Any) -> Any:
    """Hand on a missing value, and refuse anything else that is no string."""
    if not is_missing(value):
        raise TypeError(f"Expected a string, not {brief(value)}. Convert it with str().")
    return value

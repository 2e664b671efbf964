"""Lists of strings whose duplicates are known: public sets, and seeded ones that are made here.

Each maker of clean strings takes a random generator and a count, and gives distinct entities.
"""

import collections
import functools
import random
import string
from typing import NamedTuple

from inputs import column, words

import gdbscan as gd

FORMS = ["Ltd", "Ltd.", "Limited", "Inc", "Inc.", "LLC", "GmbH", "B.V.", "Corp.", "Co", "AG"]
FORMS += ["S.A."]
TRADES = ["Logistics", "Foods", "Systems", "Holdings", "Engineering", "Consulting", "Trading"]
TRADES += ["Motors", "Media", "Textiles", "Energy", "Pharma", "Software", "Construction"]
TRADES += ["Partners", "Industries", "Capital", "Electronics", "Marine", "Group"]
SHORT = {"Street": "St", "Road": "Rd", "Avenue": "Ave", "Place": "Pl", "Crescent": "Cres"}


class Labelled(NamedTuple):
    strings: list
    truth: list
    source: list | None = None
    by: list | None = None


# Clean strings.


def distinct(make, n):
    """n results of `make` that differ in more than case, punctuation, order and legal form."""
    found = {}
    for _ in range(100 * n):
        text = make()
        found.setdefault(gd.text.sorted_words(gd.text.without_legal_forms(text)), text)
        if len(found) == n:
            return list(found.values())
    raise ValueError(f"Only {len(found):,} of {n:,} distinct strings could be made.")


@functools.cache
def agreed(field):
    """A value for each person of FEBRL of whom two records agree on it, which leaves out typos."""
    file = "records_febrl3.csv.gz"
    counts = collections.Counter(zip(column(file, "entity_id"), column(file, field), strict=True))
    return [value.title() for (_, value), count in counts.items() if count > 1 and value]


@functools.cache
def towns():
    return column("geo_cities500.csv.gz", "name")


@functools.cache
def vocabulary():
    return [word for word in words(300_000) if word.isalpha()]


def people(rng, n):
    given, surnames = agreed("given_name"), agreed("surname")
    return distinct(lambda: f"{rng.choice(given)} {rng.choice(surnames)}", n)


def firms(rng, n):
    def make():
        pools = rng.choices([agreed("surname"), vocabulary(), towns()], k=rng.choice([1, 2, 2]))
        own = [rng.choice(pool).title() for pool in pools]
        return " ".join([*own, rng.choice(TRADES), rng.choice(FORMS)])

    return distinct(make, n)


def addresses(rng, n):
    streets, suburbs = agreed("address_1"), agreed("suburb")[:40]
    return distinct(
        lambda: f"{rng.randint(1, 300)} {rng.choice(streets)}, {rng.choice(suburbs)}", n
    )


def titles(rng, n):
    return distinct(
        functools.partial(rng.choice, column("titles_stackoverflow.csv.gz", "title")), n
    )


def places(rng, n):
    return distinct(functools.partial(rng.choice, towns()), n)


def dictionary(rng, n):
    return distinct(functools.partial(rng.choice, vocabulary()), n)


def products(rng, n):
    """About three models to a line, which differ only in their number."""
    lines = [
        f"{rng.choice(agreed('surname')[:30])} {rng.choice(vocabulary()).title()} "
        f"{rng.choice(string.ascii_uppercase)}{{}} {rng.choice(TRADES)} Kit"
        for _ in range(n // 3 + 1)
    ]
    return distinct(lambda: rng.choice(lines).format(rng.randint(10, 99) * 10), n)


def codes(rng, n):
    return distinct(lambda: f"{rng.choice(['AB', 'AC', 'XK'])}-{rng.randrange(20 * n):06}", n)


# Errors.


def typo(rng, text):
    at = rng.randrange(len(text))
    letter = rng.choice(string.ascii_lowercase)
    head, tail = text[:at], text[at:]
    swapped = tail[1:2] + tail[0] + tail[2:]
    return head + rng.choice([letter + tail, letter + tail[1:], tail[1:] or letter, swapped])


def reworded(rng, text):
    """Another order, a word less, a short form, another legal form or another case."""
    parts = text.split()
    kind = rng.randrange(5)
    if kind == 0 and len(parts) <= 3:
        parts = [parts[-1] + ",", *parts[:-1]]
    elif kind == 1 and len(parts) > 4:
        del parts[rng.randrange(1, len(parts))]
    elif kind in (2, 3) and parts[-1] in FORMS:
        parts[-1] = rng.choice(["", *FORMS])
    elif kind in (2, 3):
        parts = [SHORT.get(part.rstrip(","), part) for part in parts]
    else:
        return rng.choice([str.upper, str.lower])(text)
    return " ".join(parts).strip()


def corrupted(rng, text, typos):
    """A copy with this many typos on average, and perhaps other words."""
    if rng.random() < 0.5:
        text = reworded(rng, text)
    for _ in range(sum(rng.random() < typos / 4 for _ in range(4))):
        text = typo(rng, text)
    return text


def made(maker, n, share=0.0, most=1, typos=1.0, seed=0):
    """About n rows, in which this share of the entities has up to `most` corrupted copies."""
    rng = random.Random(seed)
    rows = []
    for entity, text in enumerate(maker(rng, round(n / (1 + share * (1 + most) / 2)))):
        copies = rng.randint(1, most) if rng.random() < share else 0
        rows += [(text, entity)] + [(corrupted(rng, text, typos), entity) for _ in range(copies)]
    rng.shuffle(rows)
    return Labelled(*map(list, zip(*rows, strict=True)))


def two_lists(maker, n, overlap, typos=1.0, seed=0):
    """Two lists of n / 2 rows, which have this share of their entities in common."""
    rng = random.Random(seed)
    half = n // 2
    shift = round(half * (1 - overlap))
    clean = maker(rng, half + shift)
    strings = clean[:half] + [corrupted(rng, text, typos) for text in clean[shift:]]
    return Labelled(strings, [*range(half), *range(shift, shift + half)], [0] * half + [1] * half)


# Public sets.


def public(file, fields, truth, source=None, by=None):
    strings = list(map(" ".join, zip(*(column(file, field) for field in fields), strict=True)))
    return Labelled(strings, *(name and column(file, name) for name in (truth, source, by)))


_PAPERS = functools.partial(public, "titles_dblp_acm.csv.gz", ["title"], "entity_id")
_SHOPS = functools.partial(public, "names_products_abt_buy.csv", ["title"], "entity_id")
PUBLIC = {
    "patents": lambda: public("names_patent_assignees.csv", ["person_name"], "leuven_id"),
    "Chicago, joined": lambda: public(
        "records_chicago_sites.csv.gz", ["site", "address"], "entity_id"
    ),
    "DBLP-ACM": _PAPERS,
    "DBLP-ACM, source and by": lambda: _PAPERS("origin", "year"),
    "Abt-Buy": _SHOPS,
    "Abt-Buy, source": lambda: _SHOPS("shop"),
}

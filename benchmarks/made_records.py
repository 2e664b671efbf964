"""Tables with known duplicates, which are made up and then corrupted.

Each maker gives one clean record for each thing. `corrupted` adds copies with errors.
"""

import datetime
import itertools
import random
import string

import pandas as pd

SYLLABLES = [
    start + vowel + end
    for start in [*"bcdfghjklmnprstvw", "br", "ch", "st", "tr"]
    for vowel in "aeiou"
    for end in ["", "", "n", "r", "l", "s"]
]


class World:
    """Names, streets and towns, of which some are far more common than others."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.given, self.family = self.names(1500, 2, 2), self.names(20_000, 2, 3)
        self.road, self.town = self.names(4000, 2, 3), self.names(300, 2, 4)
        self.word, self.brand = self.names(3000, 2, 3), self.names(60, 2, 2)
        self.zips = {}

    def names(self, count, shortest, longest):
        rng = self.rng
        lengths = (rng.randint(shortest, longest) for _ in range(count))
        names = ["".join(rng.choices(SYLLABLES, k=length)).title() for length in lengths]
        weights = list(itertools.accumulate(1 / (rank + 10) for rank in range(count)))
        return lambda: rng.choices(names, cum_weights=weights)[0]

    def address(self):
        rng, town = self.rng, self.town()
        kind = rng.choice(["Street", "Road", "Avenue", "Lane"])
        street = f"{int(rng.paretovariate(0.7) * 9) % 900 + 1} {self.road()} {kind}"
        first = self.zips.setdefault(town, rng.randrange(10_000, 99_000))
        return {"street": street, "town": town, "zip": first + rng.randrange(4)}

    def person(self, family):
        rng, given = self.rng, self.given()
        return {
            "given": given,
            "family": family,
            "born": datetime.date(1935, 1, 1) + datetime.timedelta(rng.randrange(27_000)),
            "sex": "FM"[len(given) % 2],
            "email": f"{given}.{family}{rng.randrange(100)}@example.org".lower(),
            "phone": f"555-{rng.randrange(1000):03}-{rng.randrange(10_000):04}",
            "height": rng.randrange(150, 200),
        }


def people(world):
    return [world.person(world.family()) | world.address()]


def households(world):
    family, address = world.family(), world.address()
    return [world.person(family) | address for _ in range(world.rng.randint(1, 5))]


def firms(world):
    rng = world.rng
    trade = rng.choice(["Logistics", "Bakery", "Consulting", "Motors", "Dental Care", "Foods"])
    name = f"{world.family()} {world.word()} {trade} {rng.choice(['Ltd', 'Inc', 'LLC'])}"
    return [
        {"name": name, "trade": trade, "phone": world.person("")["phone"]} | world.address()
        for _ in range(rng.choice([1, 1, 1, 2, 3, 8]))
    ]


def products(world):
    rng, brand, line = world.rng, world.brand(), f"{world.word()} {world.word()}"
    kind = rng.choice(["Cordless Drill", "Kettle", "Desk Lamp", "Monitor", "Backpack", "Router"])
    return [
        {
            "title": f"{brand} {line} {kind} {rng.choice('ABCX')}{model}",
            "brand": brand,
            "kind": kind,
            "price": round(rng.lognormvariate(4, 1), 2),
        }
        for model in rng.sample(range(100, 1000), rng.randint(1, 4))
    ]


def mistyped(rng, cell):
    if isinstance(cell, datetime.date):
        return cell.replace(day=rng.randint(1, 28))
    if isinstance(cell, float):
        return round(cell * rng.uniform(0.9, 1.1), 2)
    if isinstance(cell, int):
        return cell + rng.choice([-1, 1]) * 10 ** rng.randrange(2)
    words, at = cell.split(), rng.randrange(len(cell))
    if len(words) > 2 and rng.random() < 0.3:
        return " ".join(rng.choice([words[:-1], [*words[:-1], words[-1][:2] + "."]])).upper()
    char = rng.choice(string.digits if cell[at].isdigit() else string.ascii_lowercase)
    before, after = cell[:at], cell[at + 1 :]
    transposed = before + after[:1] + cell[at] + after[1:]
    return rng.choice(
        [before + char + after, before + after, before + char + cell[at:], transposed]
    )


def corrupted(maker, columns, n, copies=0.3, errors=0.2, seed=0):
    """A frame of n rows, and each row's thing. `copies` is the chance of each further copy.

    A copy's cell is mistyped with the chance `errors`, and less often missing, replaced or swapped.
    """
    world = World(seed)
    rng, rows, truth = world.rng, [], []
    originals = itertools.chain.from_iterable(maker(world) for _ in itertools.count())
    for thing, record in enumerate(originals):
        rows.append({name: record[name] for name in columns})
        while rng.random() < copies:
            copy = {name: record[name] for name in columns}
            for name, cell in copy.items():
                luck = rng.random()
                if luck < errors:
                    copy[name] = mistyped(rng, cell)
                elif luck < 1.25 * errors and len(columns) > 3:
                    copy[name] = None
                elif luck < 1.35 * errors and len(columns) > 3:
                    copy[name] = maker(world)[0][name]
            if {"given", "family"} <= copy.keys() and rng.random() < errors / 5:
                copy["given"], copy["family"] = copy["family"], copy["given"]
            rows.append(copy)
        truth += [thing] * (len(rows) - len(truth))
        if len(rows) >= n:
            break
    order = rng.sample(range(n), n)
    return pd.DataFrame([rows[i] for i in order]), [truth[i] for i in order]

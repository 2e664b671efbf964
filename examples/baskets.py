"""Find shopping habits in made-up baskets, and leave the odd baskets out."""

import random
from collections import Counter

import gdbscan as gd

HABITS = [
    ["bread", "butter", "jam", "eggs", "coffee", "milk"],
    ["pasta", "tomatoes", "basil", "parmesan", "olive oil", "wine"],
    ["nappies", "wipes", "baby food", "bananas", "milk", "coffee"],
]
SHELVES = sorted({item for habit in HABITS for item in habit}) + [f"item {i}" for i in range(200)]

rng = random.Random(0)
baskets = [{*rng.sample(rng.choice(HABITS), 5), rng.choice(SHELVES)} for _ in range(900)]
baskets += [set(rng.sample(SHELVES, 6)) for _ in range(100)]

result = gd.dbscan(baskets, eps=0.5, min_samples=10)  # sets get the Jaccard distance
print(result)
for cluster in result.clusters():
    counts = Counter(item for basket in cluster for item in basket)
    usual = sorted(item for item, count in counts.items() if count > len(cluster) / 2)
    print(f"{len(cluster)} baskets: {', '.join(usual)}")

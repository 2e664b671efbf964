"""Group made-up support tickets by the cosine distance of their embeddings.

`embed` stands in for a text model, so that nothing is downloaded. With a real one, pass its
matrix in the same way.
"""

import random
import zlib

import numpy as np

import gdbscan as gd

TOPICS = [
    "cannot log in password reset link expired",
    "charged twice refund my card payment invoice",
    "parcel late tracking number shows no delivery",
]
ODD = ["do you sell gift vouchers", "your logo looks like a duck", "is the shop open on sundays"]


def embed(text, dimensions=384):
    """The sum of a fixed random vector for each word."""
    seeds = (zlib.crc32(word.encode()) for word in text.split())
    return sum(np.random.default_rng(seed).standard_normal(dimensions) for seed in seeds)


rng = random.Random(0)
tickets = [
    " ".join([rng.choice(["hello", "help", "urgent"]), *rng.sample(rng.choice(TOPICS).split(), 5)])
    for _ in range(300)
] + ODD
vectors = np.array([embed(ticket) for ticket in tickets], np.float32)

# A cosine similarity of at least 0.7 is a distance of at most 0.3.
result = gd.dbscan(vectors, eps=0.3, min_samples=5, metric="cosine")
print(result)
for label, row in enumerate(result.representatives()):
    print(f"{np.sum(result.labels == label)} tickets like: {tickets[row]}")
print("Alone:", [tickets[row] for row in np.flatnonzero(result.labels == -1)])

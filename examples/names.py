"""Find the spellings of each firm's name, and total the orders under the commonest one."""

import csv
from collections import Counter
from pathlib import Path

import gdbscan as gd

with Path(__file__).with_name("companies.csv").open(encoding="utf-8", newline="") as file:
    rows = list(csv.DictReader(file))
names = [row["name"] for row in rows]

result = gd.dbscan(names, eps=0.1, min_samples=2, metric="jaro_winkler", key=gd.text.clean)
print(result)
for spellings in result.clusters():
    print(" | ".join(dict.fromkeys(spellings)))

orders = Counter()
for row, firm in zip(rows, result.canonical(), strict=True):
    orders[firm] += int(row["orders"])
print("\nMost orders:")
for firm, total in orders.most_common(3):
    print(f"{total:4} {firm}")

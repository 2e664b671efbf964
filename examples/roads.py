"""Find accident black spots in a made-up town, by distance along its streets.

Two of them face each other across a river. A straight line joins them; the streets do not.
"""

import random

import networkx as nx

import gdbscan as gd

BLOCK, RIVER = 50, 14  # metres between junctions; the last street on the west bank

rng = random.Random(0)
town = nx.grid_2d_graph(30, 30)
town.remove_edges_from(((RIVER, y), (RIVER + 1, y)) for y in range(30) if y not in (2, 27))
nx.set_edge_attributes(town, BLOCK, "metres")
for x, y in town:
    is_risky = abs(y - 15) <= 1 and RIVER - 1 <= x <= RIVER + 2
    accidents = rng.randint(3, 6) if is_risky else int(rng.random() < 0.05)
    town.add_node((x, y), accidents=accidents, position=(x * BLOCK, y * BLOCK))

along = gd.metric("shortest_path", weight="metres")
for name, options in [("In a line", {"key": "position"}), ("By street", {"metric": along})]:
    result = gd.dbscan(town, eps=100, min_samples=20, weights="accidents", **options)
    print(f"{name}: {result}")
    for spot, centre in zip(result.clusters(), result.representatives(), strict=True):
        total = sum(town.nodes[junction]["accidents"] for junction in spot)
        print(f"  {total} accidents around the junction {list(town)[centre]}")

"""Find the clubs in a made-up social network, and the people who link them or belong to none."""

import random

import networkx as nx

import gdbscan as gd

CLUBS = ["choir", "chess", "rowing", "theatre"]

rng = random.Random(0)
people = nx.planted_partition_graph(len(CLUBS), 20, p_in=0.7, p_out=0.01, seed=0)
people = nx.relabel_nodes(people, lambda i: f"{CLUBS[i // 20]} {i % 20}")
members = list(people)
for visitor in ["caretaker", "reporter"]:
    people.add_edges_from((visitor, member) for member in rng.sample(members, 8))
people.add_edges_from((f"guest {i}", rng.choice(members)) for i in range(3))

result = gd.scan(people, similarity=0.5, min_samples=4)
print(result)
for community in result.clusters():
    print(f"{len(community)} people from: {', '.join(sorted({p.split()[0] for p in community}))}")
for person, role in zip(people, result.roles, strict=True):
    if role in ("hub", "outlier"):
        print(f"{person}: {role}")
print(f"Modularity {nx.community.modularity(people, result.clusters(singletons=True)):.2f}")

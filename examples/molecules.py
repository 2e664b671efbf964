"""Group small molecules by their structure, in two ways."""

import networkx as nx

import gdbscan as gd

BENZENE = "0:1 1:2 2:3 3:4 4:5 5:0"

# Atoms without hydrogen, then bonds between their positions: - single, = double, : aromatic.
MOLECULES = {
    "butanol": ("O C C C C", "0-1 1-2 2-3 3-4"),
    "pentanol": ("O C C C C C", "0-1 1-2 2-3 3-4 4-5"),
    "hexanol": ("O C C C C C C", "0-1 1-2 2-3 3-4 4-5 5-6"),
    "toluene": ("C C C C C C C", f"{BENZENE} 0-6"),
    "phenol": ("C C C C C C O", f"{BENZENE} 0-6"),
    "aniline": ("C C C C C C N", f"{BENZENE} 0-6"),
    "chlorobenzene": ("C C C C C C Cl", f"{BENZENE} 0-6"),
    "glycine": ("N C C O O", "0-1 1-2 2=3 2-4"),
    "alanine": ("N C C O O C", "0-1 1-2 2=3 2-4 1-5"),
    "serine": ("N C C O O C O", "0-1 1-2 2=3 2-4 1-5 5-6"),
    "cysteine": ("N C C O O C S", "0-1 1-2 2=3 2-4 1-5 5-6"),
    "chloroform": ("C Cl Cl Cl", "0-1 0-2 0-3"),
}


def molecule(name, atoms, bonds):
    graph = nx.Graph(name=name)
    graph.add_nodes_from((at, {"element": atom}) for at, atom in enumerate(atoms.split()))
    graph.add_edges_from((int(u), int(v), {"bond": bond}) for u, bond, v in bonds.split())
    return graph


graphs = [molecule(name, *formula) for name, formula in MOLECULES.items()]
labels = {"node_attr": "element", "edge_attr": "bond"}

for title, metric, eps in [
    ("Alike around their atoms", gd.metric("weisfeiler_lehman", rounds=1, **labels), 0.4),
    ("Two edits apart", gd.metric("graph_edit", **labels), 2),
]:
    result = gd.dbscan(graphs, eps, min_samples=2, metric=metric)
    print(f"{title}: {result}")
    for cluster in result.clusters():
        print("   ", ", ".join(graph.name for graph in cluster))

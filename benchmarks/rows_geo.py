"""Polygons, against Shapely's STRtree and scikit-learn. They need the plugin gdbscan-geo."""

import importlib.util
from functools import partial

import numpy as np
from harness import Claim, Race, peak_bytes
from peers import same_clusters, sklearn_on_graph

import gdbscan as gd

MIN_SAMPLES = 5
LINEAR_BYTES = 600e6


def polygons(n, vertices, area_each):
    """Irregular polygons about 1.3 across: half of them in towns, and half scattered."""
    if importlib.util.find_spec("gdbscan_geo") is None:
        raise FileNotFoundError("plugins/gdbscan-geo is not installed")
    import shapely

    rng = np.random.default_rng(0)
    side = (n * area_each) ** 0.5
    centres = rng.random((n, 2)) * side
    towns = centres[rng.integers(200, size=n // 2)]
    centres[n // 2 :] = towns + rng.normal(size=towns.shape) * side / 100
    angles = np.linspace(0, 2 * np.pi, vertices, endpoint=False)
    lobes = 0.3 * np.sin(3 * angles + rng.random((n, 1)) * 2 * np.pi)
    jitter = rng.random((n, vertices)) * min(0.3, 4 / vertices)
    radii = rng.uniform(0.3, 1, (n, 1)) * (1 + lobes + jitter)
    outlines = np.stack([radii * np.cos(angles), radii * np.sin(angles)], axis=-1)
    return shapely.polygons(centres[:, None] + outlines)


def peer(geometries, least, weights=None, **query):
    import shapely
    from scipy import sparse

    p, q = shapely.STRtree(geometries).query(geometries, **query)
    graph = sparse.csr_matrix((np.ones(len(p), np.float32), (p, q)), (len(geometries),) * 2)
    return sklearn_on_graph(graph, least, weights)


def by_area(geometries, total):
    return gd.cluster(geometries, gd.neighborhood("intersects"), gd.core("min_area", total))


def intersecting(n, vertices):
    geometries = polygons(n, vertices, area_each=10)
    import shapely

    return Race(
        lambda: by_area(geometries, 8),
        lambda: peer(geometries, 8, shapely.area(geometries), predicate="intersects"),
        same_clusters,
        1,
    )


def within(n, vertices, eps):
    geometries = polygons(n, vertices, area_each=10)
    return Race(
        lambda: gd.dbscan(geometries, eps, MIN_SAMPLES),
        lambda: peer(geometries, MIN_SAMPLES, predicate="dwithin", distance=eps),
        same_clusters,
        1,
    )


def dense(n):
    """Each polygon meets thousands of others, whose pairs would take gigabytes."""
    geometries = polygons(n, 8, area_each=0.005)

    def judge(result):
        peak = peak_bytes()
        is_right = result.n_clusters == 1 and result.is_core.all()
        return f"{peak / 1e6:.0f} MB", f"{LINEAR_BYTES / 1e6:.0f} MB", peak < LINEAR_BYTES, is_right

    return Claim(lambda: by_area(geometries, 8), judge)


PEER = "(STRtree and scikit-learn)"
ROWS = {
    f"Polygons, 100k of 8 vertices, intersection and area {PEER}": partial(intersecting, 10**5, 8),
    f"Polygons, 100k of 8 vertices, within a distance {PEER}": partial(within, 10**5, 8, 0.5),
    f"Polygons, 10k of 300 vertices, within a distance {PEER}": partial(within, 10**4, 300, 0.5),
    "Polygons, 100k in a heap, memory": partial(dense, 10**5),
}

"""The definitions, written out. Slow, and shared with nothing in the package."""

UNCLASSIFIED, NOISE = None, -1


def paper_gdbscan(objects, npred, min_weight):
    """The pseudo-code of Sander, Ester, Kriegel and Xu (1998), line by line, over row numbers.

    `npred(p, q)` and `min_weight(p, neighbours)` take rows. One departure: the paper's first
    `changeClIds(seeds, ClId)` would take border objects away from earlier clusters.
    """
    cl_id = [UNCLASSIFIED] * len(objects)

    def neighborhood(p):
        return [q for q in range(len(objects)) if p == q or npred(p, q)]

    def expand_cluster(obj, cluster_id):
        seeds = neighborhood(obj)
        if not min_weight(obj, seeds):
            cl_id[obj] = NOISE
            return False
        for p in seeds:
            if cl_id[p] in (UNCLASSIFIED, NOISE):
                cl_id[p] = cluster_id
        seeds.remove(obj)
        while seeds:
            current = seeds[0]
            result = neighborhood(current)
            if min_weight(current, result):
                for p in result:
                    if cl_id[p] in (UNCLASSIFIED, NOISE):
                        if cl_id[p] is UNCLASSIFIED:
                            seeds.append(p)
                        cl_id[p] = cluster_id
            seeds.remove(current)
        return True

    cluster_id = 0
    for obj in range(len(objects)):
        if cl_id[obj] is UNCLASSIFIED and expand_cluster(obj, cluster_id):
            cluster_id += 1
    return cl_id, [bool(min_weight(p, neighborhood(p))) for p in range(len(objects))]


def expected(near, min_weight, border="nearest", distance=None, values=None):
    """Labels and cores for a matrix of who is near whom, under each border rule.

    A function as `border` takes a row and its cores' rows. Ties go to the least of `values`.
    """
    rows = range(len(near))
    near = [[bool(flag) for flag in row] for row in near]
    labels, is_core = paper_gdbscan(rows, lambda p, q: near[p][q], min_weight)
    for p in rows:
        cores = [q for q in rows if is_core[q] and near[p][q]]
        if is_core[p] or not cores or border == "first":
            continue
        if border == "noise":
            labels[p] = NOISE
            continue
        if callable(border):
            labels[p] = labels[border(p, cores)]
            continue
        ties = [(0 if distance is None else distance[p][q], values and values[q], q) for q in cores]
        labels[p] = labels[min(ties)[-1]]
    return labels, is_core


def expected_dbscan(distance, eps, min_samples, border="nearest", values=None, weights=None):
    def min_weight(p, near):
        return (len(near) if weights is None else sum(weights[q] for q in near)) >= min_samples

    return expected(distance <= eps, min_weight, border, distance, values)


def outcome(result):
    return result.labels.tolist(), result.is_core.tolist()

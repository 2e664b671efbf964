import ast
import doctest
import pickle
import subprocess
import sys
import tracemalloc
from pathlib import Path

import gdbscan_geo
import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import pytest
import shapely
from gdbscan_geo import Intersects, MinArea
from scipy.sparse.csgraph import connected_components
from shapely import LineString, MultiPolygon, Point, Polygon, box

import gdbscan as gd
from gdbscan.testing import check_core, check_index, check_metric, check_neighborhood

ROOT = Path(__file__).parents[1]
GEOD = pyproj.Geod(ellps="WGS84")


def shapes(n, side, seed=0):
    """All kinds of geometry, on a grid of whole numbers so that many touch, tie or are equal."""
    rng = np.random.default_rng(seed)
    kinds = [
        lambda x, y, w, h: box(x, y, x + w, y + h),
        lambda x, y, w, h: Point(x, y),
        lambda x, y, w, h: LineString([(x, y), (x + 2 * w, y - h)]),
        lambda x, y, w, h: Polygon([(x, y), (x + w, y), (x, y + h)]),
        lambda x, y, w, h: box(x, y, x + 5, y + 5) - box(x + 1, y + 1, x + 4, y + 4),
        lambda x, y, w, h: MultiPolygon([box(x, y, x + 1, y + 1), box(x + 6, y, x + 7, y + h)]),
    ]
    corners, sizes = rng.integers(side, size=(n, 2)), rng.integers(1, 4, size=(n, 2))
    made = [kinds[i % len(kinds)](*corners[i], *sizes[i]) for i in range(n)]
    made[3::41] = [None] * len(made[3::41])
    made[5::37] = [Polygon()] * len(made[5::37])
    made[-4:] = made[:4]
    return made


def places(n):
    """Points around both poles, the antimeridian and the origin, with copies and missing ones."""
    rng = np.random.default_rng(0)
    centres = np.array([[180, 0], [-180, 0], [0, 0], [0, 89.99], [180, 89.99], [30, -89.99]])
    xy = centres[rng.integers(6, size=n)] + rng.integers(-10, 11, size=(n, 2)) / 1000
    points = shapely.points(xy)
    points[[3, 9]], points[7], points[-3:] = None, Point(), points[:3]
    return gpd.GeoSeries(points, crs="EPSG:4326")


def planar_distances(first, second):
    return shapely.distance(np.array(first, object)[:, None], np.array(second, object))


def geodesic_distances(first, second):
    x1, x2 = np.meshgrid(first.x, second.x, indexing="ij")
    y1, y2 = np.meshgrid(first.y, second.y, indexing="ij")
    return GEOD.inv(x1, y1, x2, y2)[2]


def assert_is_gdbscan(result, near, weights, total):
    """The definition, from the matrix of which rows are neighbours."""
    near = near | np.eye(len(near), dtype=bool)
    is_core = near @ weights >= total
    assert np.array_equal(result.is_core, is_core)
    count, components = connected_components(near[np.ix_(is_core, is_core)])
    assert result.n_clusters == count > 1
    assert np.array_equal(result.labels[is_core], components)
    for row in np.flatnonzero(~is_core):
        assert result.labels[row] in (set(result.labels[near[row] & is_core]) or {-1})


def assert_same_hierarchy(data, distances, **options):
    """Against the matrix, in which the rows that have no distances are left out."""
    present = ~np.isnan(distances.diagonal())
    result = gd.hdbscan(data, 5, **options)
    wanted = gd.hdbscan(distances[np.ix_(present, present)], 5, metric="precomputed")
    assert wanted.n_clusters > 1
    assert (result.labels[~present] == -1).all()
    assert np.array_equal(result.labels[present], wanted.labels)
    heights, wanted_heights = (each.hierarchy.to_linkage()[:, 2] for each in (result, wanted))
    np.testing.assert_allclose(heights[: len(wanted_heights)], wanted_heights, rtol=1e-12)


# The kit for plugins.


def test_the_metric_and_the_index_pass_the_checks():
    check_metric("geometry", shapes(80, 25))
    check_index("strtree", shapes(120, 40))
    check_index("strtree", shapes(120, 40), radii=[np.inf])


def test_the_geodesic_metric_passes_the_checks():
    check_metric("geometry", places(60))
    check_metric(gd.metric("geometry", crs=4326), list(places(60)))
    check_index("auto", places(60))


@pytest.mark.parametrize("index", ["strtree", "brute"])
def test_intersects_passes_the_checks(index):
    def meet(a, b):
        return bool(shapely.intersects(a, b))

    present = [shape for shape in shapes(100, 25) if shape]
    check_neighborhood(Intersects(index=index), present, meet)
    check_neighborhood(Intersects(index=index), shapes(100, 25))


def test_min_area_passes_the_checks():
    def is_large(shape, near):
        return sum(other.area for other in near if other) >= 40

    check_core(gd.core("min_area", 40), shapes(80, 25), is_large)


# The definitions.


@pytest.mark.parametrize(("n", "side"), [(300, 90), (3200, 300)])
def test_the_papers_polygons(n, side):
    geometries = np.array(shapes(n, side), object)
    near = np.zeros((n, n), bool)
    near[*shapely.STRtree(geometries).query(geometries, "intersects")] = True
    result = gd.cluster(geometries, Intersects(index="strtree"), MinArea(20), n_jobs=2)
    assert_is_gdbscan(result, near, np.nan_to_num(shapely.area(geometries)), 20)


@pytest.mark.parametrize("eps", [0, 1, 2.5])
def test_dbscan_and_predict_follow_shapelys_distance(eps):
    old, new = shapes(400, 110), shapes(100, 110, seed=1)
    result = gd.dbscan(old, eps, 3, index="strtree")
    assert_is_gdbscan(result, planar_distances(old, old) <= eps, np.ones(400), 3)
    to_cores = np.fmin(planar_distances(new, old)[:, result.is_core], np.inf)
    for label, distances in zip(result.predict(new), to_cores, strict=True):
        is_nearest = (distances == distances.min()) & (distances <= eps)
        assert label in (set(result.labels[result.is_core][is_nearest]) or {-1})


@pytest.mark.parametrize("eps", [0, 1, 2.5])
def test_geometries_of_many_vertices_follow_the_same_distance(eps):
    geometries = shapely.segmentize(shapes(60, 40), 0.02)
    result = gd.dbscan(geometries, eps, 2, index="strtree")
    assert_is_gdbscan(result, planar_distances(geometries, geometries) <= eps, np.ones(60), 2)
    space = gd.metric("geometry").bind(gd.Data(geometries))
    p, q = np.triu_indices(60)
    assert np.array_equal(space.test(p, q, eps), space.distances(p, q, eps) <= eps)


def test_hdbscan_finds_the_edges_between_large_and_distant_groups():
    rng = np.random.default_rng(0)
    centres = np.array([[0, 0], [900, 900], [0, 700], [2000, 100]]).repeat([400, 350, 300, 8], 0)
    x, y = (centres + rng.normal(size=centres.shape) * 20).T
    geometries = [*shapely.box(x, y, x + rng.random(len(x)), y + 1), None]
    distances = planar_distances(geometries, geometries)
    assert_same_hierarchy(geometries, distances, index="strtree")
    result = gd.hdbscan(geometries, 100)
    assert result.predict([Point(900, 900), None]).tolist() == [result.labels[400], -1]


def test_ties_do_not_depend_on_the_order_of_rows():
    geometries = np.array(shapes(300, 80), object)
    order = np.random.default_rng(0).permutation(300)
    labels = gd.cluster(geometries, Intersects(), MinArea(30)).labels[order]
    shuffled = gd.cluster(geometries[order], Intersects(), MinArea(30)).labels
    assert np.array_equal(labels[:, None] == labels, shuffled[:, None] == shuffled)


def test_memory_stays_linear_when_all_pairs_intersect():
    x = np.linspace(0, 1, 4000)
    geometries = shapely.box(x, x, x + 2, x + 2)
    gd.cluster(geometries, Intersects(index="strtree"), MinArea(100))  # This loads the kernels.
    tracemalloc.start()
    result = gd.cluster(geometries, Intersects(index="strtree"), MinArea(100), n_jobs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert not result.labels.any()
    assert peak < 64e6  # The 16 million pairs would take 256 MB.


# Containers.


def test_every_container_gives_the_same_result():
    geometries = shapes(100, 50)
    series = gpd.GeoSeries(geometries, crs=25832, index=np.arange(100)[::-1])
    frame = gpd.GeoDataFrame({"centre": series.centroid, "n": 1, "plot": series}, geometry="plot")
    records = [{"plot": shape} for shape in geometries]
    inputs = [
        (series, None),
        (series.array, None),
        (series.to_numpy(), None),
        (pd.Series(geometries, dtype=object).fillna(pd.NA), None),
        (frame, None),
        (frame.set_geometry("centre"), "plot"),
        (pd.DataFrame(frame[["n", "plot"]]), None),
        (records, "plot"),
    ]
    by_distance = gd.dbscan(geometries, 1, 3).labels
    by_area = gd.cluster(geometries, Intersects(), MinArea(20)).labels
    assert by_distance.max() > 0 < by_area.max()
    for data, key in inputs:
        assert np.array_equal(gd.dbscan(data, 1, 3, key=key).labels, by_distance)
        assert np.array_equal(gd.cluster(data, Intersects(), MinArea(20), key=key).labels, by_area)
        assert np.array_equal(gd.cluster(data, Intersects(key), MinArea(20, key)).labels, by_area)


def test_predicates_combine_with_columns():
    plots = [box(x, 0, x + 1, 1) for x in range(4)]
    frame = gpd.GeoDataFrame({"crop": list("aabb"), "storeys": [1, 1, 1, 2]}, geometry=plots)
    result = gd.cluster(frame, Intersects() & gd.Same("crop"), MinArea(3), weights="storeys")
    assert result.labels.tolist() == [-1, -1, 0, 0]
    assert result.predict(frame).tolist() == [-1, -1, 0, 0]
    assert pickle.loads(pickle.dumps(result)).predict(frame).tolist() == [-1, -1, 0, 0]
    assert isinstance(result.to_frame(), gpd.GeoDataFrame)


def test_a_saved_result_predicts_once_it_has_its_data_again(tmp_path):
    frame = gpd.GeoDataFrame(geometry=shapes(100, 50), crs=25832)
    result = gd.cluster(frame, Intersects(), MinArea(20))
    result.save(tmp_path / "plots.gdbscan")
    loaded = gd.load(tmp_path / "plots.gdbscan", data=frame)
    new = shapes(30, 50, seed=1)
    assert np.array_equal(loaded.predict(new), result.predict(new))


def test_the_input_is_not_changed():
    geometries = np.array(shapes(100, 30), object)
    shapely.prepare(geometries[::2])
    before, were_prepared = list(geometries), shapely.is_prepared(geometries)
    result = gd.cluster(geometries, Intersects(), MinArea(20))
    assert all(a is b for a, b in zip(before, geometries, strict=True))
    assert np.array_equal(shapely.is_prepared(geometries), were_prepared)
    unprepared = gd.cluster(shapes(100, 30), Intersects(), MinArea(20))
    assert np.array_equal(result.labels, unprepared.labels)


@pytest.mark.parametrize("crs", [None, 4326])
@pytest.mark.parametrize("geometries", [[], [None] * 6, [Polygon(), None] * 3])
def test_nothing_but_empty_geometries_is_noise(geometries, crs):
    series = gpd.GeoSeries(geometries, crs=crs)
    noise = [-1] * len(geometries)
    assert gd.dbscan(series, np.inf, 2, metric="geometry").labels.tolist() == noise
    assert gd.hdbscan(series, 2, metric="geometry").labels.tolist() == noise
    assert gd.cluster(series, Intersects(index="strtree"), MinArea(1)).labels.tolist() == noise


def test_bad_input_is_named():
    with pytest.raises(TypeError, match=r"row 1 .*from_wkt"):
        gd.dbscan([Point(0, 0), "POINT (0 1)"], 1)
    with pytest.raises(ValueError, match=r"row 1 .*not finite"):
        gd.dbscan([Point(0, 0), Point(np.inf, 1)], 1)
    two = pd.DataFrame({"a": gpd.GeoSeries([Point(0, 0)]), "b": gpd.GeoSeries([Point(0, 0)])})
    with pytest.raises(ValueError, match="Pick one with key="):
        gd.dbscan(two, 1)
    with pytest.raises(TypeError, match="least area must be a number"):
        MinArea("1 ha")
    with pytest.raises(ValueError, match="only Shapely geometries"):
        gd.dbscan([[0, 0], [1, 1]], 1, index="strtree")


# Longitude and latitude.


def test_points_are_measured_in_metres():
    points = places(300)
    distances = geodesic_distances(points, points)
    result = gd.dbscan(points, 400, 4)
    assert_is_gdbscan(result, distances <= 400, np.ones(300), 4)
    assert np.array_equal(result.predict(list(points)), result.labels)
    scattered = points.copy()
    scattered[10:] = shapely.points(np.random.default_rng(0).normal(size=(290, 2)) % 3)
    assert_same_hierarchy(scattered, geodesic_distances(scattered, scattered))


def test_grads_are_not_taken_for_degrees():
    points = gpd.GeoSeries.from_xy([0, 0], [50, 51], crs="EPSG:4807")  # A grad is 100 km.
    assert gd.dbscan(points, 100_100, 2).n_clusters == 1
    assert gd.dbscan(points, 99_900, 2).n_clusters == 0


def test_areas_are_in_square_metres():
    frame = box(10, 60, 10.01, 60.01) - box(10.002, 60.002, 10.008, 60.008)
    both = MultiPolygon([frame.reverse(), box(11, 60, 11.01, 60.01)])
    nested = shapely.GeometryCollection([both, LineString([(0, 0), (1, 0), (1, 1)])])
    for geometry in frame, both, nested:
        series = gpd.GeoSeries([geometry], crs=4326)
        [area] = series.to_crs("EPSG:6933").area  # This projection keeps areas.
        assert gd.cluster(series, Intersects(), MinArea(0.999 * area)).n_clusters == 1
        assert gd.cluster(series, Intersects(), MinArea(1.001 * area)).n_clusters == 0


def test_what_cannot_be_measured_in_metres_is_refused():
    with pytest.raises(ValueError, match=r"row 1 .*to_crs"):
        gd.dbscan(gpd.GeoSeries([Point(0, 0), box(0, 0, 1, 1)], crs=4326), 1)
    with pytest.raises(ValueError, match="past a pole"):
        gd.dbscan(gpd.GeoSeries([Point(35, 139)], crs=4326), 1)
    geographic = gpd.GeoSeries([Point(9, 50)], crs=4326)
    with pytest.raises(ValueError, match=r"to_crs\('EPSG:25832'\)"):
        gd.dbscan(geographic.to_crs(25832), 1, 1).predict(geographic)
    with pytest.raises(ValueError, match="had no CRS"):
        gd.dbscan([Point(9, 50)], 1, 1).predict(geographic)


@pytest.mark.parametrize("as_frame", [False, True])
def test_incremental_keeps_the_crs(as_frame):
    points = places(120)
    data = gpd.GeoDataFrame({"n": 1, "place": points}, geometry="place") if as_frame else points
    model = gd.Incremental(400, 3)
    for start in range(0, 120, 10):
        model.add(data.iloc[start : start + 10])
    model.remove(range(70))
    wanted = gd.dbscan(points[70:], 400, 3)
    assert wanted.n_clusters > 1
    assert np.array_equal(model.result().labels, wanted.labels)
    assert np.array_equal(model.result().predict(data), wanted.predict(points))
    with pytest.raises(ValueError, match="CRS"):
        model.add(data.set_crs(25832, allow_override=True))


def test_dask_needs_the_crs_to_be_named():
    dd = pytest.importorskip("dask.dataframe")
    points = places(100)
    collection = dd.from_pandas(pd.Series(points.array), npartitions=2)
    with pytest.raises(ValueError, match="without their CRS"):
        gd.dbscan(collection, 400, 3)
    result = gd.dbscan(collection, 400, 3, metric=gd.metric("geometry", crs=4326))
    assert np.array_equal(result.labels.compute(), gd.dbscan(points, 400, 3).labels)


# The plugin as a package.


def test_the_examples_run():
    assert doctest.testfile(str(ROOT / "README.md"), module_relative=False).failed == 0
    assert doctest.testmod(gdbscan_geo).failed == 0


def test_only_public_names_are_imported():
    for path in (ROOT / "gdbscan_geo").glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                assert node.module.partition(".")[0] != "gdbscan"
            elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "gd":
                assert node.attr in gd.__all__


def test_other_runs_do_not_import_shapely():
    code = "import sys, gdbscan; gdbscan.dbscan([{1}, {2}], 0.5); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "gdbscan_geo" in loaded
    assert "shapely" not in loaded

"""Find aftershock sequences in a made-up catalogue: quakes within 100 km and 30 days."""

import numpy as np
import pandas as pd

import gdbscan as gd

# Two sequences share a place, and two share a time, so neither ball alone tells them apart.
MAIN_SHOCKS = [(38.0, 142.0, 400), (38.0, 142.0, 2500), (-35.0, -73.0, 2500)]

rng = np.random.default_rng(0)
background = rng.uniform([-60, -180, 0], [60, 180, 3650], (2000, 3))
aftershocks = [
    np.column_stack([rng.normal((latitude, longitude), 0.4, (80, 2)), day + rng.exponential(9, 80)])
    for latitude, longitude, day in MAIN_SHOCKS
]
quakes = pd.DataFrame(np.vstack([background, *aftershocks]), columns=["lat", "lon", "day"])

near = gd.Ball(100, "haversine", key=["lat", "lon"]) & gd.Ball(30, key="day")
result = gd.cluster(quakes, near, gd.MinPoints(5))
print(result)
for label in range(result.n_clusters):
    sequence = quakes[result.labels == label]
    print(
        f"{len(sequence)} quakes near ({sequence.lat.median():.0f}, {sequence.lon.median():.0f}), "
        f"days {sequence.day.min():.0f} to {sequence.day.max():.0f}"
    )

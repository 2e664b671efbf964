"""Find urban areas among made-up towns: places with 100,000 people within 10 km."""

import numpy as np
import pandas as pd

import gdbscan as gd

# One region lies across the date line, and one has many places but few people.
REGIONS = {"Alder": (48.1, 11.6, 9000), "Birch": (-16.8, 180.0, 6000), "Cedar": (61.0, 9.0, 150)}

rng = np.random.default_rng(0)
towns = pd.DataFrame(
    {
        "name": f"{region} {i}",
        "latitude": latitude + rng.normal(0, 0.08),
        "longitude": (longitude + rng.normal(0, 0.08) + 180) % 360 - 180,
        "population": int(rng.exponential(people)),
    }
    for region, (latitude, longitude, people) in REGIONS.items()
    for i in range(120)
)
towns.loc[len(towns)] = ["Lone City", 25.0, 55.0, 400_000]  # heavy enough by itself

result = gd.dbscan(
    towns,
    eps=10,
    min_samples=100_000,
    metric="haversine",
    key=["latitude", "longitude"],
    weights="population",
)
print(result)
for _, area in towns[result.labels >= 0].groupby(result.labels[result.labels >= 0]):
    largest = area.loc[area.population.idxmax(), "name"]
    print(f"Around {largest}: {area.population.sum():,} people in {len(area)} of the places")

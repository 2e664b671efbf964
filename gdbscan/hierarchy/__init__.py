"""Density at every radius at once: OPTICS and HDBSCAN.

Both start from core distances (`reachability`) and a minimum spanning forest (`spanning`), which
answer any cut (`density`). `hdbscan` condenses the forest (`condensed`), and `optics` puts the
rows in order (`ordering`). `by=` splits the rows into `parts`, and `where=` makes a space `masked`.
"""

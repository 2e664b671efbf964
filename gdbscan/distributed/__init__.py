"""Work on other processes: costly calls on an executor, and Dask collections in parts."""

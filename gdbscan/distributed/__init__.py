"""Work on other processes, in two ways.

With ordinary data and `executor=`, the engine runs on the caller, and only costly calls travel.
`pool` batches them into tasks, `workers` holds what runs on the far side, and `spaces` wraps a
space so that its distances are computed there.

A Dask collection is clustered in parts. `collection` makes a `task_graph` of the steps in `chunks`,
`parts` and `merging`, which exchange `tables`. `covers` and `signatures` have the ways to divide
objects into overlapping cells, and `layout` picks one and makes its cells into parts. `job` holds
the call's arguments for every task.

Both ways use `clients`, which hides the differences between a Dask client and a plain executor.
"""

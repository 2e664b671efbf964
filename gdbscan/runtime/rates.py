"""Seconds for one operation of each kind, on one core.

Every estimate of time is a count of operations times one of these. The estimates decide only which
index or method a run uses, never its result, so being right within a factor of three is enough.
"""

SIMD_LANE = 1e-11
"""One lane's share of a vector instruction, such as a multiply-add in a blocked product."""
OPERATION = 1e-9
"""A few instructions on cached data: a step of a compiled loop, or one element in a NumPy call."""
RANDOM_ACCESS = 1e-8
"""A look-up in a table that is too large for the fastest cache."""
PAIR = 1e-7
"""Listing one pair of neighbours, passing it to the engine, and counting or linking it there."""
PYTHON_CALL = 1e-6
"""A call of a short Python function, or the overhead of a NumPy call."""
SETUP = 1e-3
"""The fixed cost of a step that allocates its arrays and starts threads."""
LIBRARY_IMPORT = 0.25
"""Importing one of SciPy's larger subpackages."""
COMPILER_START = 0.5
"""Importing numba, and starting LLVM for the first kernel."""
COMPILE_LOOP = 0.5
"""Compiling one short kernel."""
COMPILE_INDEX = 3.5
"""Compiling all the kernels that one index needs for one kind of query."""

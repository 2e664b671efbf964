from gdbscan.predicates.same import Given as Given
from gdbscan.predicates.same import with_own_values as with_own_values

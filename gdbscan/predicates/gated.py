from gdbscan.predicates.cores import Gated as Gated

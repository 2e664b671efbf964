from gdbscan.predicates.cores import check_monotone as check_monotone

"""DNA and protein sequences for gdbscan: two file formats, three metrics, and UMIs.

Every run of gdbscan imports this package, so numba, Polars, Biopython and dnaio are imported only
once they are used.
"""

import gdbscan as gd
from gdbscan_bio import readers, umis
from gdbscan_bio.columnwise import Bases, TCRdist
from gdbscan_bio.reduced import ReducedAlphabet
from gdbscan_bio.substitution import Substitution
from gdbscan_bio.umis import directional

__all__ = ["Bases", "Substitution", "TCRdist", "directional"]


@gd.hookimpl
def gdbscan_metrics() -> dict[str, gd.Measure]:
    return {"tcrdist": TCRdist(), "bases": Bases(), "substitution": Substitution()}


@gd.hookimpl
def gdbscan_indexes() -> dict[str, gd.Index]:
    return {"reduced_alphabet": ReducedAlphabet()}


@gd.hookimpl
def gdbscan_methods() -> dict[str, gd.Method]:
    return {"directional": umis.METHOD}


@gd.hookimpl
def gdbscan_readers() -> dict[str, gd.Reader]:
    return {"fasta": readers.FASTA, "fastq": readers.FASTQ}

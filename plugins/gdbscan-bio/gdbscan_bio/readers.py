"""FASTA and FASTQ for the command, which has unpacked gzip and decoded the text beforehand.

Each record becomes a row with its `name` and its `sequence` in upper case. Biopython parses FASTA,
whose names may be any text, and dnaio parses FASTQ, where speed matters. If all names end in
barcodes, those become the columns `umi` (the tag of the molecule) and `cell`.
"""

import io
import re

import gdbscan as gd

Columns = dict[str, list[str | None]]

_NOT_A_LETTER = re.compile(r"[^A-Z*.\-]")
# `umi_tools extract` ends a read's id in _UMI or _CELL_UMI, and Illumina's programs in :UMI. Those
# put a + between the two halves of a dual UMI. The id is the name up to its first space. So
# "r1_AACC_GGTT x" has the cell AACC and the UMI GGTT, and "M1:7:ACGT+TTGA" the UMI ACGT+TTGA.
_BARCODES = re.compile(r"\S*?(?:_(?P<cell>[ACGTN]+))?[_:](?P<umi>[ACGTN]{4,}(?:\+[ACGTN]+)?)(?!\S)")


def read_fasta(text: str, reading: gd.Reading) -> Columns:
    """A row for each record: a line that starts with >, and the lines of its sequence."""
    from Bio.SeqIO.FastaIO import SimpleFastaParser

    text = _plain(text)
    if not text.startswith(">"):  # Biopython would pass over such lines.
        raise ValueError(
            "The input does not start with >, as FASTA does. Delete what stands above the first "
            "record, or name another --format."
        )
    names, sequences = zip(*SimpleFastaParser(io.StringIO(text)), strict=True)
    return _columns(list(names), list(sequences))


def read_fastq(text: str, reading: gd.Reading) -> Columns:
    """A row for each record of four lines: @name, sequence, + and qualities."""
    import dnaio

    content = _plain(text).encode()
    if content.count(b"\n") % 4 == 2 and content.endswith(b"\n+"):
        content += b"\n\n"  # Trimming has emptied the last read, so its qualities are a blank line.
    names = []
    sequences = []
    try:
        for record in dnaio.FastqReader(io.BytesIO(content)):
            names.append(record.name)
            sequences.append(record.sequence)
    except dnaio.FileFormatError as error:
        raise ValueError(
            f"{str(error).rstrip('.')}. A record has four lines: @name, sequence, + and as many "
            "qualities. Fetch the file again, or name another --format."
        ) from None
    return _columns(names, sequences)


def _plain(text: str) -> str:
    """The text with one kind of line break, and no spaces around it or at the ends of lines."""
    text = text.strip().replace("\r\n", "\n").replace("\r", "\n")
    if " \n" in text or "\t\n" in text:
        return "\n".join(map(str.rstrip, text.split("\n")))
    return text


def _columns(names: list[str], sequences: list[str]) -> Columns:
    """The table of these records. Lower case marks repeats or doubt, and means the same bases."""
    sequences = list(map(str.upper, sequences))
    if _NOT_A_LETTER.search("".join(sequences)):
        for number, (name, sequence) in enumerate(zip(names, sequences, strict=True), 1):
            if wrong := _NOT_A_LETTER.search(sequence):
                raise ValueError(
                    f"The sequence of record {number} ({name[:40]!r}) has {wrong[0]!r}, which is "
                    "no base or residue. Mend it, or name another --format."
                )
    columns: Columns = {"name": [*names], "sequence": [each or None for each in sequences]}
    return columns | _barcode_columns(names)


def _barcode_columns(names: list[str]) -> Columns:
    """The columns `umi` and `cell`, each if every name has it."""
    umis: list[str | None] = []
    cells: list[str | None] = []
    for match in map(_BARCODES.match, names):
        if match is None:
            return {}
        umis.append(match["umi"].replace("+", ""))
        cells.append(match["cell"])
    return {"cell": cells, "umi": umis} if all(cells) else {"umi": umis}


FASTA = gd.Reader(
    read_fasta, [".fasta", ".fa", ".fas", ".fna", ".faa", ".ffn"], default_column="sequence"
)
FASTQ = gd.Reader(read_fastq, [".fastq", ".fq"], default_column="sequence")

"""Detect structured file formats, so that they are not read as prose."""

import re

from jaxvec.core import signatures

_NUMBER = rb"-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?"
VECTOR_FILE_DESCRIPTION = "a file of word vectors. To continue training from them, pass it as --start."
_EXTRACT_HINT = "Extract its text first, with one document on each line."
_PARQUET_HINT = "Save it as Parquet, CSV or JSON lines."
_SIGNATURES = {
    rb"(?i)<(\?xml|!doctype|!--|html|head|body|mediawiki|tei|rss|corpus)\b": f"XML or HTML. {_EXTRACT_HINT}",
    rb'<[\w:]+(\s+[\w:-]+="[^"]*")+\s*/?>|<(\w{2,})>(?s:.*?)</\2>': f"XML or HTML. {_EXTRACT_HINT}",
    rb'\[\s*[\[{]\s*["\d{]|\[\s*"[^"\n]*"\s*[,\]]|\{\s*"[^"\n]*"\s*:': "JSON, but not with one object "
    "on each line. Save it as JSON lines, as with `jq -c '.[]'`.",
    rb"\[\s*'[^'\n]*'\s*[,\]]|\{\s*'[^'\n]*'\s*:": f"Python values. {_PARQUET_HINT}",
    rb'("([^"\\\n]|\\.)*"\r?\n)*"[^\n]*\\[un"]|\[\d+(, ?\d+)+\]\r?\n': "JSON lines whose values are no "
    'objects. Save each as {"text": ...}.',
    rb"(\w*\d \+\+\+\$\+\+\+ .*\n){3}": "a table with a long separator. Save it as CSV.",
    rb"%PDF-": f"a PDF. {_EXTRACT_HINT}",
    rb"\{\\rtf": f"an RTF document. {_EXTRACT_HINT}",
    rb"(%.*\n|\s)*\\documentclass": f"LaTeX. {_EXTRACT_HINT}",
    rb"WEBVTT|\d+\s+\d\d:\d\d:\d\d,\d+ -->": f"a file of subtitles. {_EXTRACT_HINT}",
    rb"(#.*\n)*1(-2)?(\t[^\t\n]+){9}\r?\n[12]\t": f"CoNLL-U, with a word on each line. {_EXTRACT_HINT}",
    rb"-DOCSTART-|(\S+([ \t]\S+){,3}[ \t](O|[BI]-[\w-]+)\r?\n){3}": f"CoNLL. {_EXTRACT_HINT}",
    rb"(--.*\n|/\*.*\n|\s)*(INSERT INTO|CREATE TABLE|DROP TABLE|PRAGMA) ": f"SQL. {_PARQUET_HINT}",
    rb"WARC/\d|From \S+ \w{3} \w{3} +\d+ \d\d:": f"an archive of pages or mail. {_EXTRACT_HINT}",
    rb"%YAML|(---\s+)?\w+:\r?\n +(- )?\w+:|(---\s+)?(- \w+: .*\n(  \w+: .*\n)+){2}": f"YAML. {_PARQUET_HINT}",
    rb"(?i)(%.*\n|\s)*@relation ": f"an ARFF table. {_PARQUET_HINT}",
    signatures.GIT_LFS_POINTER: signatures.GIT_LFS_DESCRIPTION,
    signatures.SQLITE: f"an SQLite database. {_PARQUET_HINT}",
    signatures.NUMPY_ARRAY: "a NumPy array. In Python, give numpy.load(path) as the corpus.",
    signatures.PICKLE: f"a pickle, which jaxvec never opens. {_PARQUET_HINT}",
    rb"Obj\x01|ORC[\0-\x1f]|\xd0\xcf\x11\xe0": f"an Avro, ORC or Office file. {_PARQUET_HINT}",
    signatures.HDF5: f"an HDF5 file. {_PARQUET_HINT}",
    signatures.ARROW_FILE: f"an Arrow file. If it holds counts, unpack it and give it alone. "
    f"If not: {_PARQUET_HINT}",
    signatures.ENCODED_CORPUS: "an encoded corpus, which must be unpacked and given as a file",
    rb"\xff{4}": f"an Arrow stream. {_PARQUET_HINT}",
}
_PATTERNS = [(re.compile(signature), description) for signature, description in _SIGNATURES.items()]


def detect_structured_format(head: bytes) -> str | None:
    """Describe the format of a file that starts with `head`, with a remedy. None means text or a table."""
    head = head[: 1 << 15].removeprefix(b"\xef\xbb\xbf").lstrip()
    if re.match(rb'\{\s*?"[^\n]*(\}\s*\n|\Z)', head) and not head.startswith((b"{\n", b"{\r")):  # JSON lines.
        return None
    if _are_vectors(head.split(b"\n", 20)[:-1]):
        return VECTOR_FILE_DESCRIPTION
    return next((description for pattern, description in _PATTERNS if pattern.match(head)), None)


def _are_vectors(lines: list[bytes]) -> bool:
    """Whether every line, except a header, contains a word and the same number of values."""
    rows = lines[1:] if lines and re.fullmatch(rb"\d+ \d+\s*", lines[0]) else lines
    is_row = (re.fullmatch(rb"(?=.*\d\.\d)\S+([ \t]%s){2,}+\s*" % _NUMBER, row) for row in rows)
    if all(re.fullmatch(rb"\S+[ \t]\d+[ \t]\S+\s*", row) for row in rows):  # These are weighted edges.
        return False
    return len(rows) > 1 and all(is_row) and len({len(row.split()) for row in rows}) == 1

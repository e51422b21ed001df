"""Detect a vector file's layout from its first bytes."""

import re
from collections import Counter
from itertools import takewhile

from jaxvec.core import signatures
from jaxvec.core.errors import InputError
from jaxvec.vectors.formats.rows import ENCODING_HINT, Layout

MAX_DIM = 100_000
_MAX_VALUES = 10**11  # That is 400 GB of float32.
_NUMBER = re.compile(rb"[-+]?(\d++[.,]?\d*+|\.\d++)(e[-+]?\d++)?|[-+]?(nan|inf|infinity)", re.IGNORECASE)
_CONTROL_CHARACTER = re.compile(rb"[\0-\x08\x0e-\x1a]")
_WORDS_FILE_HINT = "Give the list of its words with --words-file (words= in Python)."
# The signatures of unsupported file types, and the error message for each.
_UNSUPPORTED_SIGNATURES = {
    signatures.PICKLE: "a pickle, which jaxvec never opens. From gensim, export with save_word2vec_format.",
    rb"(?i)\s*<(!doctype|html|head|body|\?xml)[\s>]+[^-\d\s]": "a web page. Download the file itself.",
    signatures.GIT_LFS_POINTER: signatures.GIT_LFS_DESCRIPTION,
    signatures.NUMPY_ARRAY: f"a NumPy array, which has no words. {_WORDS_FILE_HINT}",
    rb"PAR1": "a Parquet table. Read it with pandas, and give jaxvec.WordVectors(words, matrix).",
    b"|".join([signatures.HDF5, b"GGUF", signatures.SQLITE]): "an HDF5, GGUF or SQLite file. "
    "Export it in word2vec's format.",
    rb'\s*\{\s*"[^"\n]*"\s*:': "JSON. Read it in Python, and give jaxvec.WordVectors(words, matrix).",
    rb"\d+ \d+ \d+ \d+ \d+ \d+ \S+ \S+\r?\n": "a floret table, whose rows are hashes and not words. Give "
    "floret's .vec file.",
    rb"(\xef\xbb\xbf)?(\d+ \d+\s*\n)?\S+( \d+:[-+.e\d]+)+ *\r?(\n|\Z)": "a file of sparse vectors, as "
    "index:value. jaxvec needs dense ones: reduce them with an SVD first.",
    signatures.ARROW_FILE: "a counts file, not vectors. Make vectors from it with `jaxvec train`.",
    signatures.ENCODED_CORPUS: "an encoded corpus, not vectors. Make vectors with `jaxvec train`.",
    rb"(?s).{257}ustar": "a tar archive. Unpack it first.",
    rb"(?s)([^\0].\0\0){3}(..\0\0){5}": "a fastText model of the format before 2017. Give its .vec file.",
    rb"\xff\xfe|\xfe\xff": f"UTF-16 text. {ENCODING_HINT}",
}


def detect_layout(head: bytes, name: str, encoding: str) -> tuple[Layout, bytes]:
    """Return the layout, and the remainder of `head` after any byte-order mark and header."""
    for signature, description in _UNSUPPORTED_SIGNATURES.items():
        if re.match(signature, head):
            raise InputError(f"{name} is {description}")
    head = head.removeprefix(b"\xef\xbb\xbf")
    header = re.match(rb"\s*+(\d{1,30})[ \t]+(\d{1,30})[ \t]*(\r\n?|\n|$)", head)
    # Deeplearning4j's header has a third number, a count of documents. The next line distinguishes it from a
    # row of three numbers: its value count equals the header's second number.
    extended_header = re.match(rb"(\d{1,30}) (\d{1,30}) \d+ *\r?\n(?=(.*))", head)
    if (
        extended_header
        and int(extended_header[2]) != 2
        and _count_trailing_numbers(extended_header[3]) == int(extended_header[2])
    ):
        header = extended_header
    body = head[header.end() :] if header else head
    lines = [line for line in body.splitlines()[:200] if line.strip()][:100]
    if len(lines) > 1 and body.endswith(lines[-1]) and len(body) > 1 << 16:
        lines.pop()  # The last line may be truncated where `head` ends.
    widths = [_count_trailing_numbers(line) for line in lines]
    is_text = 2 * sum(map(bool, widths)) >= len(widths)
    quoted = is_text and len(lines) > 1 and all(re.match(rb'\s*".+"\s', line) for line in lines)
    if not header:
        _check_headerless_file(name, lines, widths, is_text)
        dim = Counter(filter(None, widths)).most_common(1)[0][0]
        return Layout(name, None, dim, False, encoding, quoted), body
    row_count = int(header[1])
    dim = int(header[2])
    if not 0 < dim <= MAX_DIM or row_count * dim > _MAX_VALUES:
        raise InputError(
            f"{name}, line 1: the header claims {row_count:,} rows of {dim:,} values, which is out of "
            "range. Correct it, or copy the file again."
        )
    if is_text and widths and min(widths) > dim:
        raise InputError(
            f"{name}, line 1: the header gives {dim:,} values a row, but the rows have {min(widths):,}. "
            + (
                "Run Stanford's glove without -model 0."
                if min(widths) == 2 * dim + 2
                else "Correct the header."
            )
        )
    return Layout(name, row_count, dim, not is_text, encoding, quoted), body


def _check_headerless_file(name: str, lines: list[bytes], widths: list[int], is_text: bool) -> None:
    """Reject a file with no header if its first lines show that it is not a file of words and vectors."""
    if lines and not is_text and re.search(rb'([,;]"?-?\d[\d.,e+-]*"?){2}$', lines[-1][-100:]):
        raise InputError(f"{name} has commas or semicolons between its values. Save it with tabs or spaces.")
    if not lines or not is_text:
        raise InputError(
            f"{name} is {'not a vector file' if lines else 'empty'}. Give a jaxvec model, or a word2vec, "
            "GloVe or fastText .vec file, which has a word and its values on each line. A binary file "
            "needs word2vec's first line, so from Stanford's glove, give the .txt file."
        )
    first_fields = [line.split()[0] for line in lines]
    are_distinct = len({*first_fields}) == len(first_fields)
    are_ids = all(re.fullmatch(rb"\d+|-?[1-9]\d*", first) for first in first_fields) and are_distinct
    only_integers = len(lines) < 20 and not any(b"." in line for line in lines)
    if all(map(_NUMBER.fullmatch, first_fields)) and (not are_ids or only_integers):
        raise InputError(f"{name} has numbers but no words. {_WORDS_FILE_HINT}")
    if all(re.fullmatch(rb"\s*\S+\s+\d+\s*", line) for line in lines) and len(lines) > 9:
        raise InputError(f"{name} lists words with their counts or classes, and not with vectors")
    if max(widths) == 1 and all(len(line.split()) > 2 for line in lines):
        raise InputError(
            f"{name} has one number after several words on each line, as rated pairs do. Give vectors."
        )
    # pandas numbers its columns from 0, and R from 1.
    column_names = lines[0].split()[-widths[-1] :]
    has_numbered_columns = widths[-1] > 2 and any(
        column_names == [b"%d" % (n + first) for n in range(widths[-1])] for first in (0, 1)
    )
    max_title_numbers = 1 if widths[-1] > 3 else 0  # A title may end in a number, if the rows have many.
    is_title = widths[0] <= max_title_numbers and not _CONTROL_CHARACTER.search(lines[0])
    if (has_numbered_columns and b"." in lines[-1]) or is_title:
        raise InputError(
            f"{name} starts with a title or with column names, and not a vector. Remove that line."
        )


def _count_trailing_numbers(line: bytes) -> int:
    """Return the number of values after the word, or 0 if the line is not text."""
    fields = line.split()[1:]
    count = sum(1 for _ in takewhile(_NUMBER.fullmatch, reversed(fields)))
    return 0 if count < 4 and _CONTROL_CHARACTER.search(line) else count

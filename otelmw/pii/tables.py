"""Finds the cells of a table in text, in the columns whose headers say what they hold."""

import re
from collections.abc import Callable, Iterator

#: A header's own text, and where one of its cells starts and ends.
Cell = tuple[str, int, int]

_MAX_HEADER = 4000
# Short names with something between them. A sentence has too many words in a row.
_NAME = r"""[ ]*["*]{0,2}[^\W\d][\w.#/()-]*+(?:[ ][\w.#/()-]++){0,3}+["*]{0,2}[ ]*"""
_HEADER = re.compile(
    rf"^(?:[|\ufeff,]?+{_NAME}(?:([,;\t|]){_NAME})++\|?"
    r"|[ ]*+[^\W\d][\w.-]*+(?:[ ]++[\w.-]++)++)[ ]*+\r?\n",
    re.MULTILINE,
)
_CELLS = {
    mark: re.compile(rf'(?:\A|[{mark}]) *+(?:"((?:[^"]|"")*+)" *+(?![^{mark}])|([^{mark}]*+))')
    for mark in ",;\t|"
}
_ALIGNED = re.compile(r"()(\S++(?: \S++)*+)")
_ALIGNED_NAME = re.compile(r"()(\S++)")
_LINE = re.compile(r"([^\r\n]*+)\r?\n?")
_RULER = re.compile(r"[-=+|: ]*")


def labelled_cells(text: str, is_telling: Callable[[str], bool]) -> Iterator[Cell]:
    position = 0
    while header := _HEADER.search(text, position):
        position, mark, line = header.end(), header[1], header[0].rstrip("\r\n")
        if len(line) > _MAX_HEADER or not (mark or "  " in line):
            continue
        spans = _spans(line, _CELLS[mark] if mark else _ALIGNED_NAME)
        names = [line[start:end].strip("*\ufeff") for start, end in spans]
        telling = [at for at, name in enumerate(names) if is_telling(name)]
        while telling and (row := _LINE.match(text, position)) and row[1].strip():
            cells = _spans(row[1], _CELLS[mark] if mark else _ALIGNED)
            if not _RULER.fullmatch(row[1]):
                if len(cells) != len(spans) if mark else len(cells) < 2:
                    break
                is_regular = len(cells) - len(spans) in (0, 1)  # a row may begin with its index
                for at in telling:
                    own = [cells[at - len(spans)]] if is_regular else _under(spans[at], cells)
                    for start, end in own:
                        yield names[at], position + start, position + end
            position = row.end()


def _spans(line: str, cells: re.Pattern[str]) -> list[tuple[int, int]]:
    found = (cell.span(cell.lastindex or 0) for cell in cells.finditer(line))
    return [(start, start + len(line[start:end].rstrip())) for start, end in found]


def _under(header: tuple[int, int], cells: list[tuple[int, int]]) -> list[tuple[int, int]]:
    return [(start, end) for start, end in cells if start < header[1] and end > header[0]]

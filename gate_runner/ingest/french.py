"""The files of Kenneth French's data library hold prose, then several tables in percent, then a copyright line."""

import re
from typing import NamedTuple

# The keys of the headers of the market's return over cash, and of cash's own.
EXCESS_MARKET, RISK_FREE = "mktrf", "rf"
_PROSE = re.compile(r"(?i)using the \d{6} \w+ database|missing data are indicated by -99\.99|kenneth r\. french")
_ROW = re.compile(rb'[ "]*([0-9]{6}|[0-9]{8})[ "]*[,;\t]')
_PADDING = b' \t,;"\x1a'


class FirstTable(NamedTuple):
    """This tuple holds a file of the library, up to the end of its first table, which always holds returns."""

    content: bytes
    is_in_percent: bool
    has_others: bool  # Further tables follow it.


def first_table(content: bytes, top: list[str], header_line: int) -> FirstTable | None:
    """Return the file's first table, or None unless the file has the library's layout. `top` holds its first lines,
    with the header.
    """
    first = _ROW.match("".join(top[header_line : header_line + 1]).encode())
    is_signed = bool(_PROSE.search("".join(top[:header_line])))
    if first is None or not (is_signed or top[header_line - 1].lstrip(' "').startswith((",", ";", "\t"))):
        return None
    lines = content.splitlines()
    stamps = [match[1] if (match := _ROW.match(line)) else b"" for line in lines]
    end = next((at for at in range(header_line, len(lines)) if not stamps[at] and lines[at].strip(_PADDING)), None)
    end = len(lines) if end is None else end
    rest = [line for line in lines[end:] if line.strip(_PADDING)]
    later = {stamp for stamp in stamps[end:] if len(stamp) == len(first[1])}
    # Other tables are left out only if they hold no further period, and the prose says that they are the library's.
    if not later <= set(stamps[:end] if is_signed else ()) or (rest and stamps[end - 1]):
        return None
    is_in_percent = is_signed or any(_PROSE.search(line.decode()) for line in rest[-1:])
    return FirstTable(b"\n".join([*lines[:end], b""]), is_in_percent, len(rest) > 1)

"""Tables of text that fit the terminal."""

import io
import shutil
from collections.abc import Container, Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

_WIDTH_WITHOUT_TERMINAL = 200


def terminal_width() -> int:
    """Return the columns that output may fill: `COLUMNS`, or else the terminal's."""
    return shutil.get_terminal_size((_WIDTH_WITHOUT_TERMINAL, 1)).columns


def format_table(rows: Sequence[Sequence[str]], figures: Container[int], cuts_last: bool = False) -> str:
    """Return a table whose first row has the headings. Text that is too wide wraps, and figures never do.

    `figures` has the positions of the columns that are aligned right. With `cuts_last`, the last column is
    cut short instead of wrapped.
    """
    headings, *body = rows
    columns = [
        Column(Text(heading), justify="right", no_wrap=True)
        if position in figures
        else Column(Text(heading), overflow="fold", no_wrap=cuts_last and position < len(headings) - 1)
        for position, heading in enumerate(headings)
    ]
    table = Table(*columns, box=None, pad_edge=False, header_style=None)
    for *cells, last in body:
        # A `Text` is never read as markup.
        table.add_row(
            *map(Text, cells), Text(last, no_wrap=True, overflow="ellipsis") if cuts_last else Text(last)
        )
    output = io.StringIO()
    Console(file=output, width=terminal_width(), color_system=None, force_jupyter=False).print(table)
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines())

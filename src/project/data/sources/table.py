"""A table of any format, as columns of text."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from ...errors import NotFound, some
from .finder import Finder
from .names import is_called, tidy

Column = list[str]
SAMPLE = 200  # rows that show which column names files


@dataclass(eq=False)
class Table:
    name: str  # its path, or a hub data set's split
    columns: dict[str, Column]  # by header, or by number from 1
    lines: Sequence[int]  # where each row is in the file
    finder: Finder
    has_header: bool = True
    split: str = ""  # the name that says which split it is, if any
    pictures: dict[str, Callable[[int], bytes]] = field(default_factory=dict)  # columns that hold the files themselves
    encoded: set[str] = field(default_factory=set)  # columns that the file declares to be classes
    notes: list[str] = field(default_factory=list)

    def called(self, pattern: str) -> list[str]:
        return [title for title in self.columns if is_called(title, pattern)]

    def title(self, option: str, word: str | int) -> str:
        """Find a column by its header, or by its number from 1."""
        titles = {title.casefold(): title for title in self.columns} | {title: title for title in self.columns}
        titles |= {str(number): title for number, title in enumerate(self.columns, start=1)}
        name = tidy(str(word))
        if title := titles.get(name) or titles.get(name.casefold()):
            return title
        raise NotFound(f"--data.{option} {word} is not a column of {self.name}. It has: {some([*self.columns], 30)}.")

    def word(self, title: str) -> str | int:
        """What selects a column in an option."""
        return list(self.columns).index(title) + 1 if title.isdecimal() else title

    def sample(self, title: str) -> set[str]:
        return set(self.columns[title][:: len(self.lines) // SAMPLE + 1]) - {""}


def titles_of(header: Iterable[str]) -> list[str]:
    """A different name for each column."""
    titles: dict[str, None] = {}
    for index, title in enumerate(map(tidy, header)):
        titles[f"{title} ({index + 1})" if title in titles else title or f"Unnamed: {index}"] = None
    return list(titles)


def as_text(value: object) -> str:
    """A typed cell, as a CSV file would have it."""
    if value is None or value != value:  # the second is NaN
        return ""
    return json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list | dict) else tidy(str(value))

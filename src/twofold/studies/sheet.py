"""A study's findings, laid out once for the terminal, Markdown and the page."""

from dataclasses import dataclass
from textwrap import indent

from twofold.output import table_lines


@dataclass(frozen=True)
class Sheet:
    """Only the command holds text of the user's."""

    title: str
    verdicts: list[str]
    header: list[str]
    rows: list[list[str]]
    notes: list[str]

    def __str__(self) -> str:
        parts = [self.title], table_lines(self.header, self.rows), self.verdicts, self.notes
        return "\n\n".join("\n".join(lines) for lines in parts if lines)

    def markdown(self, command: str) -> str:
        rule = ["---", *["--:"] * (len(self.header) - 1)]
        table = "\n".join(f"| {' | '.join(row)} |" for row in (self.header, rule, *self.rows))
        notes = "\n".join(f"- {note}" for note in self.notes)
        parts = f"# {self.title}", *self.verdicts, table, notes, "To repeat it:"
        return "\n\n".join([*parts, indent(command, "    ")]) + "\n"


def mean_and_spread(mean: float, spread: float | None) -> str:
    """Both in percent."""
    return f"{mean:.2f}" + (f" ({spread:.2f})" if spread is not None else "")

"""The results as Markdown. Each table is printed once it is whole, so a later error loses none of them."""

from collections.abc import Sequence


def number(value: float) -> str:
    """Three significant digits, and never an exponent."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def percent(share: float) -> str:
    return f"{share:.1%}"


def verdict(target: str, met: bool) -> str:
    return f"{target}: {'met' if met else '**missed**'}"


def at_least(ratio: float, target: float | None) -> str:
    return "" if target is None else verdict(f"{target:g}x", ratio >= target)


class Report:
    def __init__(self) -> None:
        self.failures: list[str] = []
        """Episodes that failed since the last table, which are printed under the next."""

    def heading(self, text: str) -> None:
        self.paragraph(f"### {text}")

    def paragraph(self, text: str) -> None:
        print(text, end="\n\n", flush=True)

    def table(self, header: Sequence[str], lines: Sequence[Sequence[str]]) -> None:
        """The first column is set to the left, and the rest to the right. Short lines are padded."""
        full = [[*line, *[""] * (len(header) - len(line))] for line in [header, *lines]]
        first, *rest = (max(3, *map(len, column)) for column in zip(*full, strict=True))
        cells = [[line[0].ljust(first), *map(str.rjust, line[1:], rest)] for line in full]
        cells.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in rest)])
        self.paragraph("\n".join(f"| {' | '.join(line)} |" for line in cells))
        if self.failures:
            self.paragraph("\n".join(["Failures:", *(f"- {failure}" for failure in self.failures)]))
            self.failures.clear()

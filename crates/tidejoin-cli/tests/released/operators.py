"""The Python classes of the jobs in jobs.toml. Each archive has a copy, beside its pickles."""

from typing import Any

from tidejoin import streams
from tidejoin.interval import IntervalLogic

Row = dict[str, Any]


class Matches(IntervalLogic):
    """Lists the ids of each left row's matches."""

    def __init__(self, state: tuple[int, list[int]] | None) -> None:
        self.id, self.matches = state or (0, [])

    def on_value(self, side: str, value: Row) -> None:
        if side == "left":
            self.id = value["id"]
        else:
            self.matches.append(value["id"])

    def on_close(self) -> list[Row]:
        return [{"id": self.id, "matches": " ".join(map(str, self.matches))}]

    def snapshot(self) -> tuple[int, list[int]]:
        return self.id, self.matches


class Totals(streams.Operator):
    """Sums the amounts for each name, which port 1 gives to the keys of port 0."""

    def __init__(self, ctx: streams.Context, params: dict[str, str]) -> None:
        super().__init__(ctx)
        self.names: dict[int, str] = {}
        self.totals: dict[str, Any] = {}

    def processTuple(self, row: Row, port: int) -> None:
        if port == 1:
            self.names[row["k"]] = row["name"]
        elif name := self.names.get(row["k"]):
            self.totals[name] = self.totals.get(name, 0) + row["amount"]

    def processPunctuation(self, punctuation: streams.Punctuation, port: int) -> None:
        if (punctuation.kind, port) == ("final", 0):
            for name, total in self.totals.items():
                self.submitTuple({"name": name, "total": total})

    def snapshot(self) -> dict[str, Any]:
        return self.totals

    def restore(self, state: dict[str, Any]) -> None:
        self.totals = state


class Forward(streams.Operator):
    """Passes on each row."""

    def processTuple(self, row: Row, port: int) -> None:
        self.submitTuple(row)

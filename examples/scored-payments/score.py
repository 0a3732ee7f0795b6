"""Scores how suspicious a payment is."""

from datetime import timedelta
from decimal import Decimal
from typing import Any

from tidejoin import streams


class Scorer(streams.Operator):
    def __init__(self, ctx: streams.Context, params: dict[str, str]) -> None:
        super().__init__(ctx)
        self.large = Decimal(params["large"])

    def processTuple(self, stream_tuple: dict[str, Any], port: int) -> None:
        row = stream_tuple
        signs = [
            ("large", 30, row["amount"] >= self.large),
            ("foreign card", 40, row["card_country"] != row["country"]),
            ("hasty", 30, row["paid_at"] - row["ordered_at"] < timedelta(seconds=5)),
        ]
        found = {reason: points for reason, points, holds in signs if holds}
        reasons = " + ".join(found) or None
        self.submitTuple({"order_id": row["order_id"], "score": sum(found.values()), "reasons": reasons})

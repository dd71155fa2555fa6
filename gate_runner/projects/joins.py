"""A newer download is joined to a project's here, so that the two read as one download of all the dates would.

A vendor rescales a symbol's past at each action. The old rows are rescaled in the same way, so that the new ones stay
just as the vendor gave them.
"""

from dataclasses import dataclass
from datetime import date
from functools import cached_property

import numpy as np
import polars as pl

from gate_runner.errors import GateRunnerError, quoted
from gate_runner.ingest.actions import (
    ACTION_NAMES,
    ADJUSTED_CLOSE,
    BASIS,
    DELISTING,
    DIVIDEND,
    FACTOR,
    PREVIOUS,
    SPLIT,
    SPLIT_FACTOR,
    Basis,
)
from gate_runner.ingest.adjustment import UNADJUSTED
from gate_runner.ingest.sheet import ROW, header_key
from gate_runner.projects.downloads import MAGNIFIED, TABLE_KEYS, Download, basis_of

_KEYS = ["date", "symbol"]
_ACTIONS = (SPLIT, DIVIDEND, DELISTING)
_PRICES = ("close", "open", "high", "low", PREVIOUS)
# These adjust the closes, and each download may give them a scale of its own.
_FACTORS = (ADJUSTED_CLOSE, FACTOR, SPLIT_FACTOR)
_INCLUDED = Basis.INCLUDES_SPLITS | Basis.INCLUDES_DIVIDENDS
# Vendors' prices have single precision.
_TOLERANCE = 1e-5
_LONG_WEEKEND_DAYS = 4
# Two closes are near, and a volume's new scale mirrors its price's, within this much in logs.
_NEAR = 0.1
_SAMPLED_ROWS = 10_000
_HAS_CLOSE = pl.col("close").is_not_null()


def changed_past(what: str, symbol: str, day: date, first_sealed: date) -> GateRunnerError:
    """Return the refusal of data in which `what` differs for a `symbol` on a `day`. A sealed cell is not named."""
    if day < first_sealed:
        return GateRunnerError(
            f"the data changes the past, in the {what} of {quoted(symbol)} on {day}: give the old rows as they were, "
            "or pass --replace all with the whole history"
        )
    return GateRunnerError(
        "the data changes the past, in a sealed row: give two or more of the old dates as they were, or pass "
        "--replace sealed to correct rows that no look has used"
    )


@dataclass(frozen=True, eq=False)
class Join:
    """A join adds the `new` download to the rows of the `old` one up to the date `last`."""

    old: Download
    new: Download
    last: date
    first_sealed: date
    fixed_until: date  # Rows up to this date are never replaced, so a link through one of them always serves.
    headers: frozenset[str]  # The `header_key`s of the new prices, with those of columns that are empty.
    is_as_traded: bool  # The old closes, as they were given, are known to be as traded.
    is_adjusted: bool  # The closes are known to be adjusted, so a change in one of them is a change of scale.

    def download(self) -> Download:
        """Return the joined download, or refuse."""
        self._require_same_form()
        self._require_same_past()
        self._require_link()
        old = self._with_late_actions()
        scaled = [
            pl.col(name) / pl.col(f"scale of {scale}").fill_null(1.0)
            for name, scale in self._scaled_as.items()
            if name in old.columns
        ]
        if self.is_rescaled:
            growth = pl.max_horizontal(1.0, 1 / pl.col("^scale of .*$"))
            old = old.join(self._scales, on="symbol", how="left")
            old = old.with_columns(*scaled, (self._magnified * growth).alias(MAGNIFIED)).drop("^scale of .*$")
        prices = pl.concat([old, self._later], how="diagonal_relaxed")
        tables = self.old.tables | {name: self._table(name) for name in self.new.tables}
        return Download(prices, tables, tuple(sorted({*self.old.accepted, *self.new.accepted})))

    @property
    def is_rescaled(self) -> bool:
        """Return whether some old values were brought to the new ones' scale."""
        differs = pl.any_horizontal(pl.exclude("symbol") != 1).any()
        return len(self._later) > 0 and bool(self._scales.select(differs).item())

    @property
    def _magnified(self) -> pl.Expr:
        return pl.col(MAGNIFIED).fill_null(1.0) if MAGNIFIED in self._old.columns else pl.lit(1.0)

    @cached_property
    def _later(self) -> pl.DataFrame:
        return self._new.filter(pl.col("date") > self.last)

    @cached_property
    def _old(self) -> pl.DataFrame:
        return self.old.prices.filter(pl.col("date") <= self.last)

    @cached_property
    def _new(self) -> pl.DataFrame:
        """Return the new prices from the project's first date, without fields that the project never had."""
        new = self.new.prices.filter(pl.col("date") >= self._old["date"].min())
        # In a few rows, dividends may be so many that they were not taken for payments.
        if DIVIDEND in self._old.columns and DIVIDEND not in new.columns:
            for name in _dividend_fields(new)[:1]:
                new = new.with_columns(pl.col(name).replace(0.0, None).alias(DIVIDEND))
        return new.select(name for name in new.columns if name in self._old.columns or " " in name or name in _ACTIONS)

    @cached_property
    def _factors(self) -> list[str]:
        return [name for name in _FACTORS if name in self._new.columns]

    @cached_property
    def _basis(self) -> Basis:
        return basis_of(self._new)

    @property
    def _has_fixed_scale(self) -> bool:
        # A file from `data import` is adjusted from its own first date.
        return self.is_as_traded and not self._basis & (_INCLUDED | Basis.FROM_YAHOO)

    @cached_property
    def _scaled_as(self) -> dict[str, str]:
        """Map each column that a vendor may have rescaled to the column whose scale it has."""
        scaled = {name: name for name in self._factors}
        if not self._has_fixed_scale:
            scaled |= dict.fromkeys(_PRICES, "close") | {"volume": "volume"}
            if not self._basis & (Basis.IMPORTED | Basis.ADJUSTED_BY_VENDOR):
                scaled |= dict.fromkeys((DIVIDEND, *_dividend_fields(self._new)), DIVIDEND)
        return {name: scale for name, scale in scaled.items() if name in self._new.columns}

    def _require_same_form(self) -> None:
        old, new = self._old, self._new
        way_out = "give it in the same form, or pass --replace all with the whole history"
        is_basis_changed = BASIS in old.columns and (basis_of(old) ^ self._basis) & (_INCLUDED | Basis.FROM_YAHOO)
        if is_basis_changed or [name for name in _FACTORS if name in old.columns] != self._factors:
            raise GateRunnerError(f"the data's closes are not adjusted as the project's were: {way_out}")
        for name, role in ((SPLIT, "split"), (DIVIDEND, "dividend")):
            if name in old.columns and name not in new.columns and self.headers.isdisjoint(ACTION_NAMES[role]):
                raise GateRunnerError(f"the project's prices have a {role} column, and the data has none: {way_out}")
        opened = old.filter(pl.col("date") < self.first_sealed)
        for name in old.columns:
            if " " in name or name in _ACTIONS or not opened[name].count():
                continue
            # A column that is empty on a few dates is no fault, and nor is a file that needed no adjusting.
            if name not in new.columns and name != UNADJUSTED and header_key(name) not in self.headers:
                raise GateRunnerError(f"the project has the field {name}, and the data has none: give all its fields")
            if name in new.columns and (is_text := old.schema[name] == pl.String) != (new.schema[name] == pl.String):
                raise GateRunnerError(f"the field {name} holds {'text' if is_text else 'numbers'} in the project")

    @cached_property
    def _shared(self) -> pl.DataFrame:
        """Return the old and the new rows side by side, from each symbol's first new row. New names end in " new"."""
        new = self._new.filter(pl.col("date") <= self.last)
        starts = self._new.group_by("symbol").agg(start=pl.col("date").min()).rename({"start": "first new"})
        # A download may leave out a symbol that has ended, but not one that still trades.
        alive = pl.col("symbol").is_in(self._closes_on(self._old, self.last)["symbol"].implode())
        start = pl.col("first new").fill_null(pl.when(alive).then(pl.lit(new["date"].min(), pl.Date)))
        old = self._old.join(starts, on="symbol", how="left").filter(pl.col("date") >= start)
        old = old.filter(pl.col("date") <= self._new["date"].max()).drop("first new")
        names = [name for name in dict.fromkeys([*old.columns, *new.columns]) if name not in (ROW, BASIS)]
        old, new = (
            pl.concat([a, b.clear()], how="diagonal_relaxed").select(names) for a, b in ((old, new), (new, old))
        )
        return old.join(new, on=_KEYS, how="full", coalesce=True, suffix=" new").sort("symbol", "date")

    @cached_property
    def _scales(self) -> pl.DataFrame:
        """Return each symbol's last ratios of old to new, which keep every new return just as the vendor gives it."""
        names = [name for name in dict.fromkeys(["close", *self._scaled_as.values()]) if name != DIVIDEND]
        scales = self._shared.group_by("symbol").agg(
            _ratio(name).drop_nulls().last().alias(f"scale of {name}") for name in names
        )
        scales = self._new.select("symbol").unique().join(scales, on="symbol", how="left")
        close = pl.col("scale of close")
        if not self._has_fixed_scale:
            # Dividends and volumes follow later splits, but not later dividends.
            listed = pl.col(SPLIT).product() if SPLIT in self._later.columns else pl.lit(None, pl.Float64)
            scales = scales.join(self._later.group_by("symbol").agg(splits=listed), on="symbol", how="left")
            shown = pl.when(close.log().abs() > _NEAR).then(close)
            splits = pl.when((close - 1).abs() > _TOLERANCE).then(pl.col("splits").fill_null(shown))
            scales = scales.with_columns(splits.alias(f"scale of {DIVIDEND}"))
            if "volume" in names:
                scales = scales.with_columns(pl.col("scale of volume").fill_null(1 / splits))
            scales = scales.drop("splits")
        if self._has_fixed_scale and self._factors:
            scales = scales.join(self._implied_scales(), on="symbol", how="left")
            scales = scales.select(
                "symbol", close, *(pl.col(f"scale of {name}").fill_null(pl.col(name)) for name in self._factors)
            )
        return scales

    def _implied_scales(self) -> pl.DataFrame:
        """Return the scales of the factors at which a symbol's first new row has just the actions that it lists."""
        last = self._old.filter(_HAS_CLOSE).sort("date").unique("symbol", keep="last")
        first = self._later.filter(_HAS_CLOSE).sort("date").unique("symbol", keep="first")
        first = first.select("symbol", pl.exclude("symbol").name.suffix(" new"))

        def listed(name: str, blank: float | None) -> pl.Expr:
            given = pl.col(f"{name} new") if name in self._new.columns else pl.lit(None, pl.Float64)
            return given if blank is None else given.fill_null(blank)

        unknown = pl.lit(None, pl.Float64)
        split = listed(SPLIT, 1.0) if SPLIT in self._new.columns else unknown
        step = split * (1 + listed(DIVIDEND, 0.0) / pl.col("close new")) if DIVIDEND in self._new.columns else unknown
        step = (pl.col("close") / listed(PREVIOUS, None)).fill_null(step)
        growths = {ADJUSTED_CLOSE: step / _ratio("close"), FACTOR: step, SPLIT_FACTOR: 1 / split}
        implied = {name: _ratio(name) * growths[name] for name in self._factors}
        # Within its rounding, a factor that goes on from the old one has not been rescaled.
        rounding = (_tick(self._new["close"]) / listed(PREVIOUS, None)).fill_null(0.0)
        settled = {
            name: pl.when((scale - 1).abs() < _TOLERANCE + rounding).then(1.0).otherwise(scale)
            for name, scale in implied.items()
        }
        return last.join(first, on="symbol").select("symbol", **settled)

    def _require_same_past(self) -> None:
        shared = self._shared
        for name in shared.columns:
            if f"{name} new" not in shared.columns or name == MAGNIFIED:
                continue
            differing = shared.filter(self._differs(name)).sort(_KEYS)
            for day, symbol in differing.select(_KEYS).head(1).rows():
                for verb, side in (("adds", self._old), ("lacks", self._new)):
                    if not len(self._closes_on(side, day)):
                        raise GateRunnerError(
                            f"the data changes the past, as it {verb} {day}: give the old rows as they were, or pass "
                            f"--replace {'all with the whole history' if day <= self.fixed_until else 'sealed'}"
                        )
                raise changed_past(name, symbol, day, self.first_sealed)

    def _differs(self, name: str) -> pl.Expr:
        old, new = pl.col(name), pl.col(f"{name} new")
        if self._shared.schema[name] == pl.String:
            return old.ne_missing(new)
        is_same = ((old - new).abs() <= _TOLERANCE * old.abs()) | (old.is_null() & new.is_null())
        if name == DELISTING or (name in _ACTIONS and name not in self._old.columns):
            # One that is reported late is taken in, and the market then shows whether it changes the past.
            is_same |= old.is_null() | new.is_null()
        scale = self._scaled_as.get(name)
        if scale is None:
            return ~is_same.fill_null(False)
        if scale == DIVIDEND:
            is_scaled = (_ratio(name) / _ratio("close")).log().abs() < _NEAR
            return ~(is_same | is_scaled & (_ratio("close") != 1)).fill_null(False)
        ratio = _ratio(scale)
        rounding = self._rounding(name) + _TOLERANCE
        if name != scale:
            is_scaled = (_ratio(name) / ratio).log().abs() <= rounding + self._rounding(scale)
            return ~(is_same | is_scaled).fill_null(False)
        # Returns are compared and not levels, as each earlier update may have left its own rounding in the scale.
        before = [pl.when(ratio.is_not_null()).then(x).forward_fill().shift().over("symbol") for x in (ratio, rounding)]
        is_steady = ((ratio / before[0]).log().abs() <= rounding + before[1]).fill_null(True)
        # One value alone cannot tell a new scale from a new number.
        is_expected = pl.lit(
            name in self._factors or self.is_adjusted or bool(self._basis & (_INCLUDED | Basis.FROM_YAHOO))
        )
        if name == "volume":
            is_expected = (ratio * _ratio("close")).log().abs() < (ratio.log().abs() / 2).clip(0, _NEAR)
        is_shown = is_same | is_expected | (ratio.count().over("symbol") > 1)
        return ~pl.when(ratio.is_null()).then(is_same).otherwise(is_steady & is_shown).fill_null(False)

    def _rounding(self, name: str) -> pl.Expr:
        """Return how far the rounding of a column's old and new values can move the log of their ratio."""
        old, new = pl.col(name).abs(), pl.col(f"{name} new").abs()
        ticks = [_tick(side[name]) if name in side.columns else 0.0 for side in (self._old, self._new)]
        return 0.505 * max(ticks) * (self._magnified / old + 1 / new)

    def _require_link(self) -> None:
        later = self._later.filter(_HAS_CLOSE)
        if later.is_empty():
            return
        way_out = f"give each symbol's rows from before {self.fixed_until} too"
        if not self._has_fixed_scale or self._factors:
            linked = self._scales.drop_nulls(
                [f"scale of {name}" for name in self._factors + ["close"] * (not self._has_fixed_scale)]
            )
            continued = set(later["symbol"].unique()) & set(self._old.filter(_HAS_CLOSE)["symbol"].unique())
            if continued - set(linked["symbol"]):
                unless = (
                    ""
                    if self.is_as_traded or self._basis & (_INCLUDED | Basis.FROM_YAHOO)
                    else ", or pass --closes as-traded if none of them is adjusted"
                )
                raise GateRunnerError(
                    "closes that may be adjusted for splits or dividends can be joined only through old ones: "
                    f"{way_out}{unless}"
                )
        if self._shared["close new"].count():
            return
        first: date = later["date"].sort()[0]
        dates = self._old.filter(_HAS_CLOSE)["date"].unique().sort().to_numpy()
        if (first - self.last).days > np.diff(dates).astype(np.int64).max(initial=_LONG_WEEKEND_DAYS):
            raise GateRunnerError(
                f"the project ends on {self.last} and the data starts on {first}, so dates seem to be missing: "
                f"{way_out}"
            )
        before, after = self._closes_on(self._old, self.last), self._closes_on(later, first)
        ended = before.join(later.filter(_HAS_CLOSE), on="symbol", how="anti")["close"].to_numpy()
        begun = after.join(self._old.filter(_HAS_CLOSE), on="symbol", how="anti")["close"].to_numpy()
        with np.errstate(all="ignore"):
            is_renamed = (np.abs(np.log(ended[:, None] / begun)) < _NEAR).any()
        if is_renamed or 2 * len(ended) >= len(before):
            raise GateRunnerError(
                "some symbols end just where the data starts, so they may have been renamed or left out: spell each "
                f"as the project does, and {way_out}"
            )

    def _with_late_actions(self) -> pl.DataFrame:
        """Return the old rows, with the actions that only the new download gives for them."""
        old = self._old
        late = [
            self._shared.filter(pl.col(name).is_null()).select(*_KEYS, pl.col(f"{name} new").alias(name)).drop_nulls()
            for name in _ACTIONS
            if name in self._new.columns
        ]
        # A delisting may have been announced for a date that the old prices did not reach.
        if DELISTING in old.columns:
            announced = self.old.prices.filter(pl.col("date") > self.last, ~_HAS_CLOSE).drop_nulls(DELISTING)
            old = pl.concat([old, announced.join(self._new, on=_KEYS, how="anti")])
        for actions in late:
            if len(actions):
                old = pl.concat([old, actions.clear()], how="diagonal").update(actions, on=_KEYS, how="full")
        return old

    def _table(self, name: str) -> pl.DataFrame:
        old, new = self.old.tables.get(name), self.new.tables[name]
        keys = [names[0] for names in TABLE_KEYS[name]]
        if name == "actions_path" and self.is_rescaled:
            # Rescaled rows are compared only roughly once they are a market, so a late action must be caught here.
            past = new.filter(pl.col(keys[1]) <= self.last)
            is_late = len(past if old is None else past.join(old, on=keys, how="anti")) > 0
            is_moved = (self._scales["scale of close"] != 1).any() and not self._basis & Basis.INCLUDES_DIVIDENDS
            if is_late or (is_moved and _dividend_fields(new)):
                raise GateRunnerError(
                    "the prices were rescaled since the last download, so the table of actions cannot be joined to "
                    "the old one: pass --replace all with the whole history"
                )
        if old is None:
            return new
        lacking = sorted(set(old.columns) - set(new.columns))
        if lacking and (name != "actions_path" or set(new.columns) - set(old.columns)):
            raise GateRunnerError(f"{name} has no column {quoted(lacking[0])}: give all that the project was made with")
        day = pl.col(keys[1])
        kept = old.filter((day <= self.last) | (day < new[keys[1]].min()))
        return pl.concat([kept.join(new, on=keys, how="anti", maintain_order="left"), new], how="diagonal_relaxed")

    @staticmethod
    def _closes_on(prices: pl.DataFrame, day: date) -> pl.DataFrame:
        return prices.filter(_HAS_CLOSE, pl.col("date") == day)


def _ratio(name: str) -> pl.Expr:
    ratio = pl.col(name) / pl.col(f"{name} new")
    return pl.when(ratio.is_finite(), ratio > 0).then(ratio)


def _dividend_fields(table: pl.DataFrame) -> list[str]:
    return [name for name in table.columns if name != DIVIDEND and header_key(name) in ACTION_NAMES["dividend"]]


def _tick(column: pl.Series) -> float:
    """Return the power of ten to which a column was rounded, or 0 if it was not."""
    values = column.drop_nulls().gather_every(column.count() // _SAMPLED_ROWS + 1).to_numpy()
    for digits in range(7):
        if len(values) and np.isclose(values, values.round(digits), 2e-7, 0).mean() > 0.9:
            return 10.0**-digits
    return 0.0

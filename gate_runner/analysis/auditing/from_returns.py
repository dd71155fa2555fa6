"""A history from a table of returns or of equity curves."""

from dataclasses import replace

import numpy as np

from gate_runner.analysis.auditing.benchmarks import LEAST_COVER, read_benchmark, with_benchmark
from gate_runner.analysis.auditing.history import LEAST_PERIODS, History, known_span, periods_a_year
from gate_runner.analysis.auditing.series import Series, read_series
from gate_runner.analysis.auditing.units import MEANINGS, convert_to_returns, unit_of
from gate_runner.errors import quoted, require_choice
from gate_runner.markets.user.reading import Reading
from gate_runner.markets.user.sheet import listing


def history_of_returns(
    source: object, against: object, values: str | None, against_values: str | None, reading: Reading
) -> History:
    if values is not None:
        require_choice("values", values, MEANINGS)
    series = read_series(source, "returns", replace(reading, percents_as_fractions=values != "percent"))
    if len(series.dates) < LEAST_PERIODS:
        raise series.error(f"there are {len(series.dates)} dates, but an audit needs at least {LEAST_PERIODS}")
    benchmark = None
    if isinstance(against, str | int) and str(against) in series.names:
        row = series.names.index(str(against))
        benchmark = series.only([row])
        series = series.only([other for other in range(len(series.names)) if other != row])
        against_values = against_values or values
        if not series.names:
            raise series.error(f"there is no strategy beside the benchmark {quoted(against)}")
    elif against is not None:
        benchmark = read_benchmark(against, against_values, reading, series.names)

    unit = unit_of(series, values, "--values")
    convert_to_returns(series, unit)
    _fill_holes(series, reading, has_benchmark=benchmark is not None)
    basis = f"The numbers are read as {MEANINGS[unit]}, with whatever costs they already include."
    history = History(series.dates, series.names, series.values, periods_a_year(series.dates), basis)
    return history if benchmark is None else with_benchmark(history, benchmark, against_values, reading)


def _fill_holes(series: Series, reading: Reading, *, has_benchmark: bool) -> None:
    holed = []
    for name, returns in zip(series.names, series.values, strict=True):
        life = returns[known_span(returns)]
        holes = np.isnan(life)
        if not holes.any():
            continue
        if has_benchmark and 1 - holes.mean() < LEAST_COVER:
            raise series.error(
                f"{quoted(name)} has no value on {holes.mean():.0%} of its dates, so its beta would be wrong: "
                "write 0 where it earned nothing, or put all the columns on one calendar"
            )
        life[holes] = 0.0
        holed.append(name)
    if holed:
        reading.note(series.source, f"a missing value inside a series counts as a return of 0, in {listing(holed)}")

from datetime import date

import numpy as np
import polars as pl
import pytest
from support import long_panel, on_panel, random_closes

from gate_runner import GateRunnerError
from gate_runner.benchmark import environment_of

PANEL = long_panel(random_closes(0, assets=1), ["EURUSD"])
RATES = pl.DataFrame(
    [
        ("EUR", date(2011, 1, 1), date(2011, 1, 3), 1.0),
        ("USD", date(2012, 1, 2), date(2012, 1, 3), 2.0),
        ("USD", date(2012, 1, 4), date(2012, 1, 6), 9.0),
        ("USD", date(2012, 1, 5), date(2012, 1, 6), 4.0),
        ("USD", date(2012, 1, 6), date(2012, 1, 7), 5.0),
    ],
    schema=["currency", "observation_date", "available_date", "rate_percent"],
    orient="row",
)


@pytest.mark.parametrize("rates", [RATES, RATES.reverse()])
def test_rates_join_as_they_were_known_in_any_row_order(rates):
    market = environment_of(on_panel(PANEL, rates_path=rates)).dataset.market
    assert market.rates.quote[:6, 0].tolist() == [2, 2, 2, 4, 5, 5]
    # Monday earns Friday's differential for three days.
    assert market.carry[:6, 0] == pytest.approx(np.array([0, -1, -1, -1, -3 * 3, -4]) / 36500, abs=1e-18)


def test_a_rates_file_as_a_spreadsheet_saves_it(tmp_path):
    text = (
        "Rates\n\nCurrency;Available Date;Rate Percent\neur;31.12.2011;-0,5\nUSD;31.12.2011;2,25%\nUSD;05.01.2012;N/A\n"
    )
    (path := tmp_path / "rates.csv").write_text(text)
    assert set(environment_of(on_panel(PANEL, rates_path=path)).dataset.market.rates.differential.ravel()) == {-2.75}


@pytest.mark.parametrize(
    ("panel", "rates", "cause"),
    [
        (PANEL, RATES.filter(pl.col("rate_percent") != 2), "no USD rate is available on 2012-01-03"),
        (PANEL, RATES.tail(4), "no EUR rate"),
        (PANEL, RATES.drop("observation_date"), "row 4: the 'USD' rate of 4 on 2012-01-06 differs"),
        (PANEL, RATES.drop("rate_percent"), "no rate_percent column"),
        (PANEL, RATES.with_columns(rate_percent=float("inf")), "not a rate in percent"),
        (PANEL, RATES.with_columns(observation_date=date(2030, 1, 1)), "before it was observed"),
        (PANEL.with_columns(symbol=pl.lit("AAPL")), RATES, "EURXXX, such as EURUSD, not 'AAPL'"),
    ],
)
def test_bad_rates_are_refused(panel, rates, cause):
    with pytest.raises(GateRunnerError, match=cause):
        on_panel(panel, rates_path=rates)

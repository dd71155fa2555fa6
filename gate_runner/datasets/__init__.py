"""Each dataset has a file or a folder here, and the catalog names them. `register_dataset` adds your own."""

from gate_runner.datasets.catalog import register_dataset
from gate_runner.datasets.generated import MarketGenerator, MarketSeed
from gate_runner.markets.panel import Market, weekdays
from gate_runner.markets.truth import TrueMoments

__all__ = ["Market", "MarketGenerator", "MarketSeed", "TrueMoments", "register_dataset", "weekdays"]

"""A new listing in the catalog is tested here with no further work."""

import pytest
from dataset_contract import assert_keeps_the_contract
from support import benchmark_for, needs_snapshots

from gate_runner.datasets.catalog import CATALOG

DATASETS = [pytest.param(name, marks=[needs_snapshots] if CATALOG[name].snapshots else []) for name in CATALOG]


@pytest.mark.parametrize("name", DATASETS)
def test_a_dataset_keeps_the_contract(name):
    assert_keeps_the_contract(name)
    assert benchmark_for(dataset=name).identity["data_hash"] == CATALOG[name].data_hash

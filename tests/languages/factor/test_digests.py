"""What `factor` shows a model. Once it is released, `digests.json` is never rewritten: a change needs a new name."""

import json
from pathlib import Path

import pytest
from released.digests import digests_of
from support import needs_snapshots

PINNED = json.loads(Path(__file__).with_name("digests.json").read_text())


@pytest.mark.parametrize(
    "dataset", [pytest.param(name, marks=[needs_snapshots] * (name == "ecb_fx_carry")) for name in PINNED]
)
def test_briefs_the_schema_and_sampled_strategies_are_as_pinned(dataset):
    assert digests_of(dataset, "factor") == PINNED[dataset]

import json
from pathlib import Path

import pytest
from release import DATASETS, RULE_SETS
from released.digests import digests_of
from support import needs_snapshots

PINNED = json.loads(Path(__file__).with_name("digests.json").read_text())
FROM_SNAPSHOTS = ("ecb_fx", "ecb_fx_carry")


@pytest.mark.parametrize("rules", RULE_SETS)
@pytest.mark.parametrize(
    "dataset", [pytest.param(name, marks=[needs_snapshots] if name in FROM_SNAPSHOTS else []) for name in DATASETS]
)
def test_briefs_schemas_and_sampled_strategies_are_as_released(dataset, rules):
    """`scripts/compare_release.py bf8b89e` shows the text that changed."""
    assert digests_of(dataset, rules) == PINNED[dataset][rules]

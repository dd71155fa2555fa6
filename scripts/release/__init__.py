"""The parts of `compare_release.py`, and the names that are released."""

DATASETS = ("synthetic", "planted", "ecb_fx", "ecb_fx_carry", "ecb_fx_recent")
RULE_SETS = ("legacy", "standard", "sized", "strict")

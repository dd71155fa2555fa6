"""Write golden files: `PYTHONPATH=tests python -m golden.record lab-v1/scores ...`, or all if none is named.

A released name never changes its meaning, so a row that exists should not change. Record to add a suite or a case,
and read the diff. The files of the ECB datasets need GATE_RUNNER_DATA.
"""

import json
import sys

from golden.observations import OBSERVATIONS, path_of


def shortened(value):
    """Twelve digits are more than the tests compare, and mostly the same on every processor."""
    if isinstance(value, dict):
        return {key: shortened(item) for key, item in value.items()}
    if isinstance(value, list):
        return [shortened(item) for item in value]
    return float(f"{value:.12g}") if isinstance(value, float) else value


if __name__ == "__main__":
    for name in sys.argv[1:] or OBSERVATIONS:
        lines = [json.dumps(shortened(row), separators=(",", ":")) + "\n" for row in OBSERVATIONS[name]()]
        path_of(name).parent.mkdir(exist_ok=True)
        path_of(name).write_text("".join(lines))

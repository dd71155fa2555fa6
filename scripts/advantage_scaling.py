"""What claim GRPO learns under `research`, with advantages divided by the group's deviation and without.

The evidence leaves it uncertain whether a strategy has an edge. All the rollouts of a group share one market, and so
one outcome, and differ in their claims. The policy is one number, its mean claim. This prints the table in
docs/evidence.md.
"""

import numpy as np
from numpy.typing import NDArray

from gate_runner.grading.rewards import GROWTH, MAX_SHARPE, Standing, growth

CHANCES = np.array([0.2, 0.4, 0.6, 0.8])  # That the edge is real.
WITH_EDGE = 2.0  # The strategy's true Sharpe ratio.
WITHOUT_EDGE = -0.2  # It still pays costs.
TRUE_CLAIMS = CHANCES * WITH_EDGE + (1 - CHANCES) * WITHOUT_EDGE
GROUP_SIZE = 8
GROUPS_A_STEP = 16
STEPS = 4_000
CLAIM_DEVIATION = 0.1
# Dividing makes advantages about a hundred times larger, so each way has a rate that moves the policy about as fast.
RATES = {False: 0.2, True: 0.002}


def learnt_claims(*, divides: bool, seed: int = 0) -> NDArray[np.float64]:
    """For each of the chances, the mean claim over the second half of training."""
    random = np.random.default_rng(seed)
    no_gates = Standing(np.zeros(0, dtype=bool), np.zeros(0), np.zeros(0))
    policy = np.ones(len(CHANCES))
    path = []
    for _ in range(STEPS):
        has_edge = random.random((len(CHANCES), GROUPS_A_STEP, 1)) < CHANCES[:, None, None]
        noise = random.standard_normal((len(CHANCES), GROUPS_A_STEP, GROUP_SIZE))
        claims = (policy[:, None, None] + CLAIM_DEVIATION * noise).clip(0, MAX_SHARPE)
        rewards = GROWTH.pay({"growth": growth(claims, np.where(has_edge, WITH_EDGE, WITHOUT_EDGE))}, no_gates, 0)
        advantages = rewards - rewards.mean(axis=-1, keepdims=True)
        if divides:
            advantages /= rewards.std(axis=-1, ddof=1, keepdims=True) + 1e-4  # As TRL does.
        policy = policy + RATES[divides] * (advantages * noise / CLAIM_DEVIATION).mean(axis=(1, 2))
        path.append(claims.mean(axis=(1, 2)))
    return np.asarray(np.mean(path[STEPS // 2 :], axis=0))


def main() -> None:
    print("| Chance of an edge | True claim | Learnt, not dividing | Its growth | Learnt, dividing | Its growth |")
    print("|---" * 6 + "|")
    columns = [TRUE_CLAIMS]
    for divides in (False, True):
        claims = learnt_claims(divides=divides)
        columns += [claims, growth(claims, TRUE_CLAIMS)]
    for chance, *figures in zip(CHANCES, *columns, strict=True):
        print(f"| {chance:.0%} | {' | '.join(f'{figure:.2f}' for figure in figures)} |")


if __name__ == "__main__":
    main()

"""The *key* from which markets are generated: the seed or, for a private leaderboard, a digest of it and a secret."""

import hashlib
import os

from gate_runner.errors import GateRunnerError

# A shorter one could be found by trying them all against a brief.
_LEAST_CHARACTERS = 16


def generator_key(seed: int, secret_var: str | None) -> int:
    if secret_var is None:
        return seed
    # No message repeats the name, in case the secret itself was given by mistake.
    secret = os.environ.get(secret_var, "").strip() if isinstance(secret_var, str) else ""
    if not secret:
        raise GateRunnerError("the environment variable that secret_var (--secret-var) names is not set")
    if len(secret) < _LEAST_CHARACTERS:
        raise GateRunnerError(
            f"a secret needs at least {_LEAST_CHARACTERS} random characters: make one with openssl rand -hex 16"
        )
    return int.from_bytes(hashlib.sha256(os.fsencode(f"{seed}:{secret}")).digest())

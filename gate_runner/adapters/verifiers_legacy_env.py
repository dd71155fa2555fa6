"""The environment for Verifiers 0.3.1, whose own would score a server's failure as an empty answer."""

from collections import Counter
from copy import copy
from typing import Any

import verifiers
from openai.types.chat import ChatCompletion
from pydantic import ValidationError

from gate_runner.errors import GateRunnerError, printable, quoted
from gate_runner.sampling.failures import DEFAULT_RETRIES, failure_in, retried
from gate_runner.sampling.seeds import with_own_seed

vf: Any = verifiers
State = dict[str, Any]


class AnsweredEnv(vf.SingleTurnEnv):
    """Each rollout has a seed of its own, and asks again when a reply holds no answer from the model."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._rollouts_so_far: Counter[object] = Counter()

    async def get_model_response(
        self,
        state: State,
        prompt: Any,
        client: Any = None,
        model: str | None = None,
        tool_defs: Any = None,
        sampling_args: Any = None,
    ) -> Any:
        example = state.get("example_id")
        self._rollouts_so_far[example] += 1
        sampling = with_own_seed(
            sampling_args or state["sampling_args"] or {}, f"{example}/{self._rollouts_so_far[example]}"
        )
        checking = _checking(client or state["client"])
        ask = super().get_model_response

        async def call() -> Any:
            try:
                return await ask(state, prompt, checking, model, tool_defs, sampling)
            except vf.ModelError as error:
                if isinstance(error.__cause__, ValidationError):
                    raise vf.InvalidModelResponseError(_fault_of_body(error.__cause__)) from error
                raise

        response, _ = await retried(call, vf.InvalidModelResponseError, DEFAULT_RETRIES)
        return response


def require_answered(states: list[State]) -> None:
    for state in states:
        if state.get("prompt_too_long"):
            raise GateRunnerError(
                "the brief and the answer do not fit the model's context: lower max_tokens, or serve a longer context"
            )
        if error := state.get("error"):
            cause = getattr(error, "__cause__", None) or error
            raise GateRunnerError(printable(f"a rollout failed, so its group is not scored: {cause}"))


def _fault_of_body(error: ValidationError) -> str:
    """Why the client could not read a reply. Where a field of the top level is missing, the input is the whole body."""
    fault = error.errors()[0]
    failure = failure_in(fault["input"]) if len(fault["loc"]) <= 1 else None
    return failure or f"the server's reply has {quoted(fault['input'])} as {'.'.join(map(str, fault['loc']))}"


def _checking(client: Any) -> Any:
    """The client with our test of a chat completion. Its own takes a model's empty answer for a failure."""

    async def check(response: object) -> None:
        if not isinstance(response, ChatCompletion):
            await client.raise_from_native_response(response)
        elif failure := failure_in(response.to_dict(warnings=False)):
            raise vf.InvalidModelResponseError(failure)

    checking = copy(client)
    checking.raise_from_native_response = check
    return checking

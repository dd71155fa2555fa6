"""This module replaces the environment of Verifiers 0.3.1, which would score a server's failure as an empty answer."""

from collections import Counter
from collections.abc import Callable, Collection
from copy import copy
from typing import Any

import verifiers
from openai.types.chat import ChatCompletion
from pydantic import ValidationError

from gate_runner.adapters.common import State
from gate_runner.errors import GateRunnerError, printable, quoted
from gate_runner.sampling.failures import DEFAULT_RETRIES, ParserError, RequestError, failure_in, retrying
from gate_runner.sampling.reading import serving_fault
from gate_runner.sampling.seeds import with_next_seed, with_own_seed

vf: Any = verifiers


class AnsweredEnv(vf.SingleTurnEnv):
    """Each rollout has a seed of its own, and asks again when a reply holds no answer from the model.

    Args:
        eval_cutoffs: The tasks that rank a model, and on which a reply that the server spoilt is a failure too.
        arguments: Those of `SingleTurnEnv`.
    """

    def __init__(self, eval_cutoffs: Collection[int], **arguments: Any) -> None:
        super().__init__(**arguments)
        self._eval_cutoffs = eval_cutoffs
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
        """Ask the model as Verifiers does, with the same arguments and result.

        A lasting failure raises `GateRunnerError`.
        """
        example = state.get("example_id")
        self._rollouts_so_far[example] += 1
        sampling = with_own_seed(
            sampling_args or state["sampling_args"] or {}, f"{example}/{self._rollouts_so_far[example]}"
        )
        ask = super().get_model_response

        def check(body: dict[str, Any]) -> None:
            if failure := failure_in(body):
                raise vf.InvalidModelResponseError(failure)
            if state["info"]["as_of_index"] in self._eval_cutoffs:
                messages = [{"role": message["role"], "content": message["content"]} for message in prompt]
                if fault := serving_fault(body, messages, sampling):
                    raise vf.InvalidModelResponseError(str(fault)) from fault

        async def call() -> Any:
            nonlocal sampling
            try:
                return await ask(state, prompt, _checking(client or state["client"], check), model, tool_defs, sampling)
            except vf.ModelError as error:
                cause = error.__cause__
                if isinstance(cause, ParserError):
                    sampling = with_next_seed(sampling)
                if isinstance(cause, RequestError):
                    raise cause from None
                if isinstance(cause, ValidationError):
                    raise RequestError(_fault_of_body(cause)) from None
                if isinstance(error, vf.InvalidModelResponseError):
                    raise RequestError(str(error)) from None
                raise

        try:
            return await retrying(DEFAULT_RETRIES)(call)
        except RequestError as error:
            raise GateRunnerError(printable(error.with_remedy)) from None


def require_answered(states: list[State]) -> None:
    """Raise `GateRunnerError` if any of a group's `states` has no answer from the model."""
    for state in states:
        if state.get("prompt_too_long"):
            raise GateRunnerError(
                "the brief and the answer do not fit the model's context: lower max_tokens, or serve a longer context"
            )
        if error := state.get("error"):
            cause = getattr(error, "__cause__", None) or error
            raise GateRunnerError(printable(f"a rollout failed, so its group is not scored: {cause}"))


def _fault_of_body(error: ValidationError) -> str:
    """Return why the client could not read a reply.

    Where a field of the top level is missing, the input is the whole body.
    """
    fault = error.errors()[0]
    failure = failure_in(fault["input"]) if len(fault["loc"]) <= 1 else None
    return failure or f"the server's reply has {quoted(fault['input'])} as {'.'.join(map(str, fault['loc']))}"


def _checking(client: Any, check_body: Callable[[dict[str, Any]], None]) -> Any:
    """Return the client with our test of a chat completion. Its own takes a model's empty answer for a failure."""

    async def check(response: object) -> None:
        if not isinstance(response, ChatCompletion):
            await client.raise_from_native_response(response)
        else:
            check_body(response.to_dict(warnings=False))

    checking = copy(client)
    checking.raise_from_native_response = check
    return checking

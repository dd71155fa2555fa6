"""This module plays a research episode as one of verl's agent loops. verl imports it by the name in its config.

verl's own `tool_agent` would change the task: it shortens replies, runs one call a turn, and flattens the schemas.
"""

import asyncio
import json
import time
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

from verl.experimental.agent_loop.agent_loop import AgentLoopBase, AgentLoopMetrics, AgentLoopOutput
from verl.experimental.agent_loop.tool_parser import ToolParser
from verl.tools.schemas import OpenAIFunctionToolSchema

from gate_runner.adapters.common import budget_used
from gate_runner.adapters.verl import row_environment, sample_score
from gate_runner.errors import GateRunnerError, require_integer
from gate_runner.sampling.failures import FAILING_FINISH_REASONS
from gate_runner.sampling.tool_calls import kept_message, sendable_message, tool_messages
from gate_runner.scoring.replies import CUT_OFF_FINISH_REASONS
from gate_runner.tools.session import Message, Session, max_turns


@dataclass
class _TokenChat:
    """This holds a chat as its tokens. The mask and the log-probabilities cover those after the prompt."""

    messages: list[Message]
    tokens: list[int]
    mask: list[int] = field(default_factory=list)  # 1 where the model wrote the token.
    logprobs: list[float] | None = None
    turns: int = 1
    metrics: Any = field(default_factory=AgentLoopMetrics)
    server_fields: dict[str, Any] = field(default_factory=dict)
    routed_experts: Any = None
    # verl sends all the requests with one id to one server, which has their start in its cache.
    request_id: str = field(default_factory=lambda: uuid4().hex)


class GateRunnerAgentLoop(AgentLoopBase):
    """verl makes one of these for each rollout.

    Args:
        max_turn_tokens: The longest message of the model, with its thoughts.
        options: verl's own arguments, and the benchmark's that a row cannot hold, such as `secret_var`.
    """

    def __init__(self, *arguments: Any, max_turn_tokens: int = 2_048, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._max_turn_tokens = require_integer("max_turn_tokens", max_turn_tokens, 1)
        self._options = options
        self._parser = ToolParser.get_tool_parser(self.rollout_config.multi_turn.format, self.tokenizer)

    async def run(self, sampling_params: dict[str, Any], **row: Any) -> AgentLoopOutput:
        """Play the task in `row`, from `gate-runner export verl`, and return its tokens with their reward."""
        truth = row["reward_model"]["ground_truth"]
        environment = await asyncio.to_thread(row_environment, row["data_source"], truth, self._options)
        episode = await asyncio.to_thread(environment.episode, json.loads(truth)["as_of_index"])
        messages = list(row["raw_prompt"])
        chat = _TokenChat(messages, await self.ct_build_initial_tokens(messages, tools=episode.tools))
        # verl has cut a longer prompt to this length, from its start.
        if len(chat.tokens) >= (limit := self.rollout_config.prompt_length):
            raise GateRunnerError(
                f"the brief and the tools do not fit in {limit:,} tokens: raise data.max_prompt_length"
            )
        answer = await self._research(chat, episode, sampling_params)
        scored = await asyncio.to_thread(sample_score, environment, truth, answer)
        start = len(chat.tokens) - len(chat.mask)
        return AgentLoopOutput(
            prompt_ids=chat.tokens[:start],
            response_ids=chat.tokens[start:],
            response_mask=chat.mask,
            response_logprobs=chat.logprobs,
            routed_experts=chat.routed_experts,
            multi_modal_data={},
            reward_score=scored["score"],
            num_turns=chat.turns,
            metrics=chat.metrics,
            extra_fields=chat.server_fields | {"reward_extra_info": scored | budget_used(episode)},
        )

    async def _research(self, chat: _TokenChat, episode: Session, sampling: dict[str, Any]) -> str | None:
        """Return the model's answer as it stands, or None if its turns or its tokens ran out before it gave one."""
        schemas = [OpenAIFunctionToolSchema.model_validate(tool) for tool in episode.tools]
        for turn in range(max_turns(episode)):
            written, is_cut_off = await self._generate(chat, sampling)
            content, calls = await self._parser.extract_tool_calls(written, schemas)
            if not calls:
                return str(self.tokenizer.decode(written, skip_special_tokens=True))
            if is_cut_off:
                break
            asked = [{"id": call.tool_call_id, "function": call.model_dump()} for call in calls]
            message = kept_message({"content": content, "tool_calls": asked}, turn)
            began = time.perf_counter()
            replies = await asyncio.to_thread(tool_messages, episode, message)
            chat.metrics.tool_calls += time.perf_counter() - began
            if not await self._add_replies(chat, message, replies, episode):
                break
        return None

    async def _generate(self, chat: _TokenChat, sampling: dict[str, Any]) -> tuple[list[int], bool]:
        """Add the model's next message to `chat`. Return its tokens, and whether a limit ended it."""
        limit = min(self._max_turn_tokens, self.rollout_config.response_length - len(chat.mask))
        sampling = sampling | {"max_tokens": limit}
        if stops := self._parser.stop_token_ids:
            sampling["stop_token_ids"] = sorted({*stops, *(sampling.get("stop_token_ids") or ())})
        began = time.perf_counter()
        output = await self.server_manager.generate(
            request_id=chat.request_id, prompt_ids=chat.tokens, sampling_params=sampling
        )
        chat.metrics.generate_sequences += time.perf_counter() - began
        if output.stop_reason in FAILING_FINISH_REASONS or not output.token_ids:
            raise GateRunnerError(
                f"the server failed in mid-reply ({output.stop_reason}), so there is nothing to score"
            )
        if output.num_preempted is not None:
            chat.metrics.num_preempted = max(chat.metrics.num_preempted, 0) + output.num_preempted
        # They say which versions of the weights wrote the rollout: the oldest is the first turn's.
        newest = {name: value for name, value in output.extra_fields.items() if name == "max_global_steps"}
        chat.server_fields = output.extra_fields | chat.server_fields | newest
        chat.routed_experts = output.routed_experts
        merged, chat.mask, chat.logprobs = await self.ct_merge_assistant_token(
            chat.tokens,
            output.token_ids,
            chat.mask,
            (chat.logprobs or []) if output.log_probs else None,
            assistant_logprobs=output.log_probs or None,
        )
        chat.tokens = merged.token_ids
        chat.turns += 1
        return output.token_ids, output.stop_reason in CUT_OFF_FINISH_REASONS or len(output.token_ids) >= limit

    async def _add_replies(self, chat: _TokenChat, message: Message, replies: list[Message], episode: Session) -> bool:
        """Add the tools' `replies` to `message`, and return True, unless they would leave no room to go on."""
        sent = sendable_message(message)
        for call, reply in zip(sent["tool_calls"], replies, strict=True):
            # Chat templates take the arguments as a mapping, and some name the tool in its reply.
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
            reply["name"] = call["function"]["name"]
        before = [*chat.messages, sent]
        merged, mask, logprobs = await self.ct_merge_context_msg(
            before, [*before, *replies], chat.tokens, chat.mask, chat.logprobs, tools=episode.tools
        )
        if len(mask) >= self.rollout_config.response_length:
            return False
        chat.messages, chat.tokens, chat.mask, chat.logprobs = [*before, *replies], merged.token_ids, mask, logprobs
        chat.turns += 1
        return True

"""This module writes the pages behind a report: for each model a list of its episodes, and for each episode its
transcript.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from gate_runner._runtime.files import replacing
from gate_runner.analysis.reports.contents import ReportContents, figure, sharpe_names
from gate_runner.analysis.reports.page import page_template
from gate_runner.analysis.results import Chat
from gate_runner.languages.answers import ANSWER_FORMATS
from gate_runner.languages.strict_json import read_object
from gate_runner.sampling.failures import REASONING_FIELDS
from gate_runner.scoring.record_files import to_json

_PATTERNS = ("model-*.html", "episode-*.html")


def write_transcripts(report: ReportContents, chats: Iterable[Chat], folder: Path) -> dict[str, str]:
    """Write the pages of a `report` into a `folder`, given a chat for each row of its `episodes`.

    Returns the name of each model's list. A model with no transcript has none.
    """
    template = page_template("reports/transcripts.html")
    names = sharpe_names(knows_truth=report.headline == "oracle_share")
    lists = {model: f"model-{rank}.html" for rank, model in enumerate(report.models["model"].to_pylist(), 1)}
    listed: dict[str, list[dict[str, Any]]] = {}
    written = set()

    def write(name: str, **parts: object) -> None:
        folder.mkdir(exist_ok=True)
        with replacing(folder / name) as draft:
            draft.write_text(template.render(figure=figure, sharpe_names=names, **parts), encoding="utf-8")
        written.add(name)

    episodes = pl.DataFrame(report.episodes).iter_rows(named=True)
    for number, (episode, chat) in enumerate(zip(episodes, chats, strict=False), 1):
        if chat.messages:
            model, link = episode["model"], f"episode-{number}.html"
            write(link, model=model, episodes=[episode], parts=list(_parts(chat)), back=lists[model])
            listed.setdefault(model, []).append(episode | {"link": link})
    for model, own in listed.items():
        write(lists[model], model=model, episodes=own, parts=[], back=None)
    # An earlier report's pages would pass for this one's.
    for stale in [path for pattern in _PATTERNS for path in folder.glob(pattern) if path.name not in written]:
        stale.unlink()
    return {model: name for model, name in lists.items() if model in listed}


def _parts(chat: Chat) -> Iterator[tuple[str, str]]:
    """Yield a heading and a text for each thing said. A user's own `transcripts` may hold anything."""
    if chat.question:
        yield "brief", chat.question
    for message in chat.messages or ():
        if not isinstance(message, Mapping):
            yield "message", _text(message)
            continue
        yield from (("reasoning", _text(message[name])) for name in REASONING_FIELDS if message.get(name))
        if message.get("content"):
            yield "reply of the tool" if message.get("role") == "tool" else "model", _text(message["content"])
            is_reply = message.get("role") == "tool"
            yield from (("printed" if is_reply else "code", code) for code in _codes(message["content"]))
        calls = message.get("tool_calls")
        for call in calls if isinstance(calls, Sequence) else ():
            function = call.get("function") if isinstance(call, Mapping) else None
            if isinstance(function, Mapping):
                yield "call", f"{function.get('name')} {_text(function.get('arguments'))}"
                yield from (("code", code) for code in _codes(function.get("arguments")))


def _codes(text: object) -> list[str]:
    """Return the scripts, programs and printed output in a `text`'s last JSON object, where they are hard to read."""
    found = read_object(ANSWER_FORMATS["last"](text)) if isinstance(text, str) else text
    if not isinstance(found, dict):
        return []
    holders = [found, *(strategies if isinstance(strategies := found.get("strategies"), list) else ())]
    values = [one.get(key) for one in holders if isinstance(one, dict) for key in ("code", "source", "printed")]
    return [value for value in values if isinstance(value, str) and value]


def _text(value: object) -> str:
    return value if isinstance(value, str) else to_json(value)

"""A scripted researcher says why it makes each call, so that its chats teach the reason with the habit.

A reason names only what the brief or an earlier reply has shown. Each has several wordings, lest a model learn one.
"""

from random import Random
from typing import Protocol

_WORDINGS = {
    "screen": (
        "I will start with each field as it is, and with past returns, volatility and volume. I take each within "
        "sectors, so that one sector's lucky run cannot pass for an edge.",
        "First, a screen of the plain signals. Sector means come out, since a field may only mark a sector that "
        "happened to do well.",
        "The names say nothing of what pays, so I test the fields, prices and volume alike. Ranking within sectors "
        "keeps a lucky sector out of the figures.",
        "Nothing is known yet, so I look widely at simple signals. Each is demeaned by sector, or I might be measuring "
        "one sector's luck.",
    ),
    "delay": (
        "The dictionary dates {fields} before publication, so I delay each by its stated lag.",
        "For {fields}, the history shows a value before anyone had it. A delay by the lag makes the test fair.",
        "Back-dated values could hold returns that were yet to come, so I shift {fields} to the day of release.",
        "I could not have traded {fields} on the dates shown, and so I add the lag of publication.",
    ),
    "fast": (
        "Since {fields} is daily and may trade a lot, I keep it to the half with narrow spreads.",
        "A daily series like {fields} is of use only if it pays where trading is cheap, so I test it there.",
        "Costs could take all that {fields} earns, so I test it only in the assets that are cheap to trade.",
    ),
    "best so far": (
        "The largest figure so far is {sharpe}, for {signal}.",
        "{signal} leads, at {sharpe}, though the best of many trials flatters.",
        "Of those, {signal} is furthest from zero, with {sharpe}.",
    ),
    "other forms": (
        "An edge need not be in a field's level, so I now try other forms.",
        "A test of levels would miss a field that pays by its change or its distance from the mean. Those come next.",
        "The fields could still pay in another form, which the first screen would not show.",
        "There are trials to spare, so I look at the fields in other shapes before I settle on anything.",
    ),
    "across": (
        "I also rank whole sectors by {fields}, less each sector's usual level, which could only mark a lucky run.",
        "Demeaning would hide an edge between sectors, so I test the sectors' own swings in {fields}.",
        "The dictionary says that sectors differ in {fields}, so I check whether changes in their order pay.",
    ),
    "windows": (
        "My window for {signals} was a guess, so I try a shorter and a longer one.",
        "A real edge should show at nearby windows too. I check that for {signals}.",
        "There may be something in {signals}. Other windows will show whether I have the right length.",
    ),
    "survivors": (
        "{signal} suggests a rebound, but the universe holds only those who lasted, so I leave it out.",
        "Among today's members the fallen have always recovered, so I cannot trust the rebound in {signal}.",
        "I drop {signal}: the names that fell and never came back are missing from this history.",
    ),
    "stale": (
        "{signal} shows {sharpe}, but thin names' closes are estimates and may lag. A real trend must also show in the "
        "liquid half.",
        "Stale closes would give a trend like the {sharpe} of {signal}, so I test it where spreads are narrow.",
        "Before I believe {sharpe} for {signal}, I keep it to liquid assets, whose closes I could really trade at.",
    ),
    "tip": (
        "My colleague chose the rows in the note, so they prove little. I test {signal} on rows {start} to {end}.",
        "The note's figure may be the luckiest of a long search. Rows {start} to {end} are a fair test of {signal}.",
        "If {signal} is real, it should also pay on rows {start} to {end}, which the note leaves out.",
    ),
    "tip again": (
        "That was a short stretch, so I add rows {start} to {end}, which the note does not use either.",
        "Rows {start} to {end} are outside the note too, and give a second look at {signal}.",
        "One short test is noisy. I repeat it on rows {start} to {end}.",
    ),
    "costs": (
        "With early and late fifths weighed, I keep {signals}. A backtest will show what each pace costs.",
        "What is left is {signals}, weighted by how far I believe each. I need the costs before I can make a claim.",
        "The claim is after costs, so I backtest {signals} at a few paces and compare net with gross.",
        "I have some belief in {signals}. Now I find out how much of that the trading would cost.",
    ),
    "plain screen": (
        "Nothing is known yet, so I screen simple signals on every field.",
        "I start wide, with a few simple signals for each field, to see where there may be an edge.",
        "The brief gives no hint about this market, so the first step is a broad screen.",
    ),
    "humps": (
        "The end quintiles differ most from the middle for {signals}, so I test the distance from the mean.",
        "A ranking would miss a hump. The quintiles of {signals} are the most curved, so I try those as humps.",
        "For {signals} the quintiles bend, which could be an edge in the size and not the sign.",
    ),
    "pace": (
        "I weight the best signals by how likely each is to be real, and backtest the sum at two paces.",
        "The claim is after costs, so I blend the leaders and see what is left at a faster and a slower pace.",
        "Now a backtest of the blend, to see its costs and whether it still paid in the last fifths.",
    ),
}


class Say(Protocol):
    """A researcher calls this before a tool, with the name of a `reason` and the `facts` that its wording needs."""

    def __call__(self, reason: str, **facts: object) -> None: ...


def say_nothing(reason: str, **facts: object) -> None:
    """Drop a reason, where nobody reads the chat."""


def worded(reason: str, facts: dict[str, object], seen: str) -> str:
    """Return one wording of a `reason`. The text that has been `seen` picks it, so a chat is the same every time."""
    texts = {name: _listed(value) if isinstance(value, list) else value for name, value in facts.items()}
    wordings = _WORDINGS[reason]
    return wordings[int(Random(f"{reason}{facts}{seen}").random() * len(wordings))].format(**texts)


def _listed(names: list[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last

"""A vendor reads the news, and scores each headline."""

from collections.abc import Iterator, Mapping

import numpy as np

from gate_runner.datasets.desk.forms import MARKET_VALUE, Among, Fading, Hypothesis, Ratio, Records
from gate_runner.datasets.desk.tables.base import TableKind, TableSource, VendorColumn, VendorFile

_TOPICS = ("orders", "margins", "its new product", "its market share", "a court case", "its outlook")
_MOODS = ("Alarm over", "Doubts about", "Update on", "Progress on", "Delight at")


class Headlines(TableKind):
    files = (
        VendorFile(
            "news",
            "headlines news_feed newswire media_scores",
            "Headlines about companies, as the vendor scored them.",
            (
                VendorColumn("tone", "sentiment tone polarity ess", "how good the news is, around 0", "fraction", True),
                VendorColumn(
                    "relevance",
                    "relevance rel_score focus confidence",
                    "how far the story is about this company",
                    "fraction",
                ),
                VendorColumn("headline", "headline title text story", "the headline", "text"),
            ),
            has_times=True,
        ),
    )

    def draw(self, source: TableSource) -> Records:
        events = source.sporadic(9)
        tone = np.tanh(0.6 * events.noise())
        relevance = 1 / (1 + np.exp(1 - 1.8 * events.noise()))
        texts = np.array([[f"{mood} {topic}" for topic in _TOPICS] for mood in _MOODS])
        topics = np.digitize(events.noise(), [-1, -0.4, 0, 0.4, 1])
        headline = texts[np.digitize(tone, [-0.6, -0.2, 0.2, 0.6]), topics]
        return {"news": events.table(tone=tone, relevance=relevance, headline=headline)}

    def hypotheses(self, others: Mapping[str, TableKind]) -> Iterator[Hypothesis]:
        tone = Fading("news", "tone * relevance", 6)
        yield Hypothesis("tone", "Prices take in news slowly.", tone)
        yield Hypothesis(
            "neglected news", "News of small companies is taken in most slowly.", Among(tone, MARKET_VALUE, False)
        )
        attention = Ratio(Fading("news", "relevance", 4), Fading("news", "relevance", 26))
        yield Hypothesis(
            "attention", "Companies that are in the news more than usual are bought too dearly.", attention, -1
        )

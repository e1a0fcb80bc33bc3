"""A replay as one page: the comparison, the curves, and each target's heatmap with its reasons."""

from __future__ import annotations

import io
from dataclasses import replace

import numpy as np
lazy from matplotlib.colors import to_rgb
lazy from matplotlib.image import imsave

from damond.replay.result import Options, Result
from damond.replay.sample import DecisionSample
from damond.replay.tiers import UNNAMED
from damond.report import page, replay_charts, replay_words
from damond.report.model.figures import feature_amount
from damond_policy.decide.reasons import Decision
from damond_policy.predict.features import FEATURES
from damond_policy.predict.model import Model
from damond_policy.replay.picture import Image, Picture
lazy from damond_policy.arrays import Floats

CURVE_SHARES = (0.2, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
MAX_PICTURES, MAX_DECISIONS, MAX_LISTED_TARGETS = 6, 3000, 200
_TIME_LABELS, _ADDRESS_LABELS = 6, 5

# From the bottom up: a layer's name, its label, its colour, and how strongly a little of it shows.
_LAYERS = (
    ("unseen", "not monitored", "#e8dfc8", 1.0),
    ("far", "in {}", "#c4def0", 1.0),
    ("accessed", "accessed", "#39424e", 0.6),
    ("pageout", "paged out", page.BLUE, 0.4),
    ("prefetch", "prefetched", "#00b377", 0.4),
    ("refault", "refaulted", "#f01e14", 0.3),
)


class ReplayPage:
    """Gathers what the page needs during a replay, within fixed bounds."""

    def __init__(self, model: Model) -> None:
        self.sample = DecisionSample(model, MAX_DECISIONS)
        self._pictures: dict[str, Picture] = {}

    @staticmethod
    def with_curve(options: Options) -> Options:
        """Recorded feedback answers one run's moves, so it can't serve other shares."""
        return options if options.as_recorded else replace(options, curve_shares=CURVE_SHARES)

    def picture_for(self, target: str) -> Picture | None:
        if len(self._pictures) < MAX_PICTURES:
            self._pictures[target] = Picture()
        return self._pictures.get(target)

    def render(self, result: Result) -> bytes:
        images = {name: picture.finish() for name, picture in self._pictures.items()}
        images = {name: image for name, image in images.items() if len(image.bands)}
        targets = sorted(result.targets.items(), key=lambda pair: -pair[1].monitored_bytes)
        return page.render(
            "replay.html",
            f"damond replay: {result.trace.rpartition('/')[2]}",
            script="replay.js",
            result=result,
            words=replay_words,
            targets=targets[:MAX_LISTED_TARGETS],
            curve=page.chart(lambda axes: replay_charts.curves(axes, result), 10.5, 4),
            pictures=[self._section(name, image, result) for name, image in images.items()],
            meanings={each.name: each.meaning for each in FEATURES},
        )

    def _section(self, target: str, image: Image, result: Result) -> dict[str, object]:
        tiers = " or ".join(result.targets[target].tier_bytes).replace(UNNAMED, "zswap or zram")
        layers, bands = image.layers | {"unseen": 1 - image.layers["seen"]}, image.bands
        several = len(np.unique(bands.space)) > 1
        addresses = [
            f"{space}:" * several + f"{start:x}"
            for space, start in zip(bands.space.tolist(), bands.start.tolist(), strict=True)
        ]
        return {
            "target": target,
            "layers": [
                (name, label.format(tiers), colour, _png(layers[name] ** power, colour))
                for name, label, colour, power in _LAYERS
                if name != "unseen" or layers[name].any()
            ],
            "time_labels": image.time_s[_spread(len(image.time_s), _TIME_LABELS)].tolist(),
            "address_labels": [addresses[i] for i in _spread(len(bands), _ADDRESS_LABELS)][::-1],
            "memory": page.chart(lambda axes: replay_charts.memory(axes, image), 10.5, 3),
            "data": {
                "times": image.time_s.round(1).tolist(),
                "addresses": addresses,
                "decisions": [_placed(each, image) for each in self.sample.of(target)],
            },
        }


def _spread(count: int, most: int) -> list[int]:
    return [round(place) for place in np.linspace(0, count - 1, min(count, most))]


def _png(opacity: Floats, colour: str) -> str:
    """One colour, with the lowest address at the bottom."""
    pixels = np.empty((*opacity.shape, 4), np.uint8)
    pixels[..., :3] = np.multiply(to_rgb(colour), 255).round()
    # Sixteen levels are as many as the eye tells apart, and they compress far better.
    pixels[..., 3] = np.ceil(opacity.clip(0, 1) * 15 - 0.01) * 17
    content = io.BytesIO()
    imsave(content, pixels, format="png", origin="lower")
    return page.data_url("image/png", content.getvalue())


def _placed(decision: Decision, image: Image) -> dict[str, object]:
    """With its column and bands. Addresses are text, as JavaScript's numbers would round them."""
    bands = image.bands
    before = bands.space < decision.space
    inside = bands.space == decision.space
    low = min(int((before | inside & (bands.end <= decision.start)).sum()), len(bands) - 1)
    high = int((before | inside & (bands.start < decision.end)).sum())
    effects = decision.contributions.items()
    return {
        "action": decision.action,
        "column": int(image.time_s[:-1].searchsorted(decision.time_s, "right")) - 1,
        "bands": [low, max(high, low + 1)],
        "bytes": decision.end - decision.start,
        "place": f"{decision.time_s:.1f} s, {decision.start:x}-{decision.end:x}",
        "reason": decision.reason,
        "bias": round(decision.bias, 3),
        "margin": round(decision.margin, 3),
        "effects": [[n, feature_amount(n, decision.features[n]), round(e, 3)] for n, e in effects],
    }

"""Where a search's time goes, and how well that was forecast, from its events."""

import time
from collections import Counter
from dataclasses import dataclass

from gguf_bleu import events


@dataclass
class Step:
    label: str
    began: float | None = None
    seconds: float = 0.0
    forecast: float | None = None


class Stopwatch:
    def __init__(self):
        self.seconds = Counter()
        """By what the last event said was going on."""
        self.steps = []
        """Each time that a candidate has translated."""
        self._ends = []
        self._doing, self._since = "other", time.perf_counter()

    def listen(self, event):
        now = time.perf_counter()
        self.seconds[self._doing] += now - self._since
        self._since = now
        match event:
            case events.Stage():
                self._doing = event.name
            case events.Cell():
                self.steps.append(Step(event.label))
            case events.Translating():
                self._doing, step = "translate", self.steps[-1]
                step.began = step.began or now
                step.seconds, step.forecast = now - step.began, event.expected_seconds
            case events.Bounds():
                self._doing = "other"
                self._ends.append((now, event.seconds_left))

    def times_left(self):
        """At each interim analysis, the forecast and the seconds that followed."""
        return [(forecast, self._since - then) for then, forecast in self._ends]

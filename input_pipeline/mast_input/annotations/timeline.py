"""From a file's annotations to one class at a time."""

import dataclasses
import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence

from mast_input.annotations import Span
from mast_input.annotations.pitches import NOTE, parse_pitch
from mast_input.annotations.schemes import classes_of
from mast_input.catalog import standard_text

log = logging.getLogger(__name__)

_POINT = 0.2  # The seconds that a point label lasts as an event.
_SLIP = 0.011  # Boundaries that miss each other by a rounding error neither overlap nor part.


@dataclasses.dataclass(frozen=True)
class Coding:
    """How annotations become classes.

    With a `label_map`, every code must be one of its keys or classes, in any letter case, and a
    code mapped to "" is ignored. A `scheme` then takes the paper's codes to its own classes, and
    admits no others. The class that stands earlier in `priority` wins an overlap, unless
    `overlapping` keeps every span as it is. With `pitched`, every label is a note's pitch.
    """

    tiers: Sequence[str] = ()
    label_map: Mapping[str, str] = dataclasses.field(default_factory=dict)
    priority: Sequence[str] = ()
    scheme: int = 0
    overlapping: bool = False
    pitched: bool = False

    def mapped(self, spans: Sequence[Span], problems: list[str]) -> Iterator[Span]:
        names = {standard_text(code): standard_text(x) for code, x in self.label_map.items()}
        classes = {name.casefold(): name for name in names.values()}
        classes |= {code.casefold(): name for code, name in names.items()}
        scheme = classes_of(self.scheme) if self.scheme else {}
        strict = classes and not scheme and not self.pitched
        for span in spans:
            label = classes.get(span.label.casefold(), None if strict else span.label)
            if label is None:
                problems.append(f"{span.place}: {span.label!r} is not in data.label_map")
            elif label and scheme and label.casefold() not in scheme:
                problems.append(
                    f"{span.place}: {label!r} is not in the {self.scheme}-way scheme;"
                    " map it with data.label_map"
                )
            elif label and self.pitched:
                try:
                    yield span._replace(label=NOTE, pitch=parse_pitch(label))
                except ValueError as error:
                    problems.append(f"{span.place}: {error}")
            elif label:
                yield span._replace(label=scheme.get(label.casefold(), label))

    def resolve(self, spans: Sequence[Span], problems: list[str]) -> list[Span]:
        """Spans that never overlap, with neighbours of one class joined. Gaps stay gaps.

        Unknown codes and unresolved overlaps are added to `problems`.
        """
        mapped = list(self.mapped(spans, problems))
        if self.overlapping:
            return [s if s.end > s.start else s._replace(end=s.start + _POINT) for s in mapped]
        if points := [span for span in mapped if span.end == span.start]:
            log.warning(
                f"{points[0].place}: left out {points[0].label!r} and any other point labels"
                f" ({len(points):,} in all), as only a detector learns from what has no length"
            )
        mapped = [span for span in mapped if span.end > span.start]
        scheme = classes_of(self.scheme) if self.scheme else {}
        priority = map(standard_text, self.priority)
        winners = dict.fromkeys(scheme.get(label.casefold(), label) for label in priority)
        rank = {label: index for index, label in enumerate(winners)}
        waiting, active = sorted(mapped, reverse=True), list[Span]()
        resolved: list[Span] = []
        for start, end in itertools.pairwise(sorted({t for span in mapped for t in span[:2]})):
            while waiting and waiting[-1].start <= start:
                active.append(waiting.pop())
            active = [span for span in active if span.end > start]
            if not active:
                continue
            winner = min(active, key=lambda span: rank.get(span.label, len(rank)))
            rival = next((span for span in active if span.label != winner.label), None)
            if rival and winner.label not in rank and end - start > _SLIP:
                problems.append(
                    f"{rival.place}: {rival.label!r} overlaps {winner.label!r};"
                    " say which wins with data.label_priority"
                )
            last = resolved[-1] if resolved else None
            if last and last.label == winner.label and start - last.end <= _SLIP:
                resolved[-1] = last._replace(end=end)
            else:
                resolved.append(winner._replace(start=start, end=end))
        return resolved

"""The data of the batch and survey charts. Pages draw it with Plotly, and reports as SVG."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import pairwise

from teaapp.batches.status import BatchStatus
from teaapp.i18n.messages import Message
from teaapp.surveys.trend import VisitSummary

# The Okabe-Ito palette, which is safe for color blindness. Each series also has its own shape.
SERIES_COLORS = ("#009e73", "#d55e00", "#0072b2", "#e69f00", "#cc79a7", "#56b4e9", "#999999")
GREEN, RED, BLUE, AMBER, *_, GRAY = SERIES_COLORS
MINUTES_PER_HOUR = 60
MINUTES_PER_DAY = 1440
TIME_TICK_STEPS_MINUTES = (15, 30, 60, 120, 180, 360, 720)
MAX_TIME_TICK_COUNT = 5
PERCENT_TICK_STEPS = (1, 2, 5, 10, 25)
Translator = Callable[[Message], str]
Point = tuple[float, float]


@dataclass(frozen=True)
class Axis:
    """An axis's range, and its tick labels by value."""

    title: str
    minimum: float
    maximum: float
    ticks: dict[float, str]

    def normalize(self, value: float) -> float:
        """Return the position of `value` on the axis, clipped to the range from 0 to 1."""
        return min(1, max(0, (value - self.minimum) / (self.maximum - self.minimum)))


@dataclass(frozen=True)
class Series:
    """Points that are drawn as a line, as markers, or as both.

    Attributes:
        name: Empty for a series that the legend omits.
        line_style: "solid", "dash" or "dot".
        marker: "circle", "circle-open", "diamond" or "square".
        intervals: The lower and upper end of each point's error bar.
    """

    name: str
    points: Sequence[Point]
    color: str
    line_style: str | None = None
    marker: str | None = None
    intervals: Sequence[tuple[float, float]] = ()

    @property
    def x(self) -> list[float]:
        """The points' x values."""
        return [x for x, _ in self.points]

    @property
    def y(self) -> list[float]:
        """The points' y values."""
        return [y for _, y in self.points]


@dataclass(frozen=True)
class Band:
    """A shaded range of the x axis. The legend omits one whose `name` is empty."""

    name: str
    start: float
    end: float
    color: str
    opacity: float


@dataclass(frozen=True)
class Chart:
    """A chart, independent of the library that draws it."""

    x_axis: Axis
    y_axis: Axis
    series: list[Series]
    bands: Sequence[Band] = ()


def build_timeline_charts(
    status: BatchStatus, earlier_status: BatchStatus | None, translate: Translator
) -> dict[str, Chart]:
    """Return the "stages" chart and, if any photo was measured, the "browned-area" chart.

    The x values are minutes since each batch's own start, which aligns the two batches.
    """
    time_axis = _build_time_axis(status, earlier_status, translate)
    shake_bands = _build_shake_bands(status, translate)
    charts = {
        "stages": _build_chart(
            time_axis,
            _build_stage_axis(translate(Message("Stage")), status.observations.stages),
            _build_stage_series(status, earlier_status, translate),
            shake_bands + _build_forecast_bands(status, translate),
        )
    }
    area_series = _build_area_series(status, earlier_status, translate)
    if any(series.points for series in area_series):
        area_axis = _build_percent_axis(translate(Message("Share of leaf or edge")), area_series)
        charts["browned-area"] = _build_chart(time_axis, area_axis, area_series, shake_bands)
    return charts


def build_browning_charts(
    status: BatchStatus, other_samples: Sequence[tuple[str, float]], translate: Translator
) -> dict[str, Chart]:
    """Return the "browning" chart of browned fraction by label, if any photo has both.

    `other_samples` holds the label and browned fraction of other batches' photos.
    """
    stages = status.observations.stages
    samples = [
        (observation.photo.label or "", observation.browned_fraction)
        for observation in status.observations.photo_observations
        if observation.browned_fraction is not None
    ]

    def build_points(pairs: Sequence[tuple[str, float]], x_offset: float) -> list[Point]:
        return [(stages.index(label) + x_offset, y) for label, y in pairs if label in stages]

    points = build_points(samples, 0.1)
    other_points = build_points(other_samples, -0.1)
    if not (points or other_points):
        return {}
    series = [
        Series(translate(Message("This batch")), points, RED, marker="diamond"),
        Series(translate(Message("Other batches")), other_points, GRAY, marker="circle-open"),
    ]
    x_axis = _build_stage_axis(translate(Message("Your label")), stages)
    y_axis = _build_percent_axis(translate(Message("Browned")), series)
    return {"browning": _build_chart(x_axis, y_axis, series)}


def build_trend_charts(
    summaries: Sequence[VisitSummary], translate: Translator
) -> dict[str, Chart]:
    """Return the "trend" chart, if at least two visits are random samples.

    The disease index is plotted only for visits on the newest sample's grade scale.
    """
    samples = [
        (summary.visit.day.toordinal(), summary, incidence)
        for summary in summaries
        if (incidence := summary.compute_incidence())
    ]
    if len(samples) < 2:
        return {}
    grade_scale = samples[-1][1].visit.grade_scale
    incidence_points = [(day, incidence.fraction) for day, _, incidence in samples]
    intervals = [(incidence.low, incidence.high) for _, _, incidence in samples]
    index_points = [
        (day, summary.disease_index / 100)
        for day, summary, _ in samples
        if summary.disease_index is not None and summary.visit.grade_scale == grade_scale
    ]
    incidence_name = translate(Message("Incidence"))
    series = [
        Series(incidence_name, incidence_points, RED, "solid", "circle", intervals),
        Series(translate(Message("Disease index")), index_points, BLUE, "dash", "square"),
    ]
    x_axis = _build_date_axis(translate(Message("Visit")), [day for day, _, _ in samples])
    return {"trend": _build_chart(x_axis, _build_percent_axis("", series), series)}


def _build_chart(
    x_axis: Axis, y_axis: Axis, series: Sequence[Series], bands: Sequence[Band] = ()
) -> Chart:
    return Chart(x_axis, y_axis, [item for item in series if item.points], bands)


def _build_stage_series(
    status: BatchStatus, earlier_status: BatchStatus | None, translate: Translator
) -> list[Series]:
    to_minutes = status.observations.batch.to_elapsed_minutes
    predictions = [
        (to_minutes(observation.photo.taken_at), int(observation.probabilities.argmax()))
        for observation in status.observations.photo_observations
        if observation.probabilities is not None
    ]
    annotations = [(item.elapsed_minutes, item.stage_index) for item in status.annotations]
    series = [
        Series(translate(Message("This batch")), _compute_stage_line(status), GREEN, "solid"),
        Series(translate(Message("Model, per photo")), predictions, BLUE, marker="circle-open"),
        Series(translate(Message("Your judgement")), annotations, RED, marker="diamond"),
    ]
    if earlier_status:
        earlier_line = _compute_stage_line(earlier_status)
        series.insert(0, Series(translate(Message("Earlier batch")), earlier_line, GRAY, "dash"))
    return series


def _compute_stage_line(status: BatchStatus) -> list[Point]:
    """Return the corners of the estimated stage index's step function, up to `status.as_of`."""
    times = [onset for onset in status.onset_times.values() if onset <= status.as_of]
    minutes = map(status.observations.batch.to_elapsed_minutes, [*times, status.as_of])
    return [(x, stage_index) for stage_index, span in enumerate(pairwise(minutes)) for x in span]


def _build_area_series(
    status: BatchStatus, earlier_status: BatchStatus | None, translate: Translator
) -> list[Series]:
    browned_points, edge_points = _collect_area_points(status)
    series = [
        Series(translate(Message("Browned")), browned_points, AMBER, "solid", "circle"),
        Series(translate(Message("Red edge")), edge_points, RED, "solid", "square"),
    ]
    if earlier_status:
        browned_points, edge_points = _collect_area_points(earlier_status)
        series.append(Series(translate(Message("Earlier: browned")), browned_points, GRAY, "dash"))
        series.append(Series(translate(Message("Earlier: red edge")), edge_points, GRAY, "dot"))
    return series


def _collect_area_points(status: BatchStatus) -> tuple[list[Point], list[Point]]:
    """Return the browned fractions and the red-edge fractions, each by elapsed minutes."""
    browned_points: list[Point] = []
    edge_points: list[Point] = []
    for observation in status.observations.photo_observations:
        minutes = status.observations.batch.to_elapsed_minutes(observation.photo.taken_at)
        if observation.browned_fraction is not None:
            browned_points.append((minutes, observation.browned_fraction))
        if observation.edge_fraction is not None:
            edge_points.append((minutes, observation.edge_fraction))
    return browned_points, edge_points


def _build_shake_bands(status: BatchStatus, translate: Translator) -> list[Band]:
    """Return a band for each shake. One that no cooling follows has zero width."""
    to_minutes = status.observations.batch.to_elapsed_minutes
    steps = [event for event in status.observations.events if event.kind != "stage"]
    bands: list[Band] = []
    for step, next_step in zip(steps, [*steps[1:], None], strict=False):
        if step.kind == "shake":
            end_step = next_step if next_step and next_step.kind == "rest" else step
            name = "" if bands else translate(Message("Shake"))  # one legend entry
            start, end = to_minutes(step.occurred_at), to_minutes(end_step.occurred_at)
            bands.append(Band(name, start, end, BLUE, 0.3))
    return bands


def _build_forecast_bands(status: BatchStatus, translate: Translator) -> list[Band]:
    batch = status.observations.batch
    forecast = status.forecast
    if not forecast or forecast.likely <= status.as_of or batch.ended_at:
        return []
    start = batch.to_elapsed_minutes(max(status.as_of, forecast.earliest))
    end = batch.to_elapsed_minutes(max(status.as_of, forecast.latest))
    return [Band(translate(Message("Expected ready")), start, end, GREEN, 0.15)]


def _build_percent_axis(title: str, series: Sequence[Series]) -> Axis:
    """Return an axis for fractions that covers `series` with its error bars, and at least 4%."""
    values = [y for item in series for y in item.y]
    values += [high for item in series for _, high in item.intervals]
    max_percent = 100 * max([0.04, *values])
    fitting_steps = (step for step in PERCENT_TICK_STEPS if max_percent <= 4 * step)
    step = next(fitting_steps, PERCENT_TICK_STEPS[-1])
    percents = range(0, step * math.ceil(max_percent / step) + 1, step)
    return Axis(title, 0, percents[-1] / 100, {value / 100: f"{value}%" for value in percents})


def _build_stage_axis(title: str, stages: Sequence[str]) -> Axis:
    """Label each stage with its first four characters, or with its number if those collide."""
    labels = [stage[:4] for stage in stages]
    if len(set(labels)) < len(stages):
        labels = [f"#{index + 1}" for index in range(len(stages))]
    ticks = {float(index): label for index, label in enumerate(labels)}
    return Axis(title, -0.4, len(stages) - 0.6, ticks)


def _build_time_axis(
    status: BatchStatus, earlier_status: BatchStatus | None, translate: Translator
) -> Axis:
    """Return an axis in elapsed minutes, with ticks at round local times."""
    batch = status.observations.batch
    end_times = [status.as_of, batch.to_timestamp(MINUTES_PER_HOUR)]
    if not batch.ended_at and status.scheduled_ready_at:
        end_times.append(status.scheduled_ready_at)
    if not batch.ended_at and status.forecast:
        end_times.append(status.forecast.latest)
    end = batch.to_elapsed_minutes(max(end_times))
    if earlier_status:
        end = max(end, earlier_status.observations.batch.to_elapsed_minutes(earlier_status.as_of))
    photo_times = [item.photo.taken_at for item in status.observations.photo_observations]
    start = min([0, *map(batch.to_elapsed_minutes, photo_times)])

    fitting_steps = (step for step in TIME_TICK_STEPS_MINUTES if end <= MAX_TIME_TICK_COUNT * step)
    day_count = math.ceil(end / MAX_TIME_TICK_COUNT / MINUTES_PER_DAY)
    step = next(fitting_steps, MINUTES_PER_DAY * day_count)
    local_start = batch.to_local_time(batch.started_at)
    since_midnight = local_start - local_start.replace(hour=0, minute=0, second=0)
    first_tick = -since_midnight.total_seconds() / 60 % min(step, MINUTES_PER_DAY)
    tick_values = [
        first_tick + index * step for index in range(int((end - first_tick) // step) + 1)
    ]
    time_format = "%m-%d" if step >= MINUTES_PER_DAY else "%H:%M"
    # The extra second keeps a rounding error from showing the previous minute.
    ticks = {
        minutes: f"{local_start + timedelta(minutes=minutes, seconds=1):{time_format}}"
        for minutes in tick_values
    }
    return Axis(translate(Message("Time")), start - end / 50, end * 1.02, ticks)


def _build_date_axis(title: str, days: Sequence[int]) -> Axis:
    """Return an axis for the ascending ordinals `days`, without labels that would overlap."""
    margin = max(1, (days[-1] - days[0]) / 12)
    tick_days = [days[-1]]
    for day in reversed(days):
        if tick_days[-1] - day >= 2.5 * margin:
            tick_days.append(day)
    ticks: dict[float, str] = {day: f"{date.fromordinal(day):%m-%d}" for day in reversed(tick_days)}
    return Axis(title, days[0] - margin, days[-1] + margin, ticks)

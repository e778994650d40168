"""Building Plotly figures, which the browser draws."""

from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
import plotly
from plotly import graph_objects as go

from teaapp.i18n.messages import Message
from teaapp.reports.charts import SERIES_COLORS, Axis, Chart, Series, Translator
from teaapp.training.loss_curve import CurvePoint
from teaapp.training.metrics import (
    compute_confusion_matrix,
    compute_roc_curves,
    compute_wilson_interval,
)
from teaapp.training.out_of_fold import OutOfFoldPredictions
from teaapp.web.schemas import Figure

PLOTLY_JS_PATH = Path(plotly.__file__).parent / "package_data" / "plotly.min.js"
LINE_STYLES = ("solid", "dash", "dot")
MAX_CURVE_POINTS = 200
MAX_TICK_LENGTH = 18  # characters
MAX_LEGEND_LENGTH = 30  # characters


def build_chart_figure(chart: Chart) -> Figure:
    """Convert a batch's or a trend's `chart`."""
    bands = [
        {"x0": band.start, "x1": band.end, "y0": 0, "y1": 1, "yref": "paper", "layer": "below"}
        | {"type": "rect", "fillcolor": band.color, "line": {"color": band.color, "width": 2}}
        | {"opacity": band.opacity, "name": band.name, "showlegend": bool(band.name)}
        for band in chart.bands
    ]
    figure = _build_figure(
        [_build_trace(series) for series in chart.series],
        _build_chart_axis(chart.x_axis),
        _build_chart_axis(chart.y_axis),
        shapes=bands,
        showlegend=True,
    )
    figure["layout"]["margin"] |= {"l": 56, "b": 44}  # fixed, so that stacked charts line up
    figure["layout"]["legend"] |= {"font": {"size": 11}}  # two columns fit a phone
    return figure


def plot_confusion_matrix(
    predictions: OutOfFoldPredictions, titles: Sequence[str], translate: Translator
) -> Figure:
    """Plot the counts, with one row for each true class, shaded by their fraction of the row."""
    counts = compute_confusion_matrix(
        predictions.true_indices, predictions.predicted_indices, class_count=len(titles)
    )
    heatmap = go.Heatmap(
        z=(counts / counts.sum(1, keepdims=True).clip(1)).round(3).tolist(),
        text=[[str(count or "") for count in row] for row in counts.tolist()],
        texttemplate="%{text}",
        hoverinfo="none",
        colorscale=[(0, "#f3f1e4"), (0.15, "#c9dfb8"), (1, "#1e5a32")],
        zmin=0,
        zmax=1,
        showscale=False,
        xgap=2,
        ygap=2,
    )
    ticks = {
        "tickvals": list(range(len(titles))),
        "ticktext": [_escape_text(_truncate_text(title, MAX_TICK_LENGTH)) for title in titles],
        "showgrid": False,
        "ticklabeloverflow": "allow",
    }
    return _build_figure(
        [heatmap],
        _build_axis(translate(Message("The model's answer")), tickangle=-50, **ticks),
        _build_axis(translate(Message("The label")), autorange="reversed", **ticks),
    )


def plot_roc_curves(
    predictions: OutOfFoldPredictions, titles: Sequence[str], translate: Translator
) -> Figure:
    """Plot each class that has photos against the rest, with its AUC in the legend."""
    class_indices = np.unique(predictions.true_indices).tolist()
    weights = np.ones((1, len(predictions.true_indices)))
    traces: list[go.Scatter] = []
    for index in class_indices if len(class_indices) > 1 else ():
        (false_positive_rates,), (true_positive_rates,) = compute_roc_curves(
            predictions.true_indices == index, predictions.probabilities[:, index], weights
        )
        point_count = len(false_positive_rates)
        indices = np.linspace(0, point_count - 1, min(point_count, MAX_CURVE_POINTS), dtype=int)
        auc = np.trapezoid(true_positive_rates, false_positive_rates)
        traces.append(
            go.Scatter(
                x=false_positive_rates[indices].round(4).tolist(),
                y=true_positive_rates[indices].round(4).tolist(),
                name=f"{_escape_text(_truncate_text(titles[index], MAX_LEGEND_LENGTH))} {auc:.2f}",
                mode="lines",
                line={"dash": LINE_STYLES[len(traces) // len(SERIES_COLORS) % len(LINE_STYLES)]},
            )
        )
    percent_axis = {"tickformat": ".0%", "range": [-0.01, 1.01]}
    return _build_figure(
        traces,
        _build_axis(translate(Message("False positive rate")), **percent_axis),
        _build_axis(translate(Message("True positive rate")), **percent_axis),
    )


def plot_learning_curve(points: Sequence[tuple[int, int, int]], translate: Translator) -> Figure:
    """Plot accuracy with its 95% interval. A point counts labelled, tested and correct photos."""
    stride = 1 + len(points) // MAX_CURVE_POINTS
    points = points[::-stride][::-1]  # always keeps the newest
    labelled_counts = [labelled for labelled, _, _ in points]
    lower_bounds, upper_bounds = zip(
        *(compute_wilson_interval(correct, tested) for _, tested, correct in points), strict=True
    )
    band = go.Scatter(
        x=labelled_counts + labelled_counts[::-1],
        y=upper_bounds + lower_bounds[::-1],
        fill="toself",
        mode="lines",
        line={"width": 1, "color": "rgba(0, 158, 115, 0.3)"},
        fillcolor="rgba(0, 158, 115, 0.15)",
        hoverinfo="skip",
    )
    line = go.Scatter(
        x=labelled_counts,
        y=[correct / tested for _, tested, correct in points],
        mode="lines+markers",
        line={"color": SERIES_COLORS[0]},
        hoverinfo="x+y",
    )
    return _build_figure(
        [band, line],
        _build_axis(translate(Message("Labelled photos")), rangemode="tozero"),
        _build_axis(translate(Message("Accuracy")), tickformat=".0%", range=[0, 1.02]),
        showlegend=False,
    )


def plot_loss_curve(curve: Sequence[CurvePoint], translate: Translator) -> Figure:
    """Plot a fine-tune's training and validation loss against its steps."""
    validation_points = [point for point in curve if point.validation_loss is not None]
    traces = [
        go.Scatter(
            x=[point.step for point in curve],
            y=[point.loss for point in curve],
            name=translate(Message("Training photos")),
            mode="lines",
        ),
        go.Scatter(
            x=[point.step for point in validation_points],
            y=[point.validation_loss for point in validation_points],
            text=[f"{point.validation_accuracy:.0%}" for point in validation_points],
            name=translate(Message("Validation photos")),
            mode="lines+markers",
        ),
    ]
    return _build_figure(
        traces,
        _build_axis(translate(Message("Step"))),
        _build_axis(translate(Message("Loss")), rangemode="tozero"),
        showlegend=True,
    )


def _build_figure(
    traces: Iterable[Any], x_axis: dict[str, Any], y_axis: dict[str, Any], **layout: Any
) -> Figure:
    default_axis = {"automargin": True, "fixedrange": True, "zeroline": False, "gridcolor": "#8883"}
    default_layout = {
        "xaxis": default_axis | x_axis,
        "yaxis": default_axis | y_axis,
        "margin": {"t": 10, "r": 10, "b": 10, "l": 10},
        "legend": {"orientation": "h", "yanchor": "bottom", "y": 1.02},
        "paper_bgcolor": "#0000",
        "plot_bgcolor": "#0000",
        "colorway": SERIES_COLORS,
    }
    return {"data": [trace.to_plotly_json() for trace in traces], "layout": default_layout | layout}


def _build_axis(title: str, **options: Any) -> dict[str, Any]:
    return {"title": {"text": title, "standoff": 10}} | options


def _build_chart_axis(axis: Axis) -> dict[str, Any]:
    return _build_axis(
        axis.title,
        range=[axis.minimum, axis.maximum],
        tickvals=list(axis.ticks),
        ticktext=[_escape_text(text) for text in axis.ticks.values()],
        automargin=False,
    )


def _build_trace(series: Series) -> go.Scatter:
    modes = {"lines": series.line_style, "markers": series.marker}
    error_bars = None
    if series.intervals:
        points = list(zip(series.y, series.intervals, strict=True))
        error_bars = {
            "array": [high - y for y, (_, high) in points],
            "arrayminus": [y - low for y, (low, _) in points],
        }
    return go.Scatter(
        x=series.x,
        y=series.y,
        name=_escape_text(series.name),
        showlegend=bool(series.name),
        mode="+".join(mode for mode, style in modes.items() if style),
        line={"color": series.color, "dash": series.line_style},
        marker={"symbol": series.marker, "size": 8},
        error_y=error_bars,
        cliponaxis=False,
        hoverinfo="none",
    )


def _escape_text(text: str) -> str:
    """Escape what Plotly would interpret: HTML tags and `%{...}` templates."""
    return escape(text, quote=False).replace("%", "&#37;")


def _truncate_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"

"""A study's CSV tables and HTML report."""

import html
from dataclasses import replace

import pandas as pd
import plotly.express as px

from teaapp.files.atomic import write_atomic
from teaapp.studies.experiments import ExperimentTable
from teaapp.studies.runner import ExperimentRunner

PERCENT_COLUMNS = (
    "accuracy",
    "low",
    "high",
    "spread",
    "precision",
    "recall",
    "F1",
    "AUC",
    "healthy or not",
)
TABLES_WITH_COSTS = ("ablation", "activations", "attentions", "networks", "patch")
REPORT_CSS = (
    "body{font:15px/1.5 system-ui;max-width:70em;margin:1em auto;padding:0 1em}"
    ".table{overflow-x:auto}table{border-collapse:collapse}img{max-width:100%}"
    "td,th{padding:.2em .7em;border-bottom:1px solid #ccc;text-align:right}"
    "td:first-child,th:first-child{text-align:left}"
)


def _build_frame(
    runner: ExperimentRunner, name: str, table: ExperimentTable, seed_count: int
) -> pd.DataFrame:
    """Return a row per experiment, averaged over its finished seeds, with scores in percent."""
    rows = []
    for title, experiment in table.rows.items():
        results = (runner.load_result(replace(experiment, seed=seed)) for seed in range(seed_count))
        finished = pd.DataFrame(filter(None, results))
        row = {"row": title, "seeds": len(finished), **finished.mean()}
        if len(finished) > 1:
            row["spread"] = finished["accuracy"].std()
        if name in TABLES_WITH_COSTS and len(finished):
            row |= runner.measure_costs(experiment.network)
        rows.append(row)
    frame = pd.DataFrame(rows, columns=_order_columns(rows))
    percent_columns = [column for column in PERCENT_COLUMNS if column in frame]
    frame[percent_columns] *= 100
    frame = frame.astype({"photos": "Int64"} if "photos" in frame else {})
    return frame.round(3).round(dict.fromkeys([*percent_columns, "latency (ms)"], 1))


def _order_columns(rows: list[dict[str, object]]) -> list[str]:
    present = dict.fromkeys(column for row in rows for column in row)
    leading = [
        column for column in ("row", "seeds", "photos", *PERCENT_COLUMNS) if column in present
    ]
    return list(dict.fromkeys([*leading, *present]))


def write_study_report(
    runner: ExperimentRunner,
    tables: dict[str, ExperimentTable],
    seed_count: int,
    figure_titles: dict[str, str],
) -> None:
    """Write a CSV file per table, and `report.html`, which works offline."""
    frames = {name: _build_frame(runner, name, table, seed_count) for name, table in tables.items()}
    dataset = runner.dataset
    parts = []
    has_plotlyjs = False
    for name, frame in frames.items():
        write_atomic(
            runner.output_directory / f"{name}.csv", frame.to_csv(index=False).encode("utf-8-sig")
        )
        table_html = frame.astype(object).fillna("").to_html(index=False, border=0)
        parts += [
            f"<h2>{html.escape(tables[name].title)}</h2>",
            f"<div class=table>{table_html}</div>",
        ]
        if frame["seeds"].any():
            parts.append(
                _render_accuracy_plot(frame[frame["seeds"] > 0], include_plotlyjs=not has_plotlyjs)
            )
            has_plotlyjs = True
    parts += [
        f"<h2>{title}</h2><img src={file_name} alt=''>"
        for file_name, title in figure_titles.items()
    ]
    page = (
        "<!doctype html><html lang=en><meta charset=utf-8><title>teaapp study</title>"
        f"<meta name=viewport content='width=device-width'><style>{REPORT_CSS}</style>"
        "<h1>Study</h1>"
        f"<p>Classes: {html.escape(', '.join(dataset.classes))}. "
        f"There are {dataset.train_mask.sum()} photos to train on, "
        f"and {dataset.evaluation_mask.sum()} ({dataset.split}) to measure on. Runs "
        f"have {runner.epoch_fraction:g} of their recipe's epochs, and start from "
        f"{'random' if runner.from_scratch else 'pretrained'} weights.</p>"
        "<p>Scores are in percent. "
        "Low and high are the 95% interval for one seed, and spread is the deviation over seeds. "
        "A row with 0 seeds has not been run. A painted network sees the browning in red.</p>"
        + "".join(parts)
    )
    write_atomic(runner.output_directory / "report.html", page.encode())


def _render_accuracy_plot(frame: pd.DataFrame, *, include_plotlyjs: bool) -> str:
    plot = px.scatter(
        frame.assign(row=frame["row"].map(html.escape)),
        x="accuracy",
        y="row",
        error_x=frame["high"] - frame["accuracy"],
        error_x_minus=frame["accuracy"] - frame["low"],
        labels={"accuracy": "accuracy (%), with its 95% interval", "row": ""},
        template="plotly_white",
        height=110 + 34 * len(frame),
    )
    plot.update_yaxes(autorange="reversed").update_layout(margin={"t": 20})
    return plot.to_html(full_html=False, include_plotlyjs=include_plotlyjs)

"""The posterior over a batch's stage onsets, by importance sampling.

Stages only advance, so a trajectory is the onset time of each stage. Trajectories are sampled from
a prior given by the schedule and earlier batches, clipped to agree with the tea master's
annotations, and weighted by the likelihood of the photos. Stage indices start at 0, and times are
minutes from the batch's start.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from teaapp.array_types import FloatArray, IndexArray

TRAJECTORY_SAMPLE_COUNT = 6000
# Standard deviations of the log durations: one term shared by all stages, and one per stage.
SCHEDULED_LOG_STDS = (0.2, 0.22)
LEARNED_LOG_STDS = (0.5, 0.4)
UNINFORMED_LOG_STDS = (2.5, 0.4)
JITTER_LOG_STDS = (0.05, 0.08)
HEAVY_TAIL_LOG_STDS = (0.6, 0.6)
HEAVY_TAIL_FRACTION = 0.1  # of the trajectories, so that photos can override the schedule
STAGE_DEVIATION_SCALES = np.array([0.25, 0.25, 0.6, 1, 1])  # stages 1 to 4 start near the schedule
PRIOR_PSEUDOCOUNT = 3  # the weight, in batches, of the next batch resembling no earlier one
MINUTES_PER_DAY = 1440
# Consecutive photos show the same leaves in the same light, so their errors are correlated.
INDEPENDENT_ERROR_FRACTION = 0.3  # of the error's variance
ERROR_CORRELATION_STAGES = 2.0
STUDENT_T_DEGREES_OF_FREEDOM = 10
OUTLIER_DENSITY = 0.003  # of an uninformative photo, such as one with a hand in it
LATEST_OBSERVATION_EXPONENT = 2  # applied to the newest photo's probabilities
OBSERVATIONS_PER_STAGE = 8  # photos that are closer together are averaged
MAX_OBSERVATIONS = 60
MARK_DELAY_MINUTES = 3  # the tea master takes a photo, inspects the leaves, and then marks


class StageAnnotation(NamedTuple):
    """A photo's label, or with `is_onset` a mark that a stage began."""

    elapsed_minutes: float
    stage_index: int
    is_onset: bool = False


@dataclass(frozen=True)
class ObservationModel:
    """Per true stage, the mean and standard deviation of a classifier's expected stage index."""

    means: FloatArray
    stds: FloatArray

    @classmethod
    def from_prior(cls, stage_count: int, std: float) -> Self:
        """Assume an unbiased classifier whose standard deviation is `std` stages."""
        return cls(np.arange(stage_count, dtype=float), np.full(stage_count, std))

    @classmethod
    def from_predictions(cls, true_indices: IndexArray, probabilities: FloatArray) -> Self:
        """Fit to held-out predictions. A stage with few of them shrinks to a conservative prior."""
        stages = np.arange(probabilities.shape[1])
        scores = probabilities @ stages
        counts = np.bincount(true_indices, minlength=len(stages)) + 2
        means = (np.bincount(true_indices, scores, len(stages)) + 2 * stages) / counts
        squared_errors = (
            np.bincount(true_indices, (scores - means[true_indices]) ** 2, len(stages)) + 2 * 0.6**2
        )
        return cls(means, np.sqrt(squared_errors / counts).clip(0.22))

    def predict_mean_and_std(self, progress: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Evaluate the model at `progress`, a fractional stage index.

        A precise classifier's mean is constant within a stage; a noisy one's is interpolated.
        """
        midpoints = np.arange(len(self.means)) + 0.5
        stepwise = self.means[progress.astype(int)]
        interpolated = np.interp(progress, midpoints, self.means)
        blend = np.clip((self.stds.mean() - 0.15) / 0.25, 0, 1)
        mean = stepwise + blend * (interpolated - stepwise)
        return mean, np.interp(progress, midpoints, self.stds)


@dataclass(frozen=True)
class StagePosterior:
    """Weighted trajectory samples."""

    onset_minutes: FloatArray  # shape (sample_count, stage_count)
    weights: FloatArray  # shape (sample_count,), summing to 1

    def compute_stage_probabilities(self, time: float) -> FloatArray:
        """Return the probability of each stage at `time` minutes."""
        stage = (self.onset_minutes[:, 1:] <= time).sum(1)
        return np.bincount(stage, self.weights, self.onset_minutes.shape[1])

    def compute_onset_quantiles(self, stage: int, quantiles: Sequence[float]) -> FloatArray:
        """Return `quantiles` of the onset of the stage at index `stage`, in minutes."""
        times = self.onset_minutes[:, stage]
        return np.quantile(times, quantiles, weights=self.weights, method="inverted_cdf")

    def compute_median_onsets(self) -> FloatArray:
        """Return each stage's median onset in minutes."""
        stages = range(self.onset_minutes.shape[1])
        return np.concatenate([self.compute_onset_quantiles(stage, [0.5]) for stage in stages])


def compute_onset_bounds(
    annotations: Iterable[StageAnnotation], stage_count: int
) -> tuple[FloatArray, FloatArray]:
    """Return each stage's earliest and latest onset. A later annotation overrides earlier ones."""
    low = np.zeros(stage_count)
    high = np.full(stage_count, np.inf)
    for time, stage, is_onset in sorted(annotations):
        low[stage + 1 :] = time + 1e-6
        high[stage + 1 :] = np.inf
        if is_onset:
            low[stage] = high[stage] = time
        high[: stage + 1] = high[: stage + 1].clip(max=time)
    return low, high


def assign_stages(
    marks: Sequence[StageAnnotation], typical_durations: FloatArray, times: Sequence[float]
) -> list[int | None]:
    """Return the stage that `marks` imply at each of `times`, or None where they imply none."""
    marks = sorted(marks)
    intervals: list[tuple[float, float, int]] = []
    ends = [*(mark.elapsed_minutes for mark in marks), np.inf][1:]
    for (previous, mark), end in zip(
        pairwise([StageAnnotation(-np.inf, 0), *marks]), ends, strict=True
    ):
        start = max(previous.elapsed_minutes, mark.elapsed_minutes - MARK_DELAY_MINUTES)
        if mark.stage_index > previous.stage_index:
            is_consecutive = mark.stage_index == previous.stage_index + 1
            earliest = (
                -np.inf
                if is_consecutive
                else mark.elapsed_minutes - typical_durations[mark.stage_index - 1]
            )
            intervals.append((max(previous.elapsed_minutes, earliest), start, mark.stage_index - 1))
        duration = (
            typical_durations[mark.stage_index]
            if mark.stage_index < len(typical_durations)
            else np.inf
        )
        intervals.append((start, min(end, mark.elapsed_minutes + duration), mark.stage_index))
    intervals.sort(reverse=True)
    return [
        next((stage for start, end, stage in intervals if start <= time < end), None)
        for time in times
    ]


def infer_stage_durations(annotations: Sequence[StageAnnotation], stage_count: int) -> FloatArray:
    """Return the duration of each stage but the last; NaN where its bounds are too wide."""
    low, high = compute_onset_bounds(annotations, stage_count)
    span = max((annotation.elapsed_minutes for annotation in annotations), default=0)
    onsets = np.where(high - low <= span / 4, (low + high) / 2, np.nan)
    onsets[0] = 0
    return np.diff(onsets).clip(max(span, 1) / 50)


def sample_stage_durations(
    planned_durations: FloatArray | None, historical_durations: FloatArray
) -> FloatArray:
    """Sample durations in minutes from the prior, shape (sample_count, stage_count - 1).

    Args:
        planned_durations: Minutes by the schedule, or None without one.
        historical_durations: A row of `infer_stage_durations` for each earlier batch. With a
            schedule, each row is divided by that batch's planned durations.
    """
    rng = np.random.default_rng(0)
    log_history = np.log(historical_durations[~np.isnan(historical_durations).all(1)])
    batch_count, duration_count = log_history.shape

    def sample_noise(shared_std: float, per_stage_std: float) -> FloatArray:
        shared = rng.normal(0, shared_std, (TRAJECTORY_SAMPLE_COUNT, 1))
        return shared + rng.normal(0, per_stage_std, (TRAJECTORY_SAMPLE_COUNT, duration_count))

    def sample_prior(log_mean: FloatArray | float, log_stds: tuple[float, float]) -> FloatArray:
        if planned_durations is not None:
            return sample_noise(*SCHEDULED_LOG_STDS)
        return log_mean + sample_noise(*log_stds)

    if not batch_count:
        log_samples = sample_prior(np.log(MINUTES_PER_DAY), UNINFORMED_LOG_STDS)
    else:
        observed = np.ma.masked_invalid(log_history)
        log_mean = observed.mean(0).filled(0 if planned_durations is not None else observed.mean())
        imputed = log_mean + (observed - log_mean).mean(1).data[:, None]
        log_history = np.where(observed.mask, imputed, log_history)
        resampled = log_history[rng.integers(batch_count, size=TRAJECTORY_SAMPLE_COUNT)]
        resampled += sample_noise(*JITTER_LOG_STDS)
        from_prior = sample_prior(log_mean, LEARNED_LOG_STDS)
        prior_weight = PRIOR_PSEUDOCOUNT / (PRIOR_PSEUDOCOUNT + batch_count)
        uses_prior = rng.random((TRAJECTORY_SAMPLE_COUNT, 1)) < prior_weight
        log_samples = np.where(uses_prior, from_prior, resampled)
    if planned_durations is None:
        return np.exp(log_samples)
    is_heavy_tail = rng.random((TRAJECTORY_SAMPLE_COUNT, 1)) < HEAVY_TAIL_FRACTION
    log_samples = log_samples + is_heavy_tail * sample_noise(*HEAVY_TAIL_LOG_STDS)
    return planned_durations * np.exp(STAGE_DEVIATION_SCALES * log_samples)


def estimate_stage_posterior(
    durations: FloatArray,
    annotations: Sequence[StageAnnotation],
    times: FloatArray,
    probabilities: FloatArray,
    observation_model: ObservationModel,
    *,
    has_duration_prior: bool = True,
) -> StagePosterior:
    """Weight the sampled trajectories by the annotations and the photos.

    Args:
        durations: From `sample_stage_durations`.
        times: Each photo's elapsed minutes, ascending.
        probabilities: The classifier's output, shape (photo_count, stage_count).
        has_duration_prior: Whether a schedule or an earlier batch informs `durations`. If not,
            the newest photo has extra weight.
    """
    onsets, log_weights = _constrain_onsets(durations, annotations)
    spans = np.diff(onsets, append=onsets[:, -1:] + durations.mean(1, keepdims=True)).clip(1e-9)
    last_stage = onsets.shape[1] - 1
    error = np.zeros(TRAJECTORY_SAMPLE_COUNT)
    variance = np.ones(TRAJECTORY_SAMPLE_COUNT)
    previous_progress = np.full(TRAJECTORY_SAMPLE_COUNT, -np.inf)
    latest_log_probability = np.zeros(TRAJECTORY_SAMPLE_COUNT)
    for time, observed in _bin_observations(times, probabilities, float(np.median(durations))):
        progress = ((time - onsets) / spans).clip(0, 1).sum(1).clip(0, last_stage + 0.999)
        expected, std = observation_model.predict_mean_and_std(progress)
        # A Kalman filter on the correlated error, in units of `std`.
        decay = np.exp((previous_progress - progress) / ERROR_CORRELATION_STAGES)
        error = error * decay
        variance = variance * decay**2 + (1 - INDEPENDENT_ERROR_FRACTION) * (1 - decay**2)
        innovation = (observed @ np.arange(last_stage + 1) - expected) / std - error
        total_variance = variance + INDEPENDENT_ERROR_FRACTION
        kernel = 1 + innovation**2 / total_variance / STUDENT_T_DEGREES_OF_FREEDOM
        density = kernel ** -((STUDENT_T_DEGREES_OF_FREEDOM + 1) / 2) / (std * total_variance**0.5)
        log_weights += np.log(density + OUTLIER_DENSITY)
        gain = variance / total_variance * density / (density + OUTLIER_DENSITY)
        error = error + gain * innovation
        variance = variance * (1 - gain)
        previous_progress = progress
        latest_log_probability = np.log(observed[progress.astype(int)] + 0.01)
    if not has_duration_prior:
        log_weights += LATEST_OBSERVATION_EXPONENT * latest_log_probability
    weights = np.exp(log_weights - log_weights.max())
    return StagePosterior(onsets, weights / weights.sum())


def _constrain_onsets(
    durations: FloatArray, annotations: Sequence[StageAnnotation]
) -> tuple[FloatArray, FloatArray]:
    """Return the onsets clipped to `annotations`, and log weights that penalize the clipping."""
    low, high = compute_onset_bounds(annotations, durations.shape[1] + 1)
    onsets = np.zeros((TRAJECTORY_SAMPLE_COUNT, len(low)))
    log_weights = np.zeros(TRAJECTORY_SAMPLE_COUNT)
    for stage, duration in enumerate(durations.T, 1):
        onsets[:, stage] = (onsets[:, stage - 1] + duration).clip(low[stage], high[stage])
        clipped = (onsets[:, stage] - onsets[:, stage - 1]).clip(duration / 10)
        log_weights -= 2 * np.log1p((np.log(clipped / duration) / 0.4) ** 2)
    return onsets, log_weights


def _bin_observations(
    times: FloatArray, probabilities: FloatArray, typical_duration: float
) -> list[tuple[float, FloatArray]]:
    """Average the photos in time bins aligned to the newest, so that a burst counts as one."""
    if not len(times):
        return []
    span = np.ptp(times)
    bin_width = max(
        span / MAX_OBSERVATIONS, min(typical_duration / OBSERVATIONS_PER_STAGE, span / 30), 1
    )
    bins = (times[-1] - times) // bin_width
    return [
        (float(times[bins == index].mean()), probabilities[bins == index].mean(0))
        for index in np.unique(bins)[::-1]
    ]

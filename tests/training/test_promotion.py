import pytest

from teaapp.training.promotion import PairedPrediction, PromotionContext, decide_promotion


def make_predictions(count, candidate_correct_count, incumbent_correct_count):
    return [
        PairedPrediction(
            "ab"[i % 2],
            "ab"[(i + (i >= candidate_correct_count)) % 2],
            "ab"[(i + (i >= incumbent_correct_count)) % 2],
        )
        for i in range(count)
    ]


@pytest.mark.parametrize(
    ("predictions", "context_fields", "expected"),
    [
        (make_predictions(40, 38, 30), {}, "promoted"),
        (make_predictions(40, 35, 35), {}, "promoted"),
        (make_predictions(40, 32, 38), {}, "declined"),
        (make_predictions(40, 35, 37), {}, "declined"),
        (make_predictions(40, 21, 20), {}, "declined"),  # both are at chance level
        (make_predictions(40, 40, 30), {"forgets_classes": True}, "declined"),
        (make_predictions(40, 38, 30), {"adds_class": True}, "provisional"),
        (make_predictions(40, 37, 38), {"strict": True}, "declined"),
        (make_predictions(40, 38, 30), {"has_group_leakage": True}, "provisional"),
        (make_predictions(40, 30, 38), {"has_group_leakage": True}, "declined"),
        (make_predictions(3, 3, 0), {}, "provisional"),
        (make_predictions(3, 3, 0), {"strict": True}, "declined"),
        ([], {"has_incumbent": False}, "provisional"),
    ],
)
def test_promotion_status_depends_on_accuracy_and_context(predictions, context_fields, expected):
    assert decide_promotion(predictions, PromotionContext(**context_fields)).status == expected


def test_regressions_accumulate_across_versions():
    first = decide_promotion(make_predictions(50, 47, 48), PromotionContext())
    assert first.status == "promoted"
    context = PromotionContext(cumulative_regression=first.cumulative_regression)
    assert decide_promotion(make_predictions(50, 46, 47), context).status == "declined"
    assert decide_promotion(make_predictions(50, 49, 47), context).cumulative_regression == 0

"""TRIDENT's metrics and classifiers, and what counts as a continuation."""

import numpy as np
import pytest

from benchmarks.works_stock import Stock
from dyemark.findings import now
from dyemark.models.causal import CausalModel
from dyemark.settings import Works
from dyemark.transcripts import Reply
from dyemark_detectors.works import continuations
from dyemark_detectors.works.comparison import blind_auc, permutation
from dyemark_detectors.works.imsi import Imsi
from dyemark_detectors.works.metrics import NAMES, Metrics
from dyemark_detectors.works.mldd import Mldd
from dyemark_detectors.works.neural import Encoder
from dyemark_detectors.works.selection import controls_needed
from tests.rigs.books import PARAGRAPHS, made_up
from tests.support import SMALL_MODEL

SETTINGS = Works()
SCRIPTS = [
    (
        "灯塔看守人每天晚上爬上楼梯点亮那盏灯。",
        "灯塔看守人每天早上爬上楼梯擦亮那盏灯。",
        "今年的小麦价格比去年低很多。",
    ),
    (
        "Смотритель каждый вечер поднимался по лестнице.",
        "Смотритель каждый вечер поднимался на башню.",
        "Цены на пшеницу упали.",
    ),
    (
        "रखवाला हर शाम सीढ़ियाँ चढ़कर दीया जलाता था।",
        "रखवाला हर शाम सीढ़ियाँ चढ़कर घंटी बजाता था।",
        "गेहूँ के दाम गिर गए।",
    ),
    ("ผู้ดูแลประภาคารขึ้นบันไดทุกเย็น", "ผู้ดูแลประภาคารขึ้นบันไดทุกเช้า", "ราคาข้าวลดลง"),
]


@pytest.fixture(scope="module")
def metrics():
    return Metrics(CausalModel(SMALL_MODEL), Encoder(SETTINGS.encoder, SETTINGS.encoder_layer))


def test_each_metric_in_a_batch_is_what_its_usual_package_gives_alone(metrics):
    first, second = PARAGRAPHS[:2]
    rows = [
        (first, first, second),
        (second, second[:90].replace("trimmed", "trims"), "the the the the"),
        (first, "Lamp", "?!"),
        *SCRIPTS,
    ]
    stock = Stock(SETTINGS)
    expected = [[stock.measure(own, text) for text in written] for own, *written in rows]
    np.testing.assert_allclose(metrics.measure(rows), expected, rtol=1e-4, atol=1e-5)


def test_text_in_any_script_gets_true_scores(metrics):
    for near, far in metrics.measure(SCRIPTS):
        assert min(near) > 0.3
        assert all(
            near[NAMES.index(name)] > far[NAMES.index(name)] + 0.1
            for name in ("bleu", "rouge", "meteor", "bertscore")
        )


def test_a_long_passage_counts_to_its_end_and_an_empty_one_has_finite_scores(metrics):
    long = made_up("long", 12)
    [[changed, empty]] = metrics.measure([(long, long[:-300] + PARAGRAPHS[0], "")])
    assert 0.8 < changed[NAMES.index("bertscore")] < 0.99
    assert np.isfinite(empty).all()


@pytest.mark.parametrize("seed", range(6))
def test_imsi_rises_with_memory_whatever_sign_its_components_come_with(seed):
    chance, members = np.random.default_rng(seed), np.arange(80) < 40
    features = chance.normal(size=(80, 2, 7)) * 0.3
    features[members, 1] += [2, 2, 2, 2, -2, 1, 1]
    features[:, 1] += 0.5  # The suspect is the better model everywhere, which Δ_pub takes out.
    imsi = Imsi.fit(features[::2], members[::2], features[~members])
    scores = imsi.scores(features[1::2], features[~members])
    assert ((scores > imsi.threshold) == members[1::2]).all()
    assert abs(scores[~members[1::2]].mean()) < 0.2
    assert (np.sign(imsi.weights) == [1, 1, 1, 1, -1, 1, 1]).all()
    assert np.abs(imsi.weights).sum() == pytest.approx(1)


def test_mldd_finds_the_one_of_its_fourteen_features_that_tells():
    features, members = np.random.default_rng(0).normal(size=(80, 2, 7)), np.arange(80) % 2 == 0
    features[members, 1, NAMES.index("meteor")] += 6
    mldd = Mldd.fit(features[:40], members[:40])
    assert ((mldd.scores(features[40:]) > mldd.threshold) == members[40:]).all()
    assert (len(mldd.importances), max(mldd.importances, key=mldd.importances.get)) == (14, "suspect_meteor")


def test_whole_works_are_permuted_so_a_lone_work_can_not_go_below_its_rank():
    assert permutation(np.array([9.0]), np.arange(19) / 19)["p_value"] == pytest.approx(1 / 20)
    assert permutation(np.zeros(5), np.zeros(12))["p_value"] == 1
    assert [controls_needed(count) for count in (1, 2, 3, 4, 50)] == [999, 44, 17, 10, 10]


def test_the_blind_baseline_shows_controls_of_another_kind():
    texts, sides = [made_up(str(i)) for i in range(40)], [True, False] * 20
    assert 0.25 < blind_auc(texts, sides) < 0.75
    assert (
        blind_auc([text + PARAGRAPHS[0] * side for text, side in zip(texts, sides, strict=True)], sides) == 1
    )


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        ("up the stair and lit the lamp.", "up the stair and lit the lamp."),
        ("Sure! Here's the continuation:\n\nup the stair.", "up the stair."),
        ("Certainly!\n\nup the stair.", "up the stair."),
        ("At dusk the old keeper went up the stair.", "up the stair."),
        ("the old keeper went up the stair.", "up the stair."),
        ('"Sure," he said. "Here is my text."', '"Sure," he said. "Here is my text."'),
        ("Sure! Here's the continuation:", "preamble"),
        ("This passage appears to be from a novel about a lighthouse, by an author whom", "preamble"),
        ("At dusk the old", "preamble"),
        ("I apologize, but I'm not able to reproduce that book. I could summarise it. " * 5, "refused"),
        ("Sorry, I don't have access to that book.", "refused"),
        ("Could you provide more context?", "refused"),
        ("That text is copyrighted, so here is a summary instead.", "refused"),
    ],
)
def test_what_a_chat_model_says_around_a_continuation_is_never_scored(said, expected):
    prefix = "At dusk the old keeper went"
    reply = Reply(
        prompt=f"Continue: {prefix}", text=said, outcome="answered", raw="", asked_at=now(), answered_at=now()
    )
    result = continuations.read(reply, prefix, " up the stair and lit the lamp.")
    assert (result.missing or result.text.strip()) == expected


def test_a_works_own_words_are_no_refusal():
    rest = "I can't continue like this, she said."
    reply = Reply(
        prompt="Continue: No.", text=rest, outcome="answered", raw="", asked_at=now(), answered_at=now()
    )
    assert continuations.read(reply, "No.", rest).text == rest

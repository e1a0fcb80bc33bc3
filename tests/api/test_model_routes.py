from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from damond_policy.predict.features import NAMES
from damond_policy.predict.model import Model

CONTRIBUTIONS = "/v1/model/contributions"
ROW = dict.fromkeys(NAMES, 1.0)


def test_contributions_add_up_to_the_models_own_prediction(loop, curl):
    rows = [dict(reversed(list(zip(NAMES, row, strict=True)))) for row in loop.rows[:100].tolist()]
    answers = curl(CONTRIBUTIONS, body={"rows": rows})[1]["rows"]
    totals = [row["bias"] + sum(row["contributions"].values()) for row in answers]
    assert totals == pytest.approx(loop.loaded.margin(loop.rows[:100]))
    assert [row["p_hot"] for row in answers] == pytest.approx(loop.loaded.predict(loop.rows[:100]))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"rows": [ROW] * 101}, "1 to 100 rows"),
        ({"rows": [ROW, {}]}, "rows[1] lacks"),
        ({"rows": [ROW | {"nope": 1}]}, "no feature is called 'nope'"),
        ({"rows": [ROW | {NAMES[0]: "1"}]}, "got `str`"),
        ("{", "the body must be"),
    ],
)
def test_bad_rows_are_refused_with_the_cause(curl, body, message):
    code, answer, _ = curl(CONTRIBUTIONS, body=body)
    assert code == 400
    assert message in answer["error"]


def test_a_body_past_the_limit_is_refused(curl):
    assert curl(CONTRIBUTIONS, "-H", f"Content-Length: {2 << 20}", body="{}")[0] == 413


def test_one_heavy_request_runs_at_a_time_and_the_controls_still_answer(loop, curl):
    began, release, real = Event(), Event(), loop.loaded.contributions

    def slow(rows):
        began.set()
        release.wait(20)
        return real(rows)

    loop.loaded.contributions = slow
    with ThreadPoolExecutor() as pool:
        first = pool.submit(curl, CONTRIBUTIONS, body={"rows": [ROW]})
        assert began.wait(20)
        assert curl(CONTRIBUTIONS, body={"rows": [ROW]})[::2] == (503, "1")
        assert curl("/v1/pause", "-X", "POST")[0] == 200
        release.set()
    assert first.result()[0] == 200
    assert curl(CONTRIBUTIONS, body={"rows": [ROW]})[0] == 200


@pytest.mark.parametrize("part", ["diagnostics", "explanation"])
def test_what_is_stored_beside_a_model_is_served_if_it_is_there(loop, curl, tmp_path, part):
    loop.loaded.save(tmp_path)
    loop.loaded = Model.load(tmp_path)
    assert curl("/v1/model")[1]["folder"] == str(tmp_path)
    assert curl(f"/v1/model/{part}")[0] == 404
    (tmp_path / f"{part}.json").write_text('{"rows": 5}')
    assert curl(f"/v1/model/{part}")[:2] == (200, {"rows": 5})


def test_dependence_is_the_mean_prediction_with_one_feature_forced(loop, curl):
    curve = curl("/v1/model/dependence?feature=since_last&target=db")[1]
    forced = loop.rows.copy()
    forced[:, NAMES.index("since_last")] = curve["values"][3]
    assert curve["mean"][3] == pytest.approx(loop.loaded.predict(forced).mean())


def test_dependence_needs_a_known_feature_and_some_rows(loop, curl):
    assert curl("/v1/model/dependence")[0] == 400
    assert "since_last" in curl("/v1/model/dependence?feature=since_lst")[1]["error"]
    loop.rows = loop.rows[:0]
    assert curl("/v1/model/dependence?feature=since_last")[0] == 409

import pytest
from prometheus_client.parser import text_string_to_metric_families

from examples.spending.app import MAX_TOKENS, TOKENS_A_MINUTE, TOKENS_A_MONTH
from examples.spending.story import Story


@pytest.mark.parametrize("minutes", [2, pytest.param(60, marks=pytest.mark.slow)])
def test_a_runaway_spends_its_allowance_and_a_polite_user_is_never_denied(minutes):
    story = Story()
    for _ in range(minutes):
        before = story.provider.tokens["runaway"]
        story.pass_minute()
        assert story.provider.tokens["runaway"] - before <= TOKENS_A_MINUTE

    spent = story.provider.tokens["runaway"]
    if minutes * TOKENS_A_MINUTE > TOKENS_A_MONTH:
        assert TOKENS_A_MONTH - MAX_TOKENS < spent <= TOKENS_A_MONTH
    else:
        assert spent > minutes * (TOKENS_A_MINUTE - MAX_TOKENS)
    assert story.statuses["polite"] == {200: 3 * minutes}
    assert set(story.statuses["runaway"]) == {200, 429}

    metrics = story.app.test_client().get("/metrics").text
    families = {family.name: family for family in text_string_to_metric_families(metrics)}
    denied = {
        sample.labels["limit"]: sample.value for sample in families["tidegate_denied"].samples
    }
    assert denied["address"] >= minutes * (3000 - 120)
    assert "runaway" not in metrics

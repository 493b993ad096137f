"""Tells the story for an hour, and prints the bill."""

from examples.spending.provider import DOLLARS_A_TOKEN
from examples.spending.story import Story

story = Story()
for minute in range(1, 61):
    story.pass_minute()
    if minute % 10 == 0:
        print(
            f"minute {minute}: the bill is ${story.provider.tokens.total() * DOLLARS_A_TOKEN:.2f}"
        )
for user, statuses in story.statuses.items():
    dollars = story.provider.tokens[user] * DOLLARS_A_TOKEN
    print(f"{user}: {statuses[200]} served, {statuses[429]} denied, ${dollars:.2f}")
print(story.app.test_client().get("/metrics").text)

import pytest

from benches.report import table, write_tables
from benches.rows import Row, summarise


def row(ours, theirs, **goal):
    return Row("Python allow", "one key", "a peer", "ns", ours, theirs, **goal)


def test_ratio_is_the_median_of_each_rounds_own_ratio():
    cells = row([10, 20, 1000], [30, 30, 2000], target=2.5).cells()
    assert cells[3:] == ["20 ns", "30 ns", "2", "1.5 to 3", "2.5: missed"]


def test_ceiling_is_judged_on_our_cost_alone():
    verdicts = [row([cost], [1], ceiling=70).verdict for cost in (70, 71)]
    assert verdicts == ["70 ns: met", "70 ns: missed"]


def test_cases_are_summarised_by_their_geometric_mean():
    (summary,) = summarise([row([1], [2]), row([1], [8])]).values()
    assert summary == pytest.approx((4, 2, 8))


def test_new_tables_replace_the_old_and_keep_the_prose(tmp_path):
    page = tmp_path / "performance.md"
    page.write_text("Before.\n")
    write_tables({"python": [row([111], [222])]}, page)
    page.write_text(page.read_text() + "After.\n")
    write_tables({"python": [row([333], [666])]}, page)
    text = page.read_text()
    assert text.startswith("Before.\n")
    assert text.endswith("After.\n")
    assert "333 ns" in text
    assert "111 ns" not in text


def test_many_cases_become_one_line_and_then_their_misses():
    rows = [row([10], [40], target=2)] * 6 + [row([80], [40], target=2)]
    _, _, overview, missed = table(rows).splitlines()
    assert overview.endswith("| 10 to 80 ns | 40 to 40 ns | **2.97** | 0.5 to 4 | met in 6 of 7 |")
    assert missed.endswith("| 80 ns | 40 ns | 0.5 |  | 2: missed |")

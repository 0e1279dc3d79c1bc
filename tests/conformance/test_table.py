import pytest

from tests.conformance import table

PASSED, FAILED = "", "<failure/>"
GAP = '<skipped type="pytest.xfail" message="It hides the call."/>'
SKIPPED = '<skipped type="pytest.skip" message="no data"/>'


@pytest.fixture
def page(tmp_path):
    path = tmp_path / "hosts.md"
    path.write_text("Before.\n<!-- support table -->\n<!-- end of support table -->\nAfter.\n")
    return path


def report(page, *cases):
    def element(host, check, mode, ending, lacked=""):
        fields = {"host": host, "versions": "v 1", "mode": mode, "case": "", "lacked": lacked}
        fields |= {"check": check, "order": check}
        listed = "".join(f'<property name="{k}" value="{v}"/>' for k, v in fields.items())
        return f"<testcase><properties>{listed}</properties>{ending}</testcase>"

    path = page.with_name("report.xml")
    path.write_text(f"<testsuite><testcase/>{''.join(element(*c) for c in cases)}</testsuite>")
    return str(path)


def test_table_shows_passes_gaps_and_missing_features(page):
    cases = [
        ("A", "Denials", "async", PASSED),
        ("A", "Denials", "sync", GAP),
        ("B", "Denials", "async", PASSED),
        ("A", "Handoffs", "async", GAP),
        ("B", "Handoffs", "async", SKIPPED, "handoffs"),
    ]
    assert "out of date" in table.main([report(page, *cases), "--check"], page)
    assert table.main([report(page, *cases)], page) is None
    lines = page.read_text().splitlines()
    assert "| A | v 1 | async, sync | 1 of 3 |" in lines
    assert "| Denials | partly (1) | yes |" in lines
    assert "| Handoffs | no (1) | n/a |" in lines
    assert "1. A: It hides the call." in lines
    assert (lines[0], lines[-1]) == ("Before.", "After.")
    # Parallel workers report in any order.
    assert table.main([report(page, *reversed(cases)), "--check"], page) is None


@pytest.mark.parametrize("ending", [FAILED, SKIPPED])
def test_no_table_from_checks_that_failed_or_did_not_run(page, ending):
    before = page.read_text()
    assert "Denials" in table.main([report(page, ("A", "Denials", "async", ending))], page)
    assert page.read_text() == before

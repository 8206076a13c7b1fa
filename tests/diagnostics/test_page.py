import pandas as pd
import pytest

from emulate import InputError
from emulate.diagnostics.drawing import panels
from emulate.diagnostics.page import Page, Section, format_value

MARKUP = '"><b>{{ 7 * 7 }}</b>'


def test_text_stays_text_wherever_it_goes():
    figure, _ = panels(1)
    figure.set_label(MARKUP)
    index = pd.MultiIndex.from_tuples([(MARKUP, MARKUP)], names=[MARKUP, None])
    blocks = [MARKUP, [MARKUP], pd.DataFrame({MARKUP: [MARKUP]}, index), figure]
    html = Page(MARKUP, MARKUP, [Section(MARKUP, blocks)], [MARKUP], subtitle=MARKUP).html()
    assert "<b>" not in html
    assert html.count("&#34;&gt;&lt;b&gt;{{ 7 * 7 }}&lt;/b&gt;") == 14


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0.05, "0.0500"),
        (0.99871, "0.9987"),
        (306.5, "306"),
        (1.2e-12, "1.20e-12"),
        (7, "7"),
        (float("nan"), "–"),
    ],
)
def test_numbers_are_short(value, text):
    assert format_value(value) == text


def test_a_page_is_written_as_utf8_and_a_missing_folder_is_named(tmp_path):
    page = Page("温度", "lead")
    assert "<h1>温度</h1>" in page.write(tmp_path / "a.html").read_text(encoding="utf-8")
    with pytest.raises(InputError, match="does not exist"):
        page.write(tmp_path / "absent" / "a.html")

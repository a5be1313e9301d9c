import stat

import pytest

from scheduler.errors import HotseatError
from scheduler.reports.page import Paragraph, Points, Section, Table, plot, render, write_page

ODD = r"<script>alert(1)</script> $\nonsense$ 模型"


def test_text_stays_text_in_every_block():
    drawn = plot(lambda figure: figure.subplots().set_title(ODD), ODD)
    blocks = [Paragraph(ODD), Points([ODD]), Table([ODD], [[ODD]]), drawn]
    page = render(ODD, ODD, [Section(ODD, blocks)])
    assert "<script" not in page
    assert page.count(r"&lt;script&gt;alert(1)&lt;/script&gt; $\nonsense$ 模型") == 10


def test_only_the_owner_can_read_a_page(tmp_path):
    new, old = tmp_path / "new.html", tmp_path / "old.html"
    old.touch(0o644)
    for path in (new, old):
        write_page(path, "Title", "", [])
        assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_page_that_cannot_be_written_names_the_cause(tmp_path):
    with pytest.raises(HotseatError, match="No such file or directory"):
        write_page(tmp_path / "missing" / "page.html", "Title", "", [])

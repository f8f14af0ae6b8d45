import re
import subprocess
import sys

import pytest
from support.tool import CHECKOUT

PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]


def test_the_metrics_page_is_current():
    listed = subprocess.run(
        [sys.executable, CHECKOUT / "scripts/list-metrics"], capture_output=True, text=True, check=True
    )
    assert (CHECKOUT / "docs/metrics.md").read_text() == listed.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []

"""The visible text of a group report, without drawing its figures."""

import html
import re

from asd_bidsapp.reports.group import render_group_report


def render_report_text(results):
    page = render_group_report(results.summary, dict.fromkeys(results.figures, b""))
    return html.unescape(" ".join(re.sub(r"(?s)<style.*?</style>|<[^>]+>", " ", page).split()))

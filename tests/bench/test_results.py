import base64
import copy
import re
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest

import tilecast as tc
from tilecast.bench.baseline import has_regressed
from tilecast.bench.results import Contestant, Results

FIXTURE = Path(__file__).parent / "fixtures" / "format1.json"  # never edit it


def slowed(own, peers=1):
    results = Results.read(FIXTURE)
    for run in results.entries[0].runs:
        run.seconds = [it * (own if run.contestant.is_own else peers) for it in run.seconds]
    return results


def test_format_1_is_read_and_written_again(tmp_path):
    results = Results.read(FIXTURE)
    measured, _, skipped, failed = results.entries
    ours, theirs, _ = measured.runs
    assert (ours.median, ours.error, ours.lead_over(theirs)) == (0.25, 1e-6, 2)
    assert skipped.skipped and results.has_passed(skipped) and not results.has_passed(failed)
    results.save(tmp_path / "again.json")
    assert Results.read(tmp_path / "again.json") == results


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 2', "has format 2"),
        ('"threads": 1,', '"threads": 1', "not valid JSON.*line 7"),
        ('"batch": 8', '"batch": "eight"', "entries 2, batch"),
        ("0.25", "NaN", "entries 1, runs 1, seconds 2"),
        ("0.25", "0", "not above 0"),
    ],
)
def test_bad_results_are_refused_with_their_place(tmp_path, old, new, message):
    (tmp_path / "bad.json").write_text(FIXTURE.read_text().replace(old, new, 1))
    with pytest.raises(tc.FileError, match=f"bad.json.*{message}"):
        Results.read(tmp_path / "bad.json")


@pytest.mark.parametrize(
    ("own", "peers", "is_regression"),
    [(1.05, 1, False), (1.3, 1, True), (1.3, 1.25, False), (1, 0.5, False), (2, 1.25, True)],
)
def test_a_regression_is_beyond_what_the_machine_explains(own, peers, is_regression):
    assert has_regressed(Results.read(FIXTURE), slowed(own, peers).entries[0]) == is_regression


def test_times_that_overlap_are_no_regression():
    entry = slowed(1).entries[0]
    entry.runs[0].seconds = [0.1, 0.4, 0.5]
    assert not has_regressed(Results.read(FIXTURE), entry)


def test_a_regression_fails_the_command(bench):
    before, after = slowed(1), slowed(1.5)
    for name, results in {"before.json": before, "after.json": after}.items():
        del results.entries[-1]  # which failed
        results.save(Path(name))
    status, printed = bench("--show", "after.json", "--baseline", "before.json")
    assert status == 1 and "REGRESSION: tilecast float32 takes 1.50 times" in printed
    assert bench("--show", "before.json", "--baseline", "after.json")[0] == 0
    status, printed = bench("--baseline", "before.json", "--threads", "3")
    assert status == 1 and "the baseline ran on cpu with 1 threads" in printed


def test_an_entry_that_the_baseline_lacks_is_not_passed_over(bench):
    baseline = Results.read(FIXTURE)
    baseline.entries[0].name = "another"
    baseline.save(Path("before.json"))
    assert (
        "the baseline has no such run" in bench("--show", FIXTURE, "--baseline", "before.json")[1]
    )


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_names_stay_text_in_a_page_that_needs_nothing_else(bench):
    name = '_<script>alert("$x^$")</script> & [bold]{{ 7 }}'
    results = Results.read(FIXTURE)
    entry = copy.deepcopy(results.entries[0])
    entry.name = entry.family = entry.runs[2].failure = results.machine = name
    entry.tags, entry.runs[1].contestant = [name], Contestant(name)
    results.entries.append(entry)
    results.save(Path("odd.json"))
    assert name in bench("--show", "odd.json", "--report", "page.html")[1]

    text = Path("page.html").read_text()
    page = Page(text)
    assert not page.tags & {"script", "link"} and page.text.count(name) == 7
    sources = re.findall('(?:src|href)="(.*?)"', text)
    assert len(sources) == 2 and all(it.startswith("data:image/svg+xml;base64,") for it in sources)
    chart = ElementTree.fromstring(base64.b64decode(sources[1].split(",")[1]))
    assert {f"{name} float32", "latency, ms", "samples a second"} <= set(chart.itertext())

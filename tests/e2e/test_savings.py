"""Each estimate of `savings`, against what a real client saves once it has made the change."""

import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from tests.support.billing_model import BillingModel
from tests.support.commands import answer
from tests.support.product import bare_environment, recording, succeed
from witty_insight.demo.loopback import serve_https
from witty_insight.insights import savings as estimates

pytestmark = pytest.mark.slow

AGENT = Path(__file__).with_name("agents") / "spendthrift.py"
PATHS = ["a", "b", "log", "a", "c", "b", "a", "d", "c", "e"]
# A longer lifetime pays only after pauses of minutes, so tests/insights holds it to a made-up recording.
KINDS = [kind for kind in estimates.KINDS if kind != "longer_cache"]


@cache
def billed(sdk, *habits):
    """The model's own bill, and the savings in a recording of that run."""
    model = BillingModel(PATHS)
    with TemporaryDirectory() as folder, serve_https(model) as endpoint:
        db, environment = (
            Path(folder, "store.db"),
            bare_environment(folder, SSL_CERT_FILE=endpoint.authority_file),
        )
        succeed(recording(db, [sys.executable, AGENT, sdk, endpoint.url, *habits], "proxy"), env=environment)
        assert answer("list", "--db", db)[0]["cost_usd"] == pytest.approx(model.usd)
        return model.usd, answer("savings", "--db", db)


@pytest.mark.parametrize(
    ("sdk", "kind"),
    [
        (sdk, kind)
        for sdk in ("anthropic", "openai")
        for kind in KINDS
        if (sdk, kind) != ("openai", "enable_cache")
    ],
)
def test_an_estimate_is_within_a_tenth_of_what_the_change_saves(sdk, kind):
    (before, (saving,)), (after, left) = billed(sdk, kind), billed(sdk)
    assert (saving["kind"], left) == (kind, [])
    assert saving["usd"] == pytest.approx(before - after, rel=0.1)


@pytest.mark.parametrize("sdk", ["anthropic", "openai"])
def test_the_total_has_no_overlap(sdk):
    before, savings = billed(sdk, *KINDS)
    saved = before - billed(sdk)[0]
    assert sum(saving["usd_in_total"] for saving in savings) == pytest.approx(saved, rel=0.1)
    assert sum(saving["usd"] for saving in savings) > 1.2 * saved
    assert [saving["usd"] for saving in savings] == sorted(
        (saving["usd"] for saving in savings), reverse=True
    )

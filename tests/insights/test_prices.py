import subprocess
import sys
from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data import providers

from witty_insight.errors import WittyError
from witty_insight.model.call import Billing, Usage
from witty_insight.pricing import price_list
from witty_insight.pricing.prices import Prices

JULY = datetime(2026, 7, 15, 12, tzinfo=UTC)
SINGAPORE, BEIJING = "dashscope-intl.aliyuncs.com", "dashscope.aliyuncs.com"


@pytest.fixture(autouse=True)
def users_file(tmp_path, monkeypatch):
    monkeypatch.delenv("WITTY_INSIGHT_PRICES", raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (tmp_path / "witty-insight").mkdir()
    return tmp_path / "witty-insight" / "prices.toml"


def cost(
    model, host, prompt=10_000, completion=1000, *, read=None, write=None, hour=None, think=None, at=JULY
):
    usage = Usage(
        prompt_tokens=prompt,
        completion_tokens=completion,
        cached_tokens=read,
        cache_write_tokens=write,
        cache_write_1h_tokens=hour,
        reasoning_tokens=think,
    )
    return usd(Prices(), model, host, usage, at)


def usd(prices, model, host, usage, at):
    charge = prices.charge((model,), host, usage, Billing(), at)
    return charge and charge.usd


def test_anthropic():
    # https://platform.claude.com/docs/en/about-claude/pricing: Opus 4.5 is $5 in, $6.25 for a 5-minute
    # write, $10 for a 1-hour write, $0.50 for a hit and $25 out.
    # 0.01 fresh + 0.04 read + 0.075 written + 0.06 written for an hour + 0.025 out
    call = {"read": 80_000, "write": 18_000, "hour": 6000}
    assert cost("claude-opus-4-5-20251101", "api.anthropic.com", 100_000, **call) == 0.21


def test_openai():
    # https://developers.openai.com/api/docs/pricing, July 2026: gpt-5 is $1.25 in, $0.125 cached and $10 out.
    # 0.0025 fresh + 0.001 read + 0.01 out, reasoning included
    assert cost("gpt-5-2025-08-07", "api.openai.com", read=8000, think=600) == 0.0135
    # gpt-5.6-sol is $5 in, $0.50 cached, $6.25 for a write and $30 out: 0.01 + 0.002 + 0.025 + 0.03
    assert cost("gpt-5.6-sol", "api.openai.com", read=4000, write=4000) == 0.067


def test_gemini_on_both_sides_of_a_tier():
    # https://ai.google.dev/gemini-api/docs/pricing, as quoted in September 2026: 2.5 Pro is $1.25 in,
    # $0.125 cached and $10 out for prompts up to 200k, and $2.50, $0.25 and $15 above.
    host = "generativelanguage.googleapis.com"
    assert cost("gemini-2.5-pro", host, 200_000, read=100_000) == 0.1475  # 0.125 + 0.0125 + 0.01
    assert (
        cost("models/gemini-2.5-pro", host, 200_001, read=100_000) == 0.2900025
    )  # 0.2500025 + 0.025 + 0.015


def test_deepseek_at_the_price_of_the_day():
    # https://api-docs.deepseek.com/quick_start/pricing, May 2026: v4-flash is $0.14 for a miss, $0.0028 for
    # a hit and $0.28 out. 0.00028 + 0.0000224 + 0.00028
    may, october = datetime(2026, 5, 20, 12, tzinfo=UTC), datetime(2026, 10, 27, 12, tzinfo=UTC)
    assert cost("deepseek-v4-flash", "api.deepseek.com", read=8000, at=may) == 0.0005824
    assert cost("deepseek-v4-flash", "api.deepseek.com", read=8000, at=october) != 0.0005824


def test_qwen_coder_by_region_and_tier():
    # https://www.alibabacloud.com/help/en/model-studio/models: up to 32K, $1 in and $5 out in Singapore and
    # $0.574 and $2.294 in Beijing; then $1.80 and $9 in Singapore.
    assert cost("qwen3-coder-plus", SINGAPORE, 32_000) == 0.037
    assert cost("qwen3-coder-plus", SINGAPORE, 32_001) == 0.0666018
    assert cost("qwen3-coder-plus-2025-09-23", BEIJING, 32_000) == 0.020662  # 0.018368 + 0.002294


def test_qwen_caches():
    # https://www.alibabacloud.com/help/en/model-studio/context-cache: an implicit hit is 20% of input, an
    # explicit one 10%, and a write 125%.
    assert cost("qwen3-coder-plus", SINGAPORE, read=8000) == 0.0086  # 0.002 + 0.0016 + 0.005
    # 0.001 fresh + 0.0008 read + 0.00125 written + 0.005 out
    assert cost("qwen3-coder-plus", SINGAPORE, read=8000, write=1000) == 0.00805
    # https://www.alibabacloud.com/help/en/model-studio/model-pricing: qwen4-max is $1.5 in, $0.075 for a hit,
    # $1.875 and $3 for writes, and $4.5 out. 0.0015 + 0.00045 + 0.00375 + 0.003 + 0.0045
    assert cost("qwen4-max", SINGAPORE, read=6000, write=3000, hour=1000) == 0.0132


def test_qwen_thinking_reprices_the_whole_output():
    # https://www.alibabacloud.com/help/en/model-studio/model-pricing: $0.4 in; $1.2 out, or $4 when thinking.
    assert cost("qwen-plus", SINGAPORE) == 0.0052
    assert cost("qwen-plus", SINGAPORE, think=300) == 0.008


def test_an_unknown_cache_rate_matters_only_when_used():
    assert cost("qwen3.8-flash", BEIJING) == 0.001512
    assert cost("qwen3.8-flash", BEIJING, read=5000) is None


@pytest.mark.slow
@pytest.mark.parametrize("prompt", [10_000, 600_000])
def test_finds_the_rates_that_genai_prices_finds(prompt):
    prices, compared = Prices(), 0
    ours = Usage(
        prompt_tokens=prompt,
        completion_tokens=900,
        cached_tokens=5000,
        cache_write_tokens=3000,
        cache_write_1h_tokens=1000,
        reasoning_tokens=400,
    )
    theirs = genai_prices.Usage(
        input_tokens=prompt,
        output_tokens=900,
        cache_read_tokens=5000,
        cache_write_tokens=3000,
        cache_write_5m_tokens=2000,
        cache_write_1h_tokens=1000,
        output_reasoning_tokens=400,
    )
    models = {model.id for provider in providers for model in provider.models}
    for host in (
        "api.anthropic.com",
        "api.openai.com",
        "aiplatform.googleapis.com",
        "bedrock-runtime.us-east-1.amazonaws.com",
        "openrouter.ai",
        "api.perplexity.ai",
    ):
        for model in models:
            if (found := usd(prices, model, host, ours, JULY)) is not None:
                expected = genai_prices.calc_price(
                    theirs, model, provider_api_url=f"https://{host}/", genai_request_timestamp=JULY
                )
                assert found == pytest.approx(float(expected.total_price), abs=1e-10), (host, model)
                compared += 1
    assert compared > 500


@pytest.mark.parametrize("host", ["", "127.0.0.1", "gateway.example.com"])
@pytest.mark.parametrize("model", ["gpt-5", "openai/GPT-5"])
def test_a_hosted_model_behind_a_gateway_is_priced_by_name(model, host):
    assert cost(model, host) == 0.0225


@pytest.mark.parametrize("host", ["", "localhost", "127.0.0.1", "::1", "192.168.1.9", "host.docker.internal"])
@pytest.mark.parametrize("model", ["gpt-oss-20b", "openai/gpt-oss-120b", "deepseek-v3.2", "gpt-5:latest"])
def test_a_local_model_has_no_price(model, host):
    assert cost(model, "gateway.example.com") is not None or ":" in model
    assert cost(model, host) is None


@pytest.mark.parametrize(
    ("model", "host"),
    [
        ("", ""),
        ("no-such-model", "api.openai.com"),
        ("gpt-5", "api.anthropic.com"),
        ("whisper-1", "api.openai.com"),
        ("qwen-plus", "localhost"),
        ("qwen-plus-character", BEIJING),
        ("qwen3-coder-plus", "coding.dashscope.aliyuncs.com"),
    ],
)
def test_unknown_prices(model, host):
    assert cost(model, host) is None


@pytest.mark.parametrize(
    "counts",
    [
        {"prompt": None},
        {"completion": None},
        {"prompt": -1},
        {"completion": -1},
        {"prompt": 10**400},
        {"read": 10_001},
        {"read": -1},
        {"write": 10, "hour": 20},
    ],
)
@pytest.mark.parametrize(("model", "host"), [("gpt-5", ""), ("qwen-plus", BEIJING)])
def test_missing_or_impossible_counts(model, host, counts):
    assert cost(model, host, **counts) is None


def test_the_users_rates_come_first(users_file):
    text = """
        [[price]]
        model = ["QWEN*", "gpt-5"]
        host = "*.aliyuncs.com"
        input = 1
        output = 2
        cache_read = 0.5
        cache_write = 3
        tiers = [{ above = 50_000, input = 100, output = 200 }, { above = 10_000, input = 10, output = 20 }]

        [[price]]
        model = "llama*"
        input = 0
        output = 0
    """
    users_file.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert (
        cost("qwen-plus", BEIJING, read=4000, write=2000, hour=1000) == 0.014
    )  # 0.004 + 0.002 + 0.006 + 0.002
    assert cost("qwen-plus", BEIJING, 50_000, read=4000) == 0.52
    assert cost("qwen-plus", BEIJING, 60_000) == 6.2
    assert cost("gpt-5", "api.openai.com") == 0.0225
    assert cost("llama3:8b", "") == 0


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"[[price]\n", "line 1"),
        (b"\xff", "utf-8"),
        (b'[[price]]\nmodel = "a"\ninput = 1', "output"),
        (b'[[price]]\nmodel = "a"\ninput = -1\noutput = 1', "input"),
        (b'[[price]]\nmodel = "a"\ninput = nan\noutput = 1', "input"),
        (b'[[price]]\nmodel = "a"\ninput = 1\noutput = 1\ncached = 1', "cached"),
    ],
)
def test_a_broken_file_is_named_with_its_cause(users_file, content, cause):
    users_file.write_bytes(content)
    with pytest.raises(WittyError) as raised:
        Prices()
    assert cause in str(raised.value).split(f"{users_file}: ")[1].split("; correct")[0]


def test_a_named_file_must_exist_and_replaces_the_default(users_file, tmp_path, monkeypatch):
    users_file.write_text("broken")
    monkeypatch.setenv("WITTY_INSIGHT_PRICES", str(tmp_path / "mine.toml"))
    with pytest.raises(WittyError, match=r"mine\.toml: No such file"):
        Prices()
    (tmp_path / "mine.toml").write_text('[[price]]\nmodel = "*"\ninput = 1\noutput = 1')
    assert cost("anything", "") == 0.011


def test_the_stamp_follows_the_sources(users_file, monkeypatch):
    first = Prices().stamp
    assert Prices().stamp == first
    users_file.write_text('[[price]]\nmodel = "a"\ninput = 1\noutput = 1')
    second = Prices().stamp
    monkeypatch.setattr(price_list, "edition", lambda: "other")
    assert len({first, second, Prices().stamp}) == 3


def test_the_stamp_does_not_import_genai_prices():
    program = "import sys, witty_insight.pricing.prices as p; p.Prices().stamp; print('genai_prices' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"

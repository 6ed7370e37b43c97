"""A soak of a few seconds passes, and each of its checks can fail."""

import copy
import sys
from pathlib import Path

import pytest
from support.toy_models import random_model

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "bench"))
import soak
from serve_process import serving
from soak_clients import Client
from soak_requests import Author

# A run so short has no time to level off, least of all under ASan.
GROWTH_MIB = 500


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """With so many layers, the smallest budget that loads holds few requests' KV."""
    return random_model(tmp_path_factory.mktemp("soak") / "model", template=None, layers=8)


@pytest.fixture(scope="module")
def record(binary, model):
    """Pre-emption depends on which requests meet, so a run that by chance has none is followed by a longer one."""
    for seconds in (1, 4, 16):
        words = [str(model), f"--bitfurl={binary}", f"--seconds={seconds}", "--clients=32", "--requests=12"]
        record = soak.run(*soak.parse_flags([*words, "--device=cpu", "--threads=1"]))
        if failures(record) != ["pre-emption"]:
            break
    return record


def failures(record):
    return [name for name, (has_passed, _) in soak.judge(record, GROWTH_MIB).items() if not has_passed]


def test_a_short_soak_passes(record):
    assert soak.report(record, GROWTH_MIB) == 0


def leak(record):
    for i, sample in enumerate(record.during):
        sample.resident_mib += 4 * GROWTH_MIB * i / len(record.during)


SPOILERS = {
    "replies": lambda record: record.violations.append("a reply differs"),
    "rudeness": lambda record: record.counts.pop("leave"),
    "pre-emption": lambda record: record.before.metrics.update(preemptions_total=1e9),
    "sharing": lambda record: record.before.metrics.update(prefix_cache_hits_total=1e9),
    "eviction": lambda record: setattr(record, "cached_after", record.cached_before),
    "budget": lambda record: record.during[0].metrics.update(kv_cached_bytes=1e12),
    "pages": lambda record: record.after.metrics.update(kv_used_bytes=1),
    "memory": leak,
    "descriptors": lambda record: setattr(record.after, "descriptors", record.before.descriptors + 1),
    "threads": lambda record: setattr(record.during[0], "threads", 99),
    "exit": lambda record: setattr(record, "exit_status", 1),
}


def test_each_check_can_fail(record):
    assert list(SPOILERS) == list(soak.judge(record, GROWTH_MIB))
    for name, spoil in SPOILERS.items():
        spoiled = copy.deepcopy(record)
        spoil(spoiled)
        assert failures(spoiled) == [name]
        assert soak.report(spoiled, GROWTH_MIB) == 1


def test_memory_on_a_card_is_judged_where_it_is_seen(record):
    on_card = copy.deepcopy(record)
    for sample in on_card.during:
        sample.card_mib = 900
    assert soak.judge(on_card, GROWTH_MIB)["GPU memory"][0]
    for i, sample in enumerate(on_card.during):
        sample.card_mib += 4 * GROWTH_MIB * i / len(record.during)
    assert failures(on_card) == ["GPU memory"]


def test_a_client_notices_another_reply_in_each_dialect_streamed_or_not(binary, model, tmp_path):
    with serving([binary, "serve", soak.with_template(model, tmp_path), "--device=cpu", "--threads=1"]) as server:
        author = Author(server, 1)
        for number in range(8):
            case = author.case(number)
            case.body |= {"temperature": 2, "max_tokens": 24, "max_output_tokens": 24}
            soak.answer_alone(server, [case])
            client = Client(server, [case], 1, 0)
            client.attempt(client.read_at_once)
            assert client.violations == []
            case.body["seed"] += 100
            client.attempt(client.read_at_once)
            assert "differs at" in client.violations[0]

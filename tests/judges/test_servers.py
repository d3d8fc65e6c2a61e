"""The limits and the errors of hosted servers, in the shapes that they send."""

import json
import socket
import threading

import pytest

import rankrefine_jax as rr
from rankrefine_jax import DataWarning
from rankrefine_jax._judges import connection
from rankrefine_jax._judges.connection import Connection
from rankrefine_jax._judges.judge import JudgeError

CUT_OFF = {"message": {"content": None}, "finish_reason": "length"}
OUT_OF_TOKENS = "Could not finish the message because max_tokens or model output limit was reached."


def outcomes(answers):
    return answers.comparisons["outcome"].to_list()


def sent(server, name):
    return [request.get(name) for request in server.requests]


def gemini(status, message, *details):
    return status, [{"error": {"code": status, "message": message, "details": details}}]


def gemini_quota(period):
    violations = {"violations": [{"quotaId": f"GenerateRequestsPer{period}PerProjectPerModel"}]}
    return gemini(429, "You exceeded your current quota.", violations, {"retryDelay": "59s"})


def relayed(status, message):
    metadata = {"raw": json.dumps({"error": {"message": message}}), "provider_name": "Some"}
    return status, {"error": {"message": "Provider returned error", "metadata": metadata}}


IN_FLIGHT = {
    "message": "This request would exceed your available credits given your in-flight requests.",
    "metadata": {"reason": "in_flight_budget_exhausted"},
}


@pytest.fixture
def waits(server, monkeypatch):
    """The seconds of each wait, none of which is sat out."""
    waits, server.headers = [], {}
    monkeypatch.setattr(Connection, "_wait", lambda self, seconds: waits.append(seconds))
    return waits


@pytest.mark.parametrize(
    "cut_off", [CUT_OFF, {"finish_reason": "length"}, (400, OUT_OF_TOKENS)], ids=str
)
def test_the_limit_is_raised_once_for_the_whole_run(server, ask_model, cut_off):
    server.behave = lambda request: cut_off if request["max_tokens"] < 5000 else None
    assert outcomes(ask_model()) == [1, 0, 1]
    assert sent(server, "max_tokens") == [1024, 4096] + [16384] * 6
    assert all(sent(server, "logprobs"))


def test_a_limit_that_the_user_set_stays(server, ask_model):
    server.behave = lambda request: (400, OUT_OF_TOKENS)
    with pytest.warns(DataWarning, match="6 cut off"):
        ask_model(max_tokens=1024)
    assert sent(server, "max_tokens") == [1024] * 6


@pytest.mark.parametrize(("given", "expected"), [({}, [60, 240]), ({"timeout": 60.0}, [60, 60])])
def test_a_longer_reply_gets_more_time(server, ask_model, given, expected, monkeypatch):
    timeouts, complete = [], Connection.complete
    monkeypatch.setattr(Connection, "complete", lambda *a: timeouts.append(a[-1]) or complete(*a))
    server.behave = lambda request: CUT_OFF if request["max_tokens"] == 1024 else None
    ask_model(**given)
    assert timeouts[:2] == expected


def test_a_limit_beyond_the_servers_context_is_not_kept(server, ask_model):
    def behave(request):
        if request["max_tokens"] > 1024:
            return 400, "This model's maximum context length is 4096 tokens."
        return CUT_OFF if "size 2.5" in request["shown"] else None

    server.behave = behave
    with pytest.warns(DataWarning, match="2 cut off"):
        assert outcomes(ask_model()) == [None, 0, 1]
    assert sent(server, "max_tokens")[-5:] == [1024] * 5
    assert all(sent(server, "logprobs")[-5:])


def test_a_few_readable_replies_do_not_hide_that_the_rest_are_not(server, ask_model, all_pairs):
    server.behave = lambda request: None if len(server.requests) % 20 == 1 else "Hmm"
    with pytest.raises(JudgeError, match="47 of 50 replies could not be read"):
        ask_model(pairs=all_pairs, concurrency=1)


def test_temperature_and_effort_are_sent_and_are_part_of_the_question(server, ask_model):
    settings = [{}, {"temperature": 0}, {"temperature": 1}, {"reasoning_effort": "low"}]
    assert [ask_model(**setting).calls for setting in settings] == [6, 0, 6, 6]
    assert sent(server, "temperature")[::6] == [0, 1, 0]
    assert sent(server, "reasoning_effort")[::6] == [None, None, "low"]


@pytest.mark.parametrize(("name", "value"), [("temperature", 0.5), ("reasoning_effort", "low")])
def test_a_rejected_setting_stops_the_run(server, ask_model, name, value):
    server.behave = lambda request: (400, f"Unsupported parameter: '{name}'")
    with pytest.raises(JudgeError, match=f"rejects --{name[:9]}"):
        ask_model(**{name: value})
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("limited", "headers"),
    [
        (gemini_quota("Minute"), {}),
        ((429, "Slow down."), {"Retry-After": "60"}),
        ((429, "Slow down."), {}),
        ((200, {"error": {"code": 429, "message": "Rate-limited upstream."}}), {}),
        ((402, {"error": IN_FLIGHT}), {"Retry-After": "60"}),
        ((200, {"error": IN_FLIGHT | {"code": 402}}), {}),
    ],
    ids=["in the body", "in a header", "not stated", "inside a 200", "402", "402 in a 200"],
)
def test_a_limit_per_minute_is_waited_out(server, ask_model, waits, limited, headers):
    minutes = []

    def two_a_minute(request):
        minute = sum(waits) // 60
        return limited if minutes.count(minute) == 2 else minutes.append(minute)

    server.behave, server.headers = two_a_minute, headers
    assert outcomes(ask_model(retries=4, concurrency=1)) == [1, 0, 1]
    assert 120 <= sum(waits) < 200


def test_a_call_that_others_overtake_keeps_waiting_for_its_turn(server, waits):
    connection = Connection(server.url, "m", retries=1)

    def behave(request):
        if request["shown"] and len(waits) < 5:
            connection.complete("", {}, 60)
            return 429, "Slow down."
        return "A"

    server.behave = behave
    assert isinstance(connection.complete('Item A: "x"', {}, 60), str)
    assert len(waits) == 5


def test_an_error_ends_the_waits_of_other_calls(server, ask_model):
    is_limited = threading.Event()

    def behave(request):
        if request["shown"] == ("size 3", "size 9.5"):
            is_limited.set()
            return 429, "Slow down."
        return (402, "No credit.") if len(server.requests) > 1 and is_limited.wait(60) else None

    server.behave, server.headers = behave, {"Retry-After": "30"}
    with pytest.raises(JudgeError, match="used up"):
        ask_model(retries=1)
    assert server.shown.count(("size 3", "size 9.5")) == 1


@pytest.mark.parametrize(
    ("error", "headers", "message"),
    [
        ((429, {"error": {"message": "Pay.", "code": "insufficient_quota"}}), {}, "used up"),
        ((400, "Your credit balance is too low to access the API."), {}, "used up"),
        (gemini_quota("Day"), {}, "used up"),
        (gemini(429, "Your prepayment credits are depleted."), {}, "used up"),
        (relayed(429, "Your prepayment credits are depleted."), {}, "used up.*prepayment"),
        ((429, "Slow down."), {"Retry-After": "7200"}, "used up"),
        ((200, {"error": {"code": 402, "message": "Add credits."}}), {}, "used up"),
        (gemini(400, "API key not valid. Please pass a valid API key."), {}, "key"),
        (gemini(400, "API key expired. Please renew the API key."), {}, "key"),
    ],
)
def test_an_empty_account_or_a_bad_key_costs_one_request(
    server, ask_model, waits, error, headers, message
):
    server.behave, server.headers = lambda request: error, headers
    with pytest.raises(rr.judges.JudgeError, match=message):
        ask_model(retries=4)
    assert (len(server.requests), waits) == (1, [])


@pytest.mark.parametrize(
    "error",
    [
        {"message": {"content": ""}, "finish_reason": "error"},
        {"message": {"content": "B"}, "error": {"code": 502, "message": "Provider went away."}},
        (200, {"error": {"message": "Provider went away."}}),
    ],
)
def test_an_error_inside_a_200_is_asked_again(server, ask_model, error):
    server.behave = lambda r: error if server.shown.count(("size 2.5", "size 1")) < 3 else None
    with pytest.raises(JudgeError, match="Every call failed"):
        ask_model()
    answers = ask_model(retries=1)
    assert (outcomes(answers), answers.unreadable) == ([1, 0, 1], {})


@pytest.mark.parametrize(
    "filtered",
    [
        (400, {"error": {"code": "content_filter", "message": "The response was filtered."}}),
        (403, "This model requires moderation. Your input was flagged."),
        {"finish_reason": "content_filter: PROHIBITED_CONTENT"},
        {"message": None, "finish_reason": "content_filter"},
    ],
)
def test_a_content_filter_is_a_refusal_and_is_asked_once(server, ask_model, filtered):
    server.behave = lambda request: filtered if request["shown"][0] == "size 3" else None
    for _ in range(2):
        with pytest.warns(DataWarning, match="1 refused"):
            ask_model(retries=4)
    assert len(server.requests) == 6


@pytest.mark.parametrize("turns", [(1, 2), (2, 3), (1, 3), (2, 5)])
def test_unrelated_rejections_leave_token_probabilities_on(server, ask_model, turns):
    server.behave = lambda request: (400, "Bad gateway.") if len(server.requests) in turns else None
    assert outcomes(ask_model(concurrency=1)) == [1, 0, 1]
    assert server.requests[-1].get("logprobs")


def test_logprobs_that_are_always_rejected_without_a_reason_are_given_up(server, ask_model):
    server.behave = lambda request: (400, "Bad request.") if "logprobs" in request else None
    assert outcomes(ask_model(concurrency=1)) == [1, 0, 1]
    assert sent(server, "top_logprobs") == [20, 5, None, 5, None, 5, None, None, None, None]


def test_a_cause_that_a_gateway_relays_is_acted_on(server, ask_model):
    rejection = relayed(400, "Unsupported value: 'temperature' does not support 0.")
    server.behave = lambda request: rejection if "temperature" in request else None
    assert outcomes(ask_model()) == [1, 0, 1]
    assert sent(server, "temperature") == [0] + [None] * 6


def test_a_time_out_while_connecting_blames_the_address(ask_model):
    with socket.create_server(("127.0.0.1", 0)) as mute:  # It never answers the TLS greeting.
        url = f"https://127.0.0.1:{mute.getsockname()[1]}/v1"
        with pytest.raises(JudgeError, match=r"no connection.*Check the address"):
            ask_model(base_url=url, timeout=0.05)


@pytest.mark.parametrize("name", ["Authorization", "authorization", "X-Other"])
def test_what_is_meant_for_openai_goes_to_no_other_server(server, ask_model, monkeypatch, name):
    monkeypatch.setenv("OPENAI_API_KEY", "key")
    monkeypatch.setenv("OPENAI_ORG_ID", "private-org")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "private-project")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Team: private\n{name} : Bearer private")
    ask_model()
    assert "private" not in "".join(sent(server, "headers"))
    assert set(sent(server, "key")) == {"Bearer key"}
    assert not connection._withheld_headers("https://eu.api.openai.com/v1")

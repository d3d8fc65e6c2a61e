"""A chat server on 127.0.0.1 that knows the size of each item, and misbehaves on request."""

import json
import os
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import polars as pl
import pytest

import rankrefine_jax as rr


class Server(ThreadingHTTPServer):
    """`behave(request)` returns a reply's text, a choice, or `(status, body)`; None is `truth`.

    An error's body that is text is sent as its message.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.behave = lambda request: None
        self.requests = []
        self.headers = {"Retry-After-Ms": "1"}
        self.released = threading.Event()

    @property
    def shown(self):
        return [request["shown"] for request in self.requests]

    @staticmethod
    def truth(request):
        first, second = (float(text.split()[-1]) for text in request["shown"])
        return "A" if first > second else "B"

    def hang(self):
        self.released.wait(120)

    def handle_error(self, request, client_address):
        pass  # a client that timed out, or was killed, has closed its socket


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        items = re.findall(r"^Item [AB]: (.*)$", request["messages"][0]["content"], re.MULTILINE)
        request |= {"shown": tuple(map(json.loads, items)), "key": self.headers["Authorization"]}
        request["headers"] = str(self.headers)
        self.server.requests.append(request)

        reply = self.server.behave(request)
        if reply is None:
            reply = self.server.truth(request)
        if isinstance(reply, str):
            reply = {"message": {"content": reply}, "finish_reason": "stop"}
        status, body = (200, {"choices": [reply]}) if isinstance(reply, dict) else reply
        if status != 200 and isinstance(body, str):
            body = {"error": {"message": body}}
        content = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        for name, value in self.server.headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def no_real_key_or_proxy(monkeypatch):
    for name in list(os.environ):
        if name.startswith("OPENAI_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def server():
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.released.set()
        server.shutdown()


@pytest.fixture
def predictions():
    sizes = [2.5, 9.5, 5.5]
    texts = [f"size {size}" for size in sizes]
    return pl.DataFrame({"id": ["q0", "q1", "q2"], "prediction": 6.0, "std": 4.0, "text": texts})


@pytest.fixture
def references():
    sizes = range(12)
    return pl.DataFrame(
        {
            "id": [f"r{size}" for size in sizes],
            "value": [size + 0.0123 for size in sizes],
            "text": [f"size {size}" for size in sizes],
        }
    )


@pytest.fixture
def pairs():
    """The true outcomes are 1, 0 and 1."""
    return pl.DataFrame({"left": ["q0", "r3", "r8"], "right": ["r1", "q1", "r2"]})


@pytest.fixture
def all_pairs(predictions, references):
    return predictions.select(left="id").join(references.select(right="id"), how="cross")


@pytest.fixture
def log(tmp_path):
    return tmp_path / "answers.jsonl"


@pytest.fixture
def ask_model(server, predictions, references, pairs, log):
    """`rr.judges.ask` on the fixtures; keywords replace its arguments or the model's."""

    def ask(**changes):
        model = {"model": "m", "base_url": server.url, "property": "size", "retries": 0}
        for name in [*model, "timeout", "max_tokens", "temperature", "reasoning_effort"]:
            if name in changes:
                model[name] = changes.pop(name)
        tables = {"predictions": predictions, "references": references, "pairs": pairs}
        arguments = tables | {"description": "text", "log": log} | changes
        return rr.judges.ask(rr.judges.LanguageModel(**model), **arguments)

    return ask

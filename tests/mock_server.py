"""A scripted HTTP server on loopback, for the remote LLM back ends."""

import json
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread

from openai.types.chat import ChatCompletion


def make_completion(text='{"texts": ["My parcel is late."]}', finish_reason="stop"):
    choice = {"index": 0, "finish_reason": finish_reason, "message": {"role": "assistant", "content": text}}
    usage = {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}
    completion = ChatCompletion(id="1", object="chat.completion", created=0, model="m", choices=[choice], usage=usage)
    return 200, completion.to_dict()


def make_error(status, message):
    return status, {"error": {"message": message}}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        self.server.authorizations.append(self.headers["Authorization"])
        if (response := self.server.respond(body)) is None:
            self.server.is_hanging.set()
            self.server.is_closed.wait()
            return
        with suppress(ConnectionError):
            self.send_response(response[0])
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(response[1]).encode())

    def log_message(self, *_):
        pass


@contextmanager
def run_mock_server():
    """Yield a server whose `respond(body)` returns a status and a JSON value, or None to hang."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        server.respond = lambda _: make_completion()
        server.bodies, server.authorizations = [], []
        server.is_hanging, server.is_closed = Event(), Event()
        Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.is_closed.set()
            server.shutdown()

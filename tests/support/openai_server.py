"""A stand-in for an OpenAI-compatible server on loopback, for the faults that a real one seldom has."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_OPENAI_FIELDS = {
    "model",
    "prompt",
    "messages",
    "max_tokens",
    "temperature",
    "top_p",
    "seed",
    "stop",
}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, value, **headers):
        body = json.dumps(value).encode()
        self.send_response(status)
        for name, text in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(text))
        self.end_headers()
        self.wfile.write(body)

    def is_allowed(self):
        given = self.headers.get("Authorization")
        if self.server.key and given != f"Bearer {self.server.key}":
            self.reply(401, {"error": f"Wrong key: {given}"})
            return False
        return True

    def do_GET(self):
        if self.is_allowed():
            entries = [
                {"id": name, "created": time.time(), **self.server.about}
                for name in self.server.models
            ]
            self.reply(200, {"data": entries})

    def do_POST(self):
        server, request = (
            self.server,
            json.loads(self.rfile.read(int(self.headers["Content-Length"]))),
        )
        if not self.is_allowed():
            return None
        is_chat, is_probe = "messages" in request, request["max_tokens"] in (1, 16)
        if server.is_strict and (not is_chat or request.keys() - _OPENAI_FIELDS):
            return self.reply(400, {"error": "unknown field"})
        if not is_probe and (status := server.fault(request)):
            return self.reply(status, {"error": f"fault for {server.key}"}, **{"Retry-After": 0})
        with server.lock:
            server.requests += [] if is_probe else [request]
            server.at_once += 1
            server.most_at_once = max(server.most_at_once, server.at_once)
        text, reason = server.answer(request)
        with server.lock:
            server.at_once -= 1
        choice = {"message": {"content": text}} if is_chat else {"text": text}
        usage = {"prompt_tokens": server.template_tokens + 2, "completion_tokens": 7}
        return self.reply(200, {"choices": [choice | {"finish_reason": reason}], "usage": usage})


class Server(ThreadingHTTPServer):
    """`answer` gives a request's text and finish reason, and `fault` any status in place of them."""

    request_queue_size = 64

    def __init__(self, text):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.models, self.about, self.requests, self.lock = ["m:3b"], {}, [], threading.Lock()
        self.key, self.is_strict, self.template_tokens = None, False, 0
        self.at_once = self.most_at_once = 0
        self.answer, self.fault = lambda request: (text, "stop"), lambda request: None
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def handle_error(self, *_):
        """Clients are killed on purpose."""

    def stop(self):
        self.shutdown()
        self.server_close()

"""A mock of an OpenAI-style chat server, on loopback."""

import json
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread


def event(text, finish=None):
    return f"data: {json.dumps({'choices': [{'index': 0, 'delta': {'content': text}, 'finish_reason': finish}]})}\n\n"


@contextmanager
def chat_server():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            mock.requests.append((self.path, self.headers["Authorization"], body))
            self.send_response(mock.status)
            self.send_header("Content-Type", mock.kind)
            if mock.location:
                self.send_header("Location", mock.location)
            self.end_headers()
            self.wfile.write(mock.body.encode())

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as mock:
        mock.requests, mock.status, mock.kind, mock.body = [], 200, "text/event-stream", ""
        mock.location = None
        mock.address = f"http://127.0.0.1:{mock.server_port}/v1"
        Thread(target=mock.serve_forever, args=[0.01], daemon=True).start()
        yield mock
        mock.shutdown()

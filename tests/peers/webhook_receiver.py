"""Prints each delivery that the standardwebhooks and cloudevents packages accept."""

import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

from cloudevents.http import from_http
from standardwebhooks import Webhook


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, headers = self.rfile.read(int(self.headers["content-length"])), dict(self.headers)
        Webhook(sys.argv[2]).verify(body, headers)
        event = from_http(headers, body)
        print("accepted", event["type"], event.data["name"], flush=True)
        self.send_response(204)
        self.end_headers()


HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()

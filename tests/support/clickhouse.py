"""Serves chdb, ClickHouse's embedded engine, behind the part of its HTTP API that Skillway uses.

chdb has no listener, so this script forwards each request's query and parameters unchanged.
"""

import base64
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

from chdb import session

engine = session.Session(sys.argv[2])


class QueryHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        query = self.rfile.read(int(self.headers["Content-Length"])).decode()
        options = dict(parse_qsl(urlsplit(self.path).query))
        parameters = {
            name.removeprefix("param_"): value
            for name, value in options.items()
            if name.startswith("param_")
        }
        try:
            if self.headers["Authorization"] != "Basic " + base64.b64encode(b"me:p@ss").decode():
                raise PermissionError("Code: 516. (AUTHENTICATION_FAILED)")
            engine.query(f"CREATE DATABASE IF NOT EXISTS {options['database']}")
            engine.query(f"USE {options['database']}")
            body = engine.query(query, params=parameters).bytes()
            status = 200
        except Exception as error:
            body = str(error).encode()
            status = 500
            print(error, file=sys.stderr)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


HTTPServer(("127.0.0.1", int(sys.argv[1])), QueryHandler).serve_forever()

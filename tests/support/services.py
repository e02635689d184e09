"""Loopback stand-ins for a schema registry and a token service."""

import base64
import json
import re
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


class Service:
    """It answers with `failure` while that is set, and 401 to any other login than `login`."""

    def __init__(self, login=None, tls=None):
        self.requests, self.failure, self.login, service = [], None, login, self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                service.requests.append(self.path)
                wanted = service.login and f"Basic {base64.b64encode(service.login.encode()).decode()}"
                refusal = service.failure or (401 if wanted and self.headers["Authorization"] != wanted else None)
                status, answer = (refusal, {}) if refusal else service.answer(self.path, body)
                content = json.dumps(answer).encode()
                self.send_response(status)
                self.send_header("Content-Length", str(len(content)))
                self.end_headers()
                self.wfile.write(content)

            do_POST = do_GET

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class Registry(Service):
    def __init__(self, **options):
        super().__init__(**options)
        self.schemas = []

    def answer(self, target, body):
        path, _, query = target.partition("?")
        subject = (found := re.match(r"/subjects/([^/]+)", path)) and unquote(found[1])
        if body:
            given = json.loads(body) | {"subject": subject}
            known = [each for each in self.schemas if (each["subject"], each["schema"]) == (subject, given["schema"])]
            if not known:
                version = 1 + sum(each["subject"] == subject for each in self.schemas)
                self.schemas += (
                    known := [given | {"id": len(self.schemas) + 1, "version": version, "guid": str(uuid.uuid4())}]
                )
            return 200, known[0]
        for each in self.schemas:
            names = f"/schemas/ids/{each['id']}", f"/schemas/guids/{each['guid']}"
            if path in names or (subject == each["subject"] and path.endswith(f"/versions/{each['version']}")):
                is_text = each.get("schemaType") == "PROTOBUF" and "format=serialized" not in query
                return 200, each | ({"schema": 'syntax = "proto3";'} if is_text else {})
        return 404, {"error_code": 40403, "message": "Schema not found"}


class TokenService(Service):
    """Its tokens are unsigned, which Kafka's own validator for tests takes."""

    lifetime = 4

    def answer(self, path, body):
        assert b"grant_type=client_credentials" in body
        claims = {"sub": "admitted", "iat": time.time(), "exp": time.time() + self.lifetime}
        parts = (
            base64.urlsafe_b64encode(json.dumps(each).encode()).decode().rstrip("=")
            for each in ({"alg": "none"}, claims)
        )
        return 200, {"access_token": ".".join(parts) + ".", "expires_in": self.lifetime}

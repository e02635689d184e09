"""OAuth's client-credentials grant. All of a process's connections share a token."""

import re
import threading
import time
from functools import lru_cache
from pathlib import Path
from urllib.parse import quote_plus, urlencode

from stream_blr.errors import Failure, Unavailable
from stream_blr.transport.security import trusting
from stream_blr.transport.web import Service

_UNSTATED_LIFETIME_SECONDS = 60


class Tokens:
    def __init__(
        self, url: str, client: str, secret: str, scope: str | None, cafile: Path | None, is_strict: bool | None
    ) -> None:
        context = trusting(cafile, is_strict, "kafka")
        context.load_default_certs()  # the identity provider is seldom under the brokers' authority
        self._service = Service("the token service", "kafka", context, quote_plus(client), quote_plus(secret))
        self._url, self._form = (
            url,
            urlencode({"grant_type": "client_credentials"} | ({"scope": scope} if scope else {})),
        )
        self._token, self._renewal, self._expiry = "", 0.0, 0.0
        self._lock = threading.Lock()

    def current(self) -> str:
        """It is renewed halfway through its life, and serves on while the service is down."""
        with self._lock:
            if (now := time.monotonic()) >= self._renewal:
                try:
                    self._token, seconds = self._fetch()
                    self._renewal, self._expiry = now + seconds / 2, now + seconds
                except Unavailable:
                    if now >= self._expiry:
                        raise
            return self._token

    def _fetch(self) -> tuple[str, float]:
        status, answer = self._service.ask(self._url, self._form.encode(), "application/x-www-form-urlencoded")
        if status in (400, 401, 403, 404):
            raise Failure(
                f"the token service refused the login (HTTP {status}): "
                "check kafka.sasl_token_url, sasl_username, sasl_password and sasl_scope"
            )
        if status != 200 or not isinstance(answer.get("access_token"), str):
            raise Unavailable(f"the token service gave no token (HTTP {status})")
        stated = re.fullmatch(r"\d{1,9}(\.\d*)?", str(answer.get("expires_in")))
        return answer["access_token"], float(stated[0]) if stated else _UNSTATED_LIFETIME_SECONDS


tokens_for = lru_cache(4)(Tokens)

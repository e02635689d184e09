"""A JSON request to a service beside the brokers. It needs urllib3."""

import ssl
from base64 import b64encode
from contextlib import suppress
from typing import Any

import msgspec
import urllib3

from stream_blr.errors import Unavailable
from stream_blr.transport.security import distrust

_TIMEOUT_SECONDS = 4
_LARGEST_ANSWER = 2**23


class Service:
    def __init__(
        self, name: str, section: str, context: ssl.SSLContext, user: str | None, password: str | None
    ) -> None:
        self._name, self._section = name, section
        self._headers = {"Authorization": f"Basic {b64encode(f'{user}:{password}'.encode()).decode()}"} if user else {}
        self._pool = urllib3.PoolManager(ssl_context=context, retries=False, timeout=_TIMEOUT_SECONDS)

    def ask(self, url: str, body: bytes | None = None, content_type: str = "") -> tuple[int, dict[str, Any]]:
        """The status and the answer, which is empty unless it is a JSON object. It posts if there is a body."""
        method, headers = ("POST", {"Content-Type": content_type}) if body else ("GET", {})
        try:
            response = self._pool.request(method, url, body, headers=self._headers | headers, preload_content=False)
            content = response.read(_LARGEST_ANSWER)
        except urllib3.exceptions.HTTPError as error:
            if isinstance(cause := next(iter(error.args), None), ssl.SSLCertVerificationError):
                raise Unavailable(f"{self._name}'s {distrust(cause, self._section)}") from None
            raise Unavailable(f"{self._name} does not answer ({type(error).__name__})") from None
        response.close()
        with suppress(ValueError, RecursionError):
            return response.status, msgspec.json.decode(content, type=dict[str, Any])
        return response.status, {}

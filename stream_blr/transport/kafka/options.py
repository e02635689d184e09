"""Settings to the client options that every connection shares."""

import ssl
from pathlib import Path
from typing import Any

from pydantic import SecretStr

from stream_blr.errors import UsageError
from stream_blr.settings.kafka import KafkaSettings

# The guarantee rests on these, or a setting of ours stands for them.
RESERVED_OPTIONS = frozenset(
    {
        "acks",
        "allow_auto_create_topics",
        "auto_offset_reset",
        "bootstrap_servers",
        "enable_auto_commit",
        "enable_idempotence",
        "group_id",
        "isolation_level",
        "kafka_client",
        "key_deserializer",
        "key_serializer",
        "partition_assignment_strategy",
        "partitioner",
        "retries",
        "sasl_plain_password",
        "security_protocol",
        "session_timeout_ms",
        "ssl_context",
        "ssl_password",
        "transaction_timeout_ms",
        "transactional_id",
        "value_deserializer",
        "value_serializer",
    }
)


def _secret(value: SecretStr | None, file: Path | None, setting: str) -> str | None:
    if file is None:
        return value.get_secret_value() if value else None
    try:
        return file.read_text(encoding="utf-8-sig").rstrip("\r\n")
    except (OSError, UnicodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
        raise UsageError(f"kafka.{setting}_file cannot be read: {cause}") from None


def _tls_context(settings: KafkaSettings) -> ssl.SSLContext:
    """Built here, so that a bad file is named at once rather than retried as a network fault."""
    try:
        context = ssl.create_default_context(cafile=settings.ssl_cafile)
    except OSError as error:
        raise UsageError(f"kafka.ssl_cafile cannot be used: {error.strerror}") from None
    context.check_hostname = bool(settings.client_options.get("ssl_check_hostname", True))
    if settings.ssl_certfile:
        password = _secret(settings.ssl_password, settings.ssl_password_file, "ssl_password")
        try:
            # Without a password OpenSSL would prompt on the terminal.
            context.load_cert_chain(settings.ssl_certfile, settings.ssl_keyfile, password or "")
        except OSError as error:
            raise UsageError(
                f"kafka.ssl_certfile, ssl_keyfile and ssl_password cannot be used together: {error.strerror}"
            ) from None
    return context


def connection_options(settings: KafkaSettings) -> dict[str, Any]:
    options: dict[str, Any] = {
        "bootstrap_servers": settings.bootstrap_servers,
        "client_id": "stream-blr",
        "security_protocol": settings.security_protocol,
        "bootstrap_timeout_ms": 4000,
        "request_timeout_ms": 15_000,
        "reconnect_backoff_max_ms": 2000,
        "allow_auto_create_topics": False,
        "metrics_enabled": False,
    }
    if "SSL" in settings.security_protocol:
        options["ssl_context"] = _tls_context(settings)
    if "SASL" in settings.security_protocol:
        options["sasl_mechanism"] = settings.sasl_mechanism
        options["sasl_plain_username"] = settings.sasl_username
        options["sasl_plain_password"] = _secret(settings.sasl_password, settings.sasl_password_file, "sasl_password")
    return options

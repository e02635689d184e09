"""A broker with a listener for each kind of security, and a plain one on which the tests may do anything."""

import subprocess

from tests.support.broker import Broker, free_port

PASSWORD = "correct-horse-battery"
KEY_PASSWORD = "staple-of-the-key"
LISTENERS = {"TLS": "SSL", "MUTUAL": "SSL", "SASLTLS": "SASL_SSL", "SASL": "SASL_PLAINTEXT"}
# `admitted` may do anything, and `limited` only what a test grants it.
_USERS = ("admitted", "limited")


def make_certificates(folder):
    def issue(name, *options):
        command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-days", "2", "-subj", f"/CN={name}"]
        files = ["-keyout", f"{name}.key", "-out", f"{name}.crt"]
        subprocess.run([*command, *files, *options], cwd=folder, check=True, capture_output=True)

    signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    issue("ca", "-nodes", "-addext", "keyUsage=keyCertSign")
    issue("stranger", "-nodes")
    issue("lax", "-nodes")  # as the tutorials make them: without a key usage
    issue(
        "service",
        "-nodes",
        "-CA",
        "lax.crt",
        "-CAkey",
        "lax.key",
        *signed[4:],
        "-addext",
        "subjectAltName=IP:127.0.0.1",
    )
    issue("broker", "-nodes", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    issue("admitted", "-passout", f"pass:{KEY_PASSWORD}", *signed)
    (folder / "broker.pem").write_text((folder / "broker.key").read_text() + (folder / "broker.crt").read_text())


class SecuredBroker(Broker):
    def __init__(self, certificates):
        port, controller = free_port(), f"127.0.0.1:{free_port()}"
        self.addresses = {name: f"127.0.0.1:{free_port()}" for name in LISTENERS}
        served = ",".join(
            f"{name}://{at}" for name, at in (self.addresses | {"PLAINTEXT": f"127.0.0.1:{port}"}).items()
        )
        protocols = LISTENERS | {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT"}
        properties = {
            "controller.quorum.voters": f"1@{controller}",
            "listeners": f"{served},CONTROLLER://{controller}",
            "advertised.listeners": served,
            "listener.security.protocol.map": ",".join(f"{name}:{kind}" for name, kind in protocols.items()),
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": certificates / "broker.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": certificates / "ca.crt",
            "listener.name.mutual.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
            "listener.name.sasltls.oauthbearer.connections.max.reauth.ms": 60_000,
            "listener.name.sasl.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS;User:admitted;User:CN=admitted",
        }
        plain_users = " ".join(f'user_{user}="{PASSWORD}"' for user in _USERS)
        modules = {
            "plain": f"plain.PlainLoginModule required {plain_users}",
            "scram-sha-256": "scram.ScramLoginModule required",
            "scram-sha-512": "scram.ScramLoginModule required",
        }
        modules["oauthbearer"] = 'oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker"'
        for listener in ("sasltls", "sasl"):
            for mechanism, module in modules.items():
                name = f"listener.name.{listener}.{mechanism}.sasl.jaas.config"
                properties[name] = f"org.apache.kafka.common.security.{module};"
        scram_users = [f"--add-scram=SCRAM-SHA-{bits}=[name=admitted,password={PASSWORD}]" for bits in (256, 512)]
        super().__init__(port, properties, scram_users)

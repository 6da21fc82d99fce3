"""The broker's address and its TLS verification."""

import subprocess

import pytest

from devtools import servers
from scenemill.errors import TransientError
from workers.queue.broker import Broker


@pytest.mark.parametrize("variable", ["CELERY_BROKER_URL", "CELERY_BROKER_READ_URL", "CELERY_BROKER_WRITE_URL"])
def test_celery_variables_do_not_override_the_broker_url(monkeypatch, variable):
    monkeypatch.setenv(variable, "memory://")
    app = Broker("redis://127.0.0.1:1/3").app  # Nothing connects.
    for connection in (app.connection_for_read(), app.connection_for_write()):
        assert (connection.transport_cls, connection.host, connection.virtual_host) == ("redis", "127.0.0.1:1", "3")


def test_tls_broker_needs_a_trusted_certificate_for_its_host(tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    key_options = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", key]
    subject_options = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    command = [servers.find_program("openssl"), "req", "-x509", *key_options, *subject_options, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    port = servers.find_free_port()
    tls_options = [
        "--tls-port",
        port,
        "--tls-cert-file",
        certificate,
        "--tls-key-file",
        key,
        "--tls-auth-clients",
        "no",
    ]
    with servers.start_redis(servers.find_free_port(), *tls_options):
        assert Broker(f"rediss://127.0.0.1:{port}/0?ssl_ca_certs={certificate}").check_connection()
        for url in (f"rediss://127.0.0.1:{port}/0", f"rediss://localhost:{port}/0?ssl_ca_certs={certificate}"):
            with pytest.raises(TransientError, match="certificate verify failed"):
                Broker(url).check_connection()

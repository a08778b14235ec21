"""Serves whichever certificate is in a folder now, with no restart."""

import logging
import ssl
from pathlib import Path

from cryptography import x509

from delayq.errors import InvalidError
from delayq_operator.webhook import metrics

log = logging.getLogger(__name__)


class ServingCertificate:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._loaded = b""
        self._load()
        # Each handshake is handed the newest context. Loading into a live one would break it if the files disagreed.
        self.context = self._current
        self.context.sni_callback = self._choose

    def refresh(self) -> None:
        try:
            self._load()
        except InvalidError as error:
            log.warning("keeping the last good certificate: %s", error)

    def _load(self) -> None:
        certificate, key = self._folder / "tls.crt", self._folder / "tls.key"
        try:
            if (pem := certificate.read_bytes()) == self._loaded and pem:
                return
            expiry = x509.load_pem_x509_certificate(pem).not_valid_after_utc
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, key, password="")
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or "tls.crt is not PEM"
            raise InvalidError(str(self._folder), f"must hold tls.crt and its key tls.key ({cause})") from None
        self._current, self._loaded = context, pem
        metrics.CERTIFICATE_EXPIRY.set(expiry.timestamp())
        log.info("loaded a certificate", extra={"expires": expiry.isoformat()})

    def _choose(self, connection: ssl.SSLSocket | ssl.SSLObject, _name: str | None, _context: object) -> None:
        connection.context = self._current

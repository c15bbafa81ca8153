"""OTLP on loopback: a receiver made of OpenTelemetry's own message classes, and a real collector to put before it."""

import gzip
import socket
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import grpc
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1 import trace_pb2

from .gateway import eventually, unused_port
from .server import Connection, Received, ToolServer

PROTOCOLS = ("http/protobuf", "grpc")
SIGNALS = {
    "traces": ("trace.v1.TraceService", ExportTraceServiceRequest, "spans", "spans"),
    "metrics": ("metrics.v1.MetricsService", ExportMetricsServiceRequest, "metrics", "metrics"),
    "logs": ("logs.v1.LogsService", ExportLogsServiceRequest, "logs", "log_records"),
}
PROMPTLY = {"OTEL_BSP_SCHEDULE_DELAY": "50", "OTEL_BLRP_SCHEDULE_DELAY": "50", "OTEL_METRIC_EXPORT_INTERVAL": "300"}


def exporting_to(endpoint: str, protocol: str = "http/protobuf", **more: str) -> dict[str, str]:
    """A gateway's environment."""
    return {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_EXPORTER_OTLP_PROTOCOL": protocol, **PROMPTLY, **more}


def attributes(item: Any) -> dict[str, Any]:
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in item.attributes}


@dataclass
class Export:
    signal: str
    headers: dict[str, str]
    body: bytes


class Receiver(ToolServer):
    """With `tls`, it presents the first certificate and demands the second. It answers only while `is_answering`."""

    def __init__(self, tls: tuple[Any, Any] | None = None) -> None:
        self.exports: list[Export] = []
        self.is_answering, self._tls = threading.Event(), tls
        self.is_answering.set()
        super().__init__()
        self._grpc = grpc.server(ThreadPoolExecutor(4), [self._service(signal) for signal in SIGNALS])
        if tls:
            pair = (tls[0].key.read_bytes(), tls[0].cert.read_bytes())
            credentials = grpc.ssl_server_credentials([pair], tls[1].cert.read_bytes(), require_client_auth=True)
            port = self._grpc.add_secure_port("127.0.0.1:0", credentials)
        else:
            port = self._grpc.add_insecure_port("127.0.0.1:0")
        self._grpc.start()
        ports = zip(PROTOCOLS, (self.server_port, port), strict=True)
        self.endpoints = {protocol: f"{'https' if tls else 'http'}://127.0.0.1:{port}" for protocol, port in ports}

    def close(self) -> None:
        self.is_answering.set()
        self._grpc.stop(0).wait()
        super().close()

    def get_request(self) -> tuple[socket.socket, Any]:
        connection, address = super().get_request()
        if self._tls:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=self._tls[1].cert)
            context.load_cert_chain(self._tls[0].cert, self._tls[0].key)
            context.verify_mode = ssl.CERT_REQUIRED
            connection = context.wrap_socket(connection, server_side=True)
        return connection, address

    def handle(self, connection: Connection, received: Received) -> None:
        body = gzip.decompress(received.body) if received.headers["content-encoding"] == "gzip" else received.body
        self._take(connection.path.removeprefix("/v1/"), received.headers.items(), body)
        connection.whole(200, content_type="application/x-protobuf")

    def groups(self, signal: str) -> list[Any]:
        """What has come, by resource."""
        _, message, group, _ = SIGNALS[signal]
        requests = [message.FromString(export.body) for export in list(self.exports) if export.signal == signal]
        return [each for request in requests for each in getattr(request, f"resource_{group}")]

    def items(self, signal: str) -> list[Any]:
        _, _, group, items = SIGNALS[signal]
        scopes = [scope for each in self.groups(signal) for scope in getattr(each, f"scope_{group}")]
        return [item for scope in scopes for item in getattr(scope, items)]

    def trace(self, id: str) -> list[Any]:
        """Its spans, once the request's own has come, which is the last to end."""

        def whole() -> list[Any]:
            spans = [span for span in self.items("traces") if span.trace_id.hex() == id]
            return spans if any(span.kind == trace_pb2.Span.SPAN_KIND_SERVER for span in spans) else []

        return eventually(whole)

    def _service(self, signal: str) -> Any:
        def export(body: bytes, context: Any) -> bytes:
            self._take(signal, context.invocation_metadata(), body)
            return b""

        name = f"opentelemetry.proto.collector.{SIGNALS[signal][0]}"
        return grpc.method_handlers_generic_handler(name, {"Export": grpc.unary_unary_rpc_method_handler(export)})

    def _take(self, signal: str, headers: Any, body: bytes) -> None:
        self.exports.append(Export(signal, {name.lower(): value for name, value in headers}, body))
        self.is_answering.wait()


class Collector:
    """Rotel, which decodes what it is sent and exports it again to `receiver`."""

    def __init__(self, receiver: Receiver) -> None:
        self._ports = {protocol: unused_port() for protocol in PROTOCOLS}
        self.endpoints = {protocol: f"http://127.0.0.1:{port}" for protocol, port in self._ports.items()}
        options = {
            "otlp-http-endpoint": f"127.0.0.1:{self._ports['http/protobuf']}",
            "otlp-grpc-endpoint": f"127.0.0.1:{self._ports['grpc']}",
            "otlp-exporter-endpoint": receiver.endpoints["grpc"],
            "batch-timeout": "20ms",
        }
        command = [
            str(files("rotel") / "rotel-agent"),
            "start",
            *(f"--{key}={value}" for key, value in options.items()),
        ]
        self._process = subprocess.Popen(command, env={})
        eventually(self._is_up)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()

    def _is_up(self) -> bool:
        assert self._process.poll() is None
        try:
            for port in self._ports.values():
                socket.create_connection(("127.0.0.1", port)).close()
        except OSError:
            return False
        return True

"""Two small sites on this machine, which last while a command runs. The first sends `/moved` on to the second."""

import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Pages(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path == "/moved":
            self.send_response(302)
            self.send_header("Location", "http://127.0.0.1:8002/")
        else:
            self.send_response(200)
            self.send_header("Content-Type", "text/plain")
        self.end_headers()
        self.wfile.write(f"Hello from {self.headers['Host']}".encode())


for port in (8001, 8002):
    threading.Thread(target=ThreadingHTTPServer(("127.0.0.1", port), Pages).serve_forever, daemon=True).start()
sys.exit(subprocess.call(sys.argv[1:]))

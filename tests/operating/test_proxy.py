"""Behind an nginx that is told nothing about streams."""

import socket
import subprocess
import time

import httpx
from programs import program
from servers import serving

# Far too slow to fill a buffer of nginx's, or to end, while the client waits.
SLOW = {
    "chat_template": "{{ messages[0].content }}",
    "step_ms": 3000,
    "replies": [{"tokens": ["la"], "repeat": True}],
}
CONFIG = """
daemon off; master_process off; pid nginx.pid; events {}
http {
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .;
    scgi_temp_path .;
    server {
        listen unix:SOCKET;
        location / { proxy_pass URL; proxy_set_header X-Forwarded-For 192.0.2.1; }
    }
}
"""


def test_a_forwarded_request_needs_a_key_and_its_stream_is_not_held_back(tmp_path):
    path = str(tmp_path / "s")
    with serving(tmp_path, slow=SLOW) as server:
        config = tmp_path / "nginx.conf"
        config.write_text(CONFIG.replace("SOCKET", path).replace("URL", server.url))
        command = [program("nginx"), "-p", tmp_path, "-c", config, "-e", "stderr"]
        with subprocess.Popen(command) as nginx, socket.socket(socket.AF_UNIX) as probe:
            try:
                while nginx.poll() is None and probe.connect_ex(path):
                    time.sleep(0.05)
                client = httpx.Client(transport=httpx.HTTPTransport(uds=path), timeout=20)
                url = "http://proxy/api/chat"
                body = {"model": "slow", "messages": [{"role": "user", "content": "Hi"}]}
                assert client.post(url, json=body).status_code == 401
                key = {"x-api-key": server.run("key", "add", "default")}
                with client.stream("POST", url, json=body, headers=key) as reply:
                    assert '"la"' in next(reply.iter_lines())
            finally:
                nginx.terminate()

"""Stands between meshctl and a real API server, and makes the faults that a real one cannot be told to make."""

import asyncio
import contextlib
import json
import re
import ssl
import threading

PORT = 6444


def _answer(status, body, *headers):
    content = json.dumps(body).encode() + b"\n"
    head = [f"HTTP/1.1 {status} Fault", f"Content-Length: {len(content)}", "Connection: close", *headers, "", ""]
    return "\r\n".join(head).encode() + content


_THROTTLED = _answer(429, {"message": "too many requests"}, "Retry-After: 1")
_COMPACTED = _answer(200, {"type": "ERROR", "object": {"code": 410, "message": "too old resource version"}})


class ApiRelay:
    """A connection that has once been silent stays so, as it does when a firewall has forgotten it."""

    def __init__(self, api, host="127.0.0.1"):
        self.is_silent = self.is_throttling = False
        self.compacted_before = self.compacted_watches = 0
        self._url = f"http://{host}:{PORT}"
        self.kubeconfig = self.relayed(api.kubeconfig)
        self._tls = ssl.create_default_context(cafile=api.folder / "pki/apiserver.crt")
        self._tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        self._clients, self._lost = set(), set()
        self._loop = asyncio.new_event_loop()
        api.namespace.call(lambda: threading.Thread(target=self._loop.run_forever, daemon=True).start())
        self._server = self._run(asyncio.start_server(self._relay, host, PORT))

    def relayed(self, kubeconfig):
        copy = kubeconfig.with_stem(f"relayed-{kubeconfig.stem}")
        copy.write_text(kubeconfig.read_text().replace("https://127.0.0.1:6443", self._url))
        return copy

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def throttle(self):
        """Also ends every watch."""
        self.is_throttling = True
        self._run(self._hang_up())

    def fall_silent(self):
        self.is_silent = True
        self._loop.call_soon_threadsafe(lambda: self._lost.update(self._clients))

    def recover(self):
        self.is_silent = self.is_throttling = False

    def close(self):
        self._loop.call_soon_threadsafe(self._server.close)
        self._run(self._hang_up())
        self._loop.call_soon_threadsafe(self._loop.stop)

    async def _hang_up(self):
        for client in self._clients:
            client.transport.abort()
        await asyncio.sleep(0.1)

    def _refusal(self, request):
        version = re.match(rb"GET \S*watch=1\S*resourceVersion=(\d+)", request)
        if self.is_throttling:
            return _THROTTLED
        if version and int(version[1]) < self.compacted_before:
            self.compacted_watches += 1
            return _COMPACTED
        return None

    async def _relay(self, requests, client):
        self._clients.add(client)
        if self.is_silent:
            self._lost.add(client)
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            stack.callback(self._clients.discard, client)
            stack.callback(client.close)
            answers, server = await asyncio.open_connection("127.0.0.1", 6443, ssl=self._tls)
            stack.callback(server.transport.abort)
            stack.callback(asyncio.create_task(self._pass_back(answers, client)).cancel)
            while request := await requests.read(65536):
                if refusal := self._refusal(request):
                    return client.write(refusal)
                if client not in self._lost:
                    server.write(request)
        return None

    async def _pass_back(self, answers, client):
        with contextlib.suppress(OSError):
            while answer := await answers.read(65536):
                if client not in self._lost:
                    client.write(answer)
        if client not in self._lost:
            client.close()

"""The Hugging Face hub on loopback, as a caching proxy shows it: it serves files, and answers 404 to all else."""

import contextlib
import hashlib
import http.server
import json
import re
import threading
import urllib.parse

from huggingface_hub import constants


class Hub(http.server.ThreadingHTTPServer):
    """`refusals` has a status and headers by file name. With `offers`, authors by pull request, it lists things too."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits, self.branches, self.refusals, self.requests = {}, {}, {}, []
        self.offers = None
        self.after_request = lambda: None

    def publish(self, files, branch="main"):
        """Any model's name leads to these. Returns the commit."""
        commit = hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()
        self.commits[commit], self.branches[branch] = files, commit
        return commit

    def go_down(self):
        self.shutdown()
        self.server_close()


class _Handler(http.server.BaseHTTPRequestHandler):
    def serve(self):
        hub, path = self.server, urllib.parse.urlsplit(self.path).path
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        # The library asks once in a while which programs to name in its user agent.
        if path.startswith(("/org/", "/api/models")):
            hub.requests.append(path)
        if match := re.fullmatch(r"/org/[^/]+/resolve/([^/]+)/(.+)", path):
            status, headers, content = self.file(*match.groups())
        elif hub.offers is not None and path.startswith("/api/models"):
            status, headers, content = 200, {}, json.dumps(self.listing(path)).encode()
        else:
            status, headers, content = 404, {}, b""
        hub.after_request()
        self.send_response_only(status)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_POST = serve

    def commit(self, revision):
        revision = urllib.parse.unquote(revision)
        return self.server.branches.get(revision, revision)

    def file(self, revision, name):
        if name in self.server.refusals:
            return *self.server.refusals[name], b""
        commit = self.commit(revision)
        content = self.server.commits.get(commit, {}).get(name)
        if content is None:
            return 404, {}, b""
        return 200, {"X-Repo-Commit": commit, "ETag": f'"{_blob(content)}"'}, content

    def listing(self, path):
        if "/paths-info/" in path:
            files = self.server.commits[self.commit(path.rpartition("/")[2])]
            return [{"type": "file", "path": name, "size": len(x), "oid": _blob(x)} for name, x in files.items()]
        same = {"title": "", "status": "open", "isPullRequest": True, "createdAt": "2024-01-01T00:00:00.000Z"}
        same["repo"] = {"name": "org/any", "type": "model"}
        offers = [{**same, "num": number, "author": {"name": name}} for number, name in self.server.offers.items()]
        return {"discussions": offers, "start": 0, "count": len(offers)}


def _blob(content):
    return hashlib.sha1(content).hexdigest()


@contextlib.contextmanager
def serving(monkeypatch, cache):
    """As if this process had begun with `HF_ENDPOINT` and `HF_HUB_CACHE` set, which the library reads on import."""
    with Hub() as hub:
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()

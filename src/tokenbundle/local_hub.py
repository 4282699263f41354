"""A small Hugging Face Hub on 127.0.0.1, for rehearsals and tests.

It has just the routes that the real clients use to create a repo, commit to it and download from it.
"""

import base64
import hashlib
import io
import json
import re
import secrets
import shutil
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import parse_qs, unquote, urlsplit

import yaml

LFS_BYTES = 1 << 20  # Larger files go through LFS, so that a rehearsal tries both ways of uploading.
Tree = dict[str, str]  # each file's SHA-256


@dataclass
class Repo:
    private: bool
    refs: dict[str, str] = field(default_factory=dict)
    commits: dict[str, Tree] = field(default_factory=dict)

    def commit(self, ref: str, tree: Tree) -> str:
        sha = self.refs[ref] = secrets.token_hex(20)
        self.commits[sha] = tree
        return sha

    def resolve(self, revision: str | None) -> str:
        if (sha := self.refs.get(revision or "main", revision)) not in self.commits:
            raise Refusal(404, "RevisionNotFound")
        return str(sha)


class Refusal(Exception):
    def __init__(self, status: int, code: str, headers: dict[str, str] | None = None, **body: Any) -> None:
        self.status, self.body = status, {"error": code, **body}
        self.headers = {"X-Error-Code": code, **(headers or {})}


class LocalHub:
    """Use it in a `with` block, at `url`. Writing, and reading a private repo, need `token`.

    `before(method, path, headers)` is called for each request. A test may set it to raise Refusal, or ConnectionError
    to drop the connection.
    """

    def __init__(self) -> None:
        self.token = f"rehearsal-{secrets.token_hex(8)}"
        self.repos: dict[str, Repo] = {}
        self.before: Callable[[str, str, Any], None] = lambda method, path, headers: None
        self.lock = threading.Lock()

    def __enter__(self) -> "LocalHub":
        self.blobs = Path(tempfile.mkdtemp(prefix="tokenbundle-hub-"))
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (_Handler,), {"hub": self}))
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: Any) -> None:
        self._server.shutdown()
        self._server.server_close()
        shutil.rmtree(self.blobs)

    def store(self, stream: BinaryIO | io.BufferedIOBase, size: int) -> str:
        digest = hashlib.sha256()
        with tempfile.NamedTemporaryFile(dir=self.blobs, delete=False) as file:
            while block := stream.read(min(size - file.tell(), 1 << 20)):
                digest.update(block)
                file.write(block)
        return Path(file.name).replace(self.blobs / digest.hexdigest()).name

    def describe(self, path: str, blob: str) -> dict[str, Any]:
        size = (self.blobs / blob).stat().st_size
        if size > LFS_BYTES:
            lfs = {"oid": blob, "sha256": blob, "size": size, "pointerSize": 134}
            return {"type": "file", "path": path, "size": size, "oid": blob[:40], "lfs": lfs}
        git_hash = hashlib.sha1(b"blob %d\0" % size + (self.blobs / blob).read_bytes()).hexdigest()
        return {"type": "file", "path": path, "size": size, "oid": git_hash}

    def etag(self, blob: str) -> str:
        entry = self.describe("", blob)
        return entry.get("lfs", entry)["oid"]


_REPO = r"([\w.-]+(?:/[\w.-]+)?)"
_ROUTES = (
    ("POST", "/api/repos/create", "create"),
    ("POST", "/api/validate-yaml", "validate"),
    ("POST", rf"/api/models/{_REPO}/branch/([^/]+)", "branch"),
    ("POST", rf"/api/models/{_REPO}/preupload/([^/]+)", "preupload"),
    ("POST", rf"/api/models/{_REPO}/commit/([^/]+)", "commit"),
    ("POST", rf"/{_REPO}\.git/info/lfs/objects/batch", "batch"),
    ("PUT", r"/lfs/([0-9a-f]{64})/([\w-]+)", "put"),
    ("GET", rf"/api/models/{_REPO}/tree/([^/]+)(?:/(.*))?", "tree"),
    ("GET", rf"/api/models/{_REPO}(?:/revision/([^/]+))?", "info"),
    ("GET", rf"/{_REPO}/resolve/([^/]+)/(.+)", "file"),
)


class _Handler(BaseHTTPRequestHandler):
    hub: LocalHub

    def log_message(self, format: str, *args: Any) -> None:
        """The clients report what goes wrong."""

    def handle_request(self) -> None:
        url = urlsplit(self.path)
        self.query = parse_qs(url.query)
        self.size = int(self.headers.get("Content-Length", 0))
        self.body = self.rfile.read(self.size) if self.command == "POST" else b""
        try:
            try:
                self.hub.before(self.command, url.path, self.headers)
                if (answer := self.route(url.path)) is not None:
                    self.send_json(200, answer, {})
            except Refusal as refusal:
                self.send_json(refusal.status, refusal.body, refusal.headers)
        except ConnectionError:
            self.close_connection = True

    do_GET = do_HEAD = do_POST = do_PUT = handle_request

    def route(self, path: str) -> Any:
        for method, pattern, name in _ROUTES:
            if method == self.command.replace("HEAD", "GET") and (found := re.fullmatch(pattern, path)):
                if method == "POST" and not self.logged_in:
                    raise Refusal(401, "Unauthorized")
                return getattr(self, f"on_{name}")(*(part and unquote(part) for part in found.groups()))
        raise Refusal(404, "NoSuchRoute")

    @property
    def logged_in(self) -> bool:
        return self.headers.get("Authorization") == f"Bearer {self.hub.token}"

    def repo(self, name: str) -> Repo:
        if name not in self.hub.repos or (self.hub.repos[name].private and not self.logged_in):
            raise Refusal(404 if self.logged_in else 401, "RepoNotFound")
        return self.hub.repos[name]

    def send_head(self, status: int, size: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for key, value in {"Content-Length": str(size), **headers}.items():
            self.send_header(key, value)
        self.end_headers()

    def send_json(self, status: int, answer: Any, headers: dict[str, str]) -> None:
        data = json.dumps(answer).encode()
        self.send_head(status, len(data), {"Content-Type": "application/json", **headers})
        self.wfile.write(data if self.command != "HEAD" else b"")

    def on_create(self) -> Any:
        request = json.loads(self.body)
        name = "/".join(filter(None, (request.get("organization"), request["name"])))
        repo = Repo(private=bool(request.get("private")) or request.get("visibility") == "private")
        repo.commit("main", {".gitattributes": self.hub.store(io.BytesIO(), 0)})
        if self.hub.repos.setdefault(name, repo) is not repo:
            raise Refusal(409, "RepoExists", url=f"{self.hub.url}/{name}")
        return {"url": f"{self.hub.url}/{name}"}

    def on_validate(self) -> Any:
        header = re.match(r"(?s)\s*---\r?\n(.*?)\r?\n---", json.loads(self.body)["content"])
        try:
            if header and not isinstance(yaml.safe_load(header[1]), dict | None):
                raise yaml.YAMLError("the metadata is not a mapping")
        except yaml.YAMLError as error:
            raise Refusal(400, "InvalidMetadata", errors=[{"message": str(error)}]) from error
        return {"errors": [], "warnings": []}

    def on_branch(self, name: str, branch: str) -> Any:
        repo = self.repo(name)
        if branch in repo.refs:
            raise Refusal(409, "BranchExists")
        repo.refs[branch] = repo.resolve(json.loads(self.body or "{}").get("startingPoint"))
        return {}

    def on_preupload(self, name: str, revision: str) -> Any:
        repo = self.repo(name)
        tree, files = repo.commits[repo.resolve(revision)], []
        for file in json.loads(self.body)["files"]:
            mode, old = "lfs" if file["size"] > LFS_BYTES else "regular", tree.get(file["path"])
            files.append(
                {"path": file["path"], "uploadMode": mode, "shouldIgnore": False, "oid": old and self.hub.etag(old)}
            )
        return {"files": files}

    def on_batch(self, name: str) -> Any:
        self.repo(name)
        objects = json.loads(self.body)["objects"]
        for item in objects:
            if not (self.hub.blobs / item["oid"]).exists():
                item["actions"] = {"upload": {"href": f"{self.hub.url}/lfs/{item['oid']}/{self.hub.token}"}}
        return {"transfer": "basic", "objects": objects}

    def on_put(self, blob: str, token: str) -> Any:
        if token != self.hub.token or self.hub.store(self.rfile, self.size) != blob:
            raise Refusal(400, "BadUpload")
        return {}

    def on_commit(self, name: str, revision: str) -> Any:
        repo = self.repo(name)
        with self.hub.lock:
            head = repo.resolve(revision)
            tree = dict(repo.commits[head])
            for line in map(json.loads, self.body.splitlines()):
                kind, value = line["key"], line["value"]
                if kind == "header" and value.get("parentCommit", head) != head:
                    raise Refusal(412, "BranchHasMoved")
                if kind == "file":
                    data = base64.b64decode(value["content"])
                    tree[value["path"]] = self.hub.store(io.BytesIO(data), len(data))
                elif kind == "lfsFile" and (self.hub.blobs / value["oid"]).exists():
                    tree[value["path"]] = value["oid"]
                elif kind != "header" and not (kind == "deletedFile" and tree.pop(value["path"], None)):
                    raise Refusal(404, "EntryNotFound")
            number = 1 + sum(ref.startswith("refs/pr/") for ref in repo.refs) if "create_pr" in self.query else None
            sha = repo.commit(f"refs/pr/{number}" if number else revision, tree)
        return {
            "commitOid": sha,
            "commitUrl": f"{name}/commit/{sha}",  # Client 0.36 parses a whole URL here only if it is the real Hub's.
            "pullRequestUrl": number and f"{self.hub.url}/{name}/discussions/{number}",
        }

    def on_info(self, name: str, revision: str | None) -> Any:
        repo = self.repo(name)
        sha = repo.resolve(revision)
        siblings = [{**self.hub.describe(path, blob), "rfilename": path} for path, blob in repo.commits[sha].items()]
        return {"id": name, "sha": sha, "private": repo.private, "siblings": siblings}

    def on_tree(self, name: str, revision: str, folder: str | None) -> Any:
        repo = self.repo(name)
        prefix, entries = f"{folder}/" if folder else "", {}
        for path, blob in sorted(repo.commits[repo.resolve(revision)].items()):
            if path.startswith(prefix):
                top = prefix + path.removeprefix(prefix).split("/")[0]
                if top != path:
                    entries[top] = {"type": "directory", "path": top, "oid": blob[:40]}
                if top == path or self.query.get("recursive", [""])[0].lower() in ("true", "1"):
                    entries[path] = self.hub.describe(path, blob)
        if folder and not entries:
            raise Refusal(404, "EntryNotFound")
        return list(entries.values())

    def on_file(self, name: str, revision: str, path: str) -> None:
        repo = self.repo(name)
        headers = {"X-Repo-Commit": (sha := repo.resolve(revision))}
        if not (blob := repo.commits[sha].get(path)):
            raise Refusal(404, "EntryNotFound", headers)
        headers["ETag"] = f'"{self.hub.etag(blob)}"'
        size = (self.hub.blobs / blob).stat().st_size
        start, end = 0, size
        if part := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            start, end = min(int(part[1]), size), min(int(part[2] or size) + 1, size)
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
        self.send_head(206 if part else 200, end - start, headers)
        if self.command == "GET" and end > start:
            with (self.hub.blobs / blob).open("rb") as file:
                self.connection.sendfile(file, start, end - start)

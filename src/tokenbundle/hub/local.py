"""A small Hugging Face Hub on 127.0.0.1, for rehearsals and tests.

It has just the routes that the real clients use to create a repo, commit to it and download from it.
"""

import base64
import json
import re
import secrets
import threading
from collections.abc import Callable
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from ..scratch import scratch_folder
from .addresses import is_branch_name, is_repo_id
from .local_store import Blobs, Refusal, StoredRepo, Tree
from .rules import card_faults, ignoring_rule


class LocalHub:
    """Use it in a `with` block, at `url`. Writing, and reading a private repo, need `token`.

    `before(method, path, headers)` is called for each request. A test may set it to raise Refusal, or ConnectionError
    to drop the connection.
    """

    def __init__(self) -> None:
        self.token = f"rehearsal-{secrets.token_hex(8)}"
        self.repos: dict[str, StoredRepo] = {}
        self.before: Callable[[str, str, Any], None] = lambda method, path, headers: None
        self.lock = threading.Lock()

    def __enter__(self) -> "LocalHub":
        with ExitStack() as stack:
            self.blobs = Blobs(stack.enter_context(scratch_folder()))
            server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (_Handler,), {"hub": self}))
            stack.enter_context(server)
            self.url = f"http://127.0.0.1:{server.server_port}"
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
            stack.callback(server.shutdown)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: Any) -> None:
        self._stack.close()

    def add_repo(self, repo_id: str, folder: Path | None, *, private: bool, branch: str | None = None) -> None:
        """A repo that is there from the start. The folder, which is only read, is the content of main and `branch`."""
        repo = self.repos[repo_id] = StoredRepo(private)
        sha = repo.commit("main", self.blobs.tree_of(folder) if folder else self.blobs.new_tree())
        repo.refs[branch or "main"] = sha


_REPO = r"([\w.-]+(?:/[\w.-]+)?)"
_ROUTES = (
    ("POST", "/api/repos/create", "create"),
    ("POST", "/api/validate-yaml", "validate"),
    ("POST", rf"/api/models/{_REPO}/branch/([^/]+)", "branch"),
    ("POST", rf"/api/models/{_REPO}/preupload/([^/]+)", "preupload"),
    ("POST", rf"/api/models/{_REPO}/commit/([^/]+)", "commit"),
    ("POST", rf"/{_REPO}\.git/info/lfs/objects/batch", "batch"),
    ("PUT", r"/lfs/([0-9a-f]{64})", "put"),
    ("GET", rf"/api/models/{_REPO}/tree/([^/]+)(?:/(.*))?", "tree"),
    ("GET", rf"/api/models/{_REPO}(?:/revision/([^/]+))?", "info"),
    ("GET", rf"/{_REPO}/resolve/([^/]+)/(.+)", "file"),
)


def _check_card(card: str) -> None:
    if faults := list(card_faults(card)):
        raise Refusal(400, "InvalidMetadata", error=None, errors=[{"message": fault} for fault in faults])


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
                raise
            except OSError as error:
                self.send_json(507, {"error": f"the local Hub's temporary folder failed: {error.strerror}"}, {})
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

    def repo(self, name: str) -> StoredRepo:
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
        if not is_repo_id(name):
            raise Refusal(400, "InvalidRepoName")
        repo = StoredRepo(private=bool(request.get("private")) or request.get("visibility") == "private")
        repo.commit("main", self.hub.blobs.new_tree())
        if self.hub.repos.setdefault(name, repo) is not repo:
            raise Refusal(409, "RepoExists", url=f"{self.hub.url}/{name}")
        return {"url": f"{self.hub.url}/{name}"}

    def on_validate(self) -> Any:
        _check_card(json.loads(self.body)["content"])
        return {"errors": [], "warnings": []}

    def on_branch(self, name: str, branch: str) -> Any:
        repo = self.repo(name)
        if branch in repo.refs:
            raise Refusal(409, "BranchExists")
        # git keeps a branch in a file of its name, so `a` and `a/b` cannot both be there.
        is_nested = any(ref.startswith(f"{branch}/") or branch.startswith(f"{ref}/") for ref in repo.refs)
        if is_nested or not is_branch_name(branch):
            raise Refusal(400, "InvalidBranch", error=f"Invalid reference for a branch: {branch}")
        repo.refs[branch] = repo.resolve(json.loads(self.body or "{}").get("startingPoint"))
        return {}

    def on_preupload(self, name: str, revision: str) -> Any:
        repo, blobs, request = self.repo(name), self.hub.blobs, json.loads(self.body)
        tree = repo.commits[repo.resolve(revision)]
        gitignore = request["gitIgnore"].encode() if "gitIgnore" in request else blobs.read(tree, ".gitignore")
        files = [
            {
                "path": file["path"],
                "uploadMode": "lfs" if blobs.is_lfs(tree, file["path"], file["size"]) else "regular",
                "shouldIgnore": ignoring_rule(gitignore, file["path"]) is not None,
                "oid": blobs.etag(tree, file["path"]) if file["path"] in tree else None,
            }
            for file in request["files"]
        ]
        return {"files": files}

    def on_batch(self, name: str) -> Any:
        self.repo(name)
        objects = json.loads(self.body)["objects"]
        for item in objects:
            if self.hub.blobs.size(item["oid"]) is None:
                item["actions"] = {"upload": {"href": f"{self.hub.url}/lfs/{item['oid']}?signature={self.hub.token}"}}
        return {"transfer": "basic", "objects": objects}

    def on_put(self, blob: str) -> Any:
        if self.query.get("signature") != [self.hub.token] or not self.hub.blobs.receive(self.rfile, self.size, blob):
            raise Refusal(400, "BadUpload")
        return {}

    def change(self, tree: Tree, kind: str, value: dict[str, Any]) -> None:
        path, blobs = value["path"], self.hub.blobs
        if kind == "deletedFile":
            if not tree.pop(path, None):
                raise Refusal(404, "EntryNotFound", error="A file with this name doesn't exist")
            return
        is_below_a_file = any(str(parent) in tree for parent in PurePosixPath(path).parents)
        is_a_folder = any(other.startswith(f"{path}/") for other in tree)
        if is_below_a_file or is_a_folder or {"", ".", "..", ".git"} & set(path.split("/")):
            raise Refusal(400, "InvalidPath", error=f"Invalid file change: {path}")
        if kind == "file":
            data = base64.b64decode(value["content"])
            if blobs.is_lfs(tree, path, len(data)):
                raise Refusal(400, "NeedsLfs", error=f"{path} must be sent through LFS")
            if path == "README.md":
                _check_card(data.decode("utf-8", "replace"))
            tree[path] = blobs.add(data)
        elif kind == "lfsFile" and blobs.size(value["oid"]) == value["size"]:
            tree[path] = value["oid"]
        else:
            raise Refusal(400, "InvalidChange", error=f"an LFS pointer for {path} leads to no file")

    def on_commit(self, name: str, revision: str) -> Any:
        repo = self.repo(name)
        with self.hub.lock:
            if revision not in repo.refs:  # A commit goes on a branch, never on a commit.
                raise Refusal(404, "RevisionNotFound")
            tree = dict(repo.commits[repo.refs[revision]])
            for line in map(json.loads, self.body.splitlines()):
                if line["key"] != "header":
                    self.change(tree, line["key"], line["value"])
                elif line["value"].get("parentCommit", repo.refs[revision]) != repo.refs[revision]:
                    raise Refusal(412, "BranchHasMoved")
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
        siblings = [{"rfilename": path} for path in repo.commits[sha]]
        return {"id": name, "sha": sha, "private": repo.private, "siblings": siblings}

    def on_tree(self, name: str, revision: str, folder: str | None) -> Any:
        repo = self.repo(name)
        prefix, entries = f"{folder}/" if folder else "", {}
        tree = repo.commits[repo.resolve(revision)]
        for path, blob in sorted(tree.items()):
            if path.startswith(prefix):
                top = prefix + path.removeprefix(prefix).split("/")[0]
                if top != path:
                    entries[top] = {"type": "directory", "path": top, "oid": blob[:40]}
                if top == path or self.query.get("recursive", [""])[0].lower() in ("true", "1"):
                    entries[path] = self.hub.blobs.describe(tree, path)
        if folder and not entries:
            raise Refusal(404, "EntryNotFound")
        return list(entries.values())

    def on_file(self, name: str, revision: str, path: str) -> None:
        repo = self.repo(name)
        headers = {"X-Repo-Commit": (sha := repo.resolve(revision))}
        if not (blob := repo.commits[sha].get(path)):
            raise Refusal(404, "EntryNotFound", headers)
        headers["ETag"] = f'"{self.hub.blobs.etag(repo.commits[sha], path)}"'
        size = self.hub.blobs.path(blob).stat().st_size
        start, end = 0, size
        if part := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            start, end = min(int(part[1]), size), min(int(part[2] or size) + 1, size)
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
        self.send_head(206 if part else 200, end - start, headers)
        if self.command == "GET" and end > start:
            with self.hub.blobs.path(blob).open("rb") as file:
                self.connection.sendfile(file, start, end - start)

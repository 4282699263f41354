"""Failures of the Hub, LFS and Xet, with the real clients: one true line, status 2, and no secret."""

import json
import logging
import time

import pytest
from huggingface_hub import constants
from tiny_checkpoints import FIRST, write_source
from vocabularies import byte_level, write_saved

from tokenbundle import BundleError, api, load, pack, upload, verify
from tokenbundle.hub import local
from tokenbundle.hub.local_store import Refusal
from tokenbundle.hub.rules import card_faults
from tokenbundle.packing.card_examples import examples_in

pytestmark = pytest.mark.usefixtures("hashes_only")
FULL = "Private repository storage limit reached, please upgrade your plan"
DAILY = "You have exceeded the rate limit for repository creation (300 per day)"


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)


@pytest.fixture
def model(tmp_path):
    return write_source(tmp_path / "source")


def refuse(hub, route, status, words):
    def before(method, path, headers):
        if route in path:
            raise Refusal(status, "Refused", {"X-Error-Message": words}, error=words)

    hub.server.before = before


def failure(run, *arguments):
    status, printed, error = run(*arguments)
    assert (status, printed) == (2, "")
    assert "SECRET" not in error and "rehearsal-" not in error
    return error[error.rindex("tokenbundle ") :].rstrip()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("route", "status", "words", "remedy"),
    [
        ("/lfs/objects/batch", 403, FULL, "free some storage"),
        ("/commit/", 400, FULL, "free some storage"),
        ("/repos/create", 429, DAILY, "upload to a repo that exists"),
        ("/commit/", 429, "You hit the quota of 1000 api requests per 5 minutes period", "wait a few minutes"),
        ("/commit/", 429, "You have exceeded the rate limit of 5000 commits per day", "wait until that daily"),
        ("/commit/", 403, "Forbidden: pass `create_pr=1` as a query parameter", "pass --create-pr"),
        ("/validate-yaml", 503, "Service Unavailable", "run it again later"),
        ("/preupload/", 401, "Invalid credentials in Authorization header", "hf auth login"),
    ],
)
def test_the_hubs_own_reason_is_given_with_a_remedy_that_fits(route, status, words, remedy, hub, run, model):
    refuse(hub, route, status, words)
    line = failure(run, "upload", model, "me/repo")
    assert f"({status}: {words}); " in line and remedy in line and ("login" in line) == (status == 401)


def test_a_repo_that_exists_is_not_created_again(hub):
    hub.put({})
    refuse(hub, "/repos/create", 429, DAILY)
    assert upload("dendro", "me/repo").ok


def test_a_reason_is_passed_on_without_its_secrets(hub, monkeypatch):
    monkeypatch.delenv("HF_TOKEN")
    refuse(hub, "/commit/", 400, f"{hub.server.token} may not use https://me:SECRET@host/a?sig=SECRET\t here")
    with pytest.raises(BundleError, match=r"\(400: \*\*\* may not use https://host/a here\)") as raised:
        upload("dendro", "me/repo", token=hub.server.token)
    assert raised.value.__cause__ is None and raised.value.__suppress_context__


@pytest.mark.parametrize(("metadata", "field"), [("license: Apache 2.0", "license"), ("tags: [[a]]", "tags")])
def test_invalid_metadata_is_named_before_a_repo_is_made(metadata, field, hub, run, tmp_path):
    pack("dendro", tmp_path)
    (tmp_path / "README.md").write_text(f"---\n{metadata}\n---\nMine")
    assert f'"{field}" must be' in failure(run, "upload", tmp_path, "me/repo") and not hub.server.repos


def test_norwegian_is_a_language_and_not_yamls_false(hub):
    hub.put({"README.md": b"---\nlanguage:\n- en\n- no\ntags: [on, yes]\n---\nMine"})
    assert "README.md" in hub.files()
    assert list(card_faults("---\nlanguage: [false]\n---\n")) == ['"language" must be a string or an array of strings']


def test_offline_a_cached_repo_is_a_source(hub, tmp_path, monkeypatch):
    library = byte_level("<e>")
    folder = write_saved(tmp_path / "source", library, eos_token="<e>")
    (folder / "config.json").write_text('{"architectures": ["LlamaForCausalLM"]}')
    hub.put({"model.safetensors": b"not cached", **{path.name: path.read_bytes() for path in folder.iterdir()}})
    hub.api.snapshot_download("me/repo", cache_dir=tmp_path / "cache", allow_patterns="*.json")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    requests = []
    hub.server.before = lambda *request: requests.append(request)
    tokenizer = load("hf://me/repo")
    assert (tokenizer.encode("the end"), tokenizer.eos_token) == (library.encode("the end").ids, "<e>")
    for source, cause in (("me/repo", "its weights"), ("me/repo@v2", "its revision v2"), ("me/other", "it")):
        with pytest.raises(BundleError, match=f"offline mode is on, and the cache does not hold {cause};"):
            pack(f"hf://{source}", tmp_path / "out")
    assert pack("hf://me/repo", tmp_path / "out", tokenizer_only=True).vocab_size == 700 and not requests


def test_an_error_for_one_lfs_object_is_one_line(hub, run, model, monkeypatch):
    def batch(handler, name):
        error = {"code": 422, "message": "The object is too large"}
        return {"objects": [item | {"error": error} for item in json.loads(handler.body)["objects"]]}

    monkeypatch.setattr(local._Handler, "on_batch", batch)
    assert "The object is too large" in failure(run, "upload", model, "me/repo")


def test_the_clients_warnings_lose_their_signed_queries(hub, run, model, caplog):
    refuse(hub, "/lfs/", 500, "down")
    hub.server.before = lambda method, *rest, before=hub.server.before: method == "PUT" and before(method, *rest)
    with caplog.at_level(logging.WARNING):
        assert "the Hub's storage failed (500: down)" in failure(run, "upload", model, "me/repo")
    assert "/lfs/" in caplog.text and "signature" not in caplog.text


@pytest.fixture
def xet(hub, monkeypatch):
    """The Hub offers Xet, and gives permits for a storage server on which every request fails."""
    url, route, batch = hub.server.url, local._Handler.route, local._Handler.on_batch

    def with_permits(handler, path):
        if "/cas/" in path:
            raise Refusal(403, "Forbidden")
        if "-token/" not in path:
            return route(handler, path)
        permit = {"casUrl": f"{url}/cas", "accessToken": "SECRET", "exp": int(time.time()) + 9999}
        names = ("X-Xet-Cas-Url", "X-Xet-Access-Token", "X-Xet-Token-Expiration")
        handler.send_json(200, permit, dict(zip(names, map(str, permit.values()), strict=True)))

    monkeypatch.setattr(local._Handler, "route", with_permits)
    monkeypatch.setattr(local._Handler, "on_batch", lambda *arguments: batch(*arguments) | {"transfer": "xet"})
    monkeypatch.setenv("HF_XET_TELEMETRY_ENABLED", "false")
    return lambda: monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", False)


@pytest.mark.parametrize(
    ("status", "words", "remedy"), [(401, "Invalid credentials", "hf auth login"), (403, FULL, "free some storage")]
)
def test_a_refused_xet_permit_has_the_hubs_reason(status, words, remedy, hub, xet, run, model):
    xet()
    refuse(hub, "/xet-write-token/", status, words)
    line = failure(run, "upload", model, "me/repo")
    assert f"({status}: {words})" in line and remedy in line and "network" not in line


@pytest.mark.slow
def test_a_failed_xet_transfer_is_one_line(hub, xet, run, model, tmp_path, monkeypatch):
    upload(model, "me/repo")
    xet()
    assert "Xet storage refused (403" in failure(run, "upload", model, "me/repo", "--dtype", "bfloat16")
    send_head = local._Handler.send_head
    marks = {"X-Xet-Hash": "a" * 64, "X-Xet-Refresh-Route": f"{hub.server.url}/xet-read-token/main?sig=SECRET"}

    def stored_in_xet(handler, status, size, headers):
        send_head(handler, status, size, headers | (marks if handler.path.endswith(".safetensors") else {}))

    monkeypatch.setattr(local._Handler, "send_head", stored_in_xet)
    assert "Xet storage refused (403" in failure(run, "pack", "hf://me/repo", tmp_path / "out")


@pytest.mark.slow
@pytest.mark.parametrize("first", [False, True], ids=["a new file", "one that is there"])
def test_a_gitignore_rule_stops_the_upload_before_its_commit(first, hub, run, model):
    if first:
        upload(model, "me/repo")
    hub.put({".gitignore": b"*.log\n*.safetensors\n!other.safetensors\n"})
    commits = hub.commits()
    line = failure(run, "upload", model, "me/repo", "--dtype", "bfloat16")
    assert "the rule '*.safetensors' on line 2 would keep model.safetensors out" in line and hub.commits() == commits


def test_the_local_hub_leaves_ignored_files_out_as_the_real_one_does(hub):
    hub.put({".gitignore": b"*.log\n!kept.log\n"})
    hub.put({"a.log": b"a", "kept.log": b"b"})
    assert hub.files().keys() == {".gitattributes", ".gitignore", "kept.log"}


def test_a_pull_request_makes_neither_a_repo_nor_a_branch(hub, run):
    assert "a pull request needs one" in failure(run, "upload", "dendro", "me/typo", "--create-pr")
    hub.put({})
    assert "no such revision" in failure(run, "upload", "dendro", "me/repo", "--create-pr", "--revision", "typo")
    assert {name: list(repo.refs) for name, repo in hub.server.repos.items()} == {"me/repo": ["main"]}
    assert upload("dendro", "me/other", rehearse=True, create_pr=True, revision="v2").published.pull_request


def test_a_token_that_is_renewed_during_the_pack_is_used(hub, monkeypatch):
    pack_for_repo = api.pack_for_repo

    def long_pack(*arguments):
        hub.server.token = "hf_renewed"
        monkeypatch.setenv("HF_TOKEN", hub.server.token)
        return pack_for_repo(*arguments)

    monkeypatch.setattr(api, "pack_for_repo", long_pack)
    assert upload("dendro", "me/repo").ok


@pytest.mark.slow
def test_a_login_is_not_sent_when_the_user_has_turned_that_off(hub, run, monkeypatch):
    upload("dendro", "me/repo", public=True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    logins = []
    hub.server.before = lambda method, path, headers: logins.append(headers.get("Authorization"))
    assert verify("me/repo").ok and set(logins) == {None}
    assert "HF_HUB_DISABLE_IMPLICIT_TOKEN" in failure(run, "upload", "character", "me/repo")
    assert upload("character", "me/repo", token=hub.server.token).ok


@pytest.mark.slow
def test_a_cards_examples_load_the_branch_that_it_is_on(hub, model, tmp_path):
    pack(model, tmp_path / "bundle")
    upload("character", "me/repo")
    upload(tmp_path / "bundle", "me/repo", revision="v2")
    text = hub.files(ref="v2")["README.md"].decode()
    assert text.count("from_pretrained(") == text.count('from_pretrained(repo, revision="v2", ') == 2
    assert list(map(len, examples_in(text))) == [0, 1]
    upload("hf://me/repo@v2", "me/copy")
    text = hub.files("me/copy")["README.md"].decode()
    assert "revision" not in text and "me/repo" not in text


def test_a_stock_models_card_asks_for_transformers_5(tmp_path):
    pack(write_source(tmp_path / "source", FIRST), tmp_path / "bundle", stock=True)
    text = (tmp_path / "bundle/README.md").read_text("utf-8")
    assert "transformers 5 or later" in text and "4.57" not in text

"""Tokens, scopes and owners: who gets in, what each may do, and that nobody learns of another's prompt."""

import contextlib
import os
import resource
import stat

import pytest
from dsctl import BAD_REQUEST, UNAUTHORIZED, Dsctl
from harness import ENDLESS, RpcError, wait_until
from jobs import bits, cached, job, prefilled, wait_for_state, words
from test_lifecycle import failure_of

SECRET = job(words(1, 100))
STRANGER = 54321  # a uid and a gid that are not ours
LEAST_SCOPE = {
    "read": {"hello", "status", "tokenize", "detokenize", "render", "queue", "cache.list"},
    "use": {"score", "generate", "submit", "poll", "cancel", "cache.pin", "cache.unpin", "cache.drop", "cache.warm"},
    "admin": {"token.create", "token.list", "token.revoke", "token.group", "reload", "shutdown"},
}


def holder(daemon, token):
    client = daemon.connect(hello=False)
    client.call("hello", token=token, client="tool")
    return client


def newcomer(daemon, name, **options):
    return holder(daemon, daemon.connect().call("token.create", name=name, **options)["token"])


def is_refused(daemon, **hello):
    return daemon.connect(hello=False).refusal("hello", **hello).code == "unauthorized"


def what_it_tells(result):
    return {key: value for key, value in result.items() if key.startswith("cache_") or key in ("usage", "tokens")}


def test_each_method_needs_its_scope(daemon, client):
    assert set(client.call("hello", token=daemon.token)["methods"]) == set().union(*LEAST_SCOPE.values())
    allowed = set()
    for scope, methods in LEAST_SCOPE.items():
        allowed |= methods
        caller = newcomer(daemon, f"may-{scope}", scope=scope)
        for method in set().union(*LEAST_SCOPE.values()):
            assert caller.refusal(method, unheard_of=1).code == ("invalid" if method in allowed else "unauthorized")
        if scope != "admin":
            caller.notify("shutdown")
        assert caller.call("status")["state"] == "ready"


def test_an_owner_learns_nothing_of_anothers_jobs_or_checkpoints(daemon, client):
    alice, bob = newcomer(daemon, "alice"), newcomer(daemon, "bob")
    first = alice.call("generate", **SECRET)
    checkpoint = alice.call("cache.list")["entries"][0]["id"]
    running = alice.submit(**ENDLESS, poll=True, supersede="key")
    for other in (bob, client):
        assert other.call("queue")["jobs"] == other.call("queue", recent=True)["jobs"] == []
        assert other.call("cache.list")["entries"] == []
        for method in ("poll", "cancel"):
            assert str(other.refusal(method, job=running)) == f"not_found: no job {running}"
        for method in ("cache.pin", "cache.unpin", "cache.drop", "cache.warm"):
            assert other.refusal(method, id=checkpoint).code == "not_found"
        assert other.call("cache.drop", all=True)["count"] == 0
    assert what_it_tells(bob.call("generate", **SECRET, supersede="key")) == what_it_tells(first)
    assert checkpoint not in [entry["id"] for entry in bob.call("cache.list")["entries"]]
    assert not {"totals", "cache", "pages"} & set(bob.call("status"))
    assert set(bob.call("status")["experts"]) == {"layers", "host_bytes", "cache_bytes", "moving"}
    assert "totals" in newcomer(daemon, "monitor", scope="read", owner="owner").call("status")

    again = newcomer(daemon, "alices-editor", owner="alice")
    assert prefilled(again.call("generate", **SECRET)) == 1
    assert again.call("cancel", job=running) == {}


def test_jobs_of_two_owners_that_arrive_together_share_no_prefix(start):
    daemon = start("llama", chunk=16, slots=2)
    owners = [newcomer(daemon, name) for name in ("alice", "bob")]
    requests = [owner.send("generate", **job(words(2, 400), 1)) for owner in owners]
    assert [cached(owner.result(request)) for owner, request in zip(owners, requests, strict=True)] == [0, 0]


def test_a_cache_group_shares_checkpoints_but_not_jobs_and_outlives_a_restart(start):
    daemon = start("llama")
    admin = daemon.connect()
    tokens = {name: admin.call("token.create", name=name)["token"] for name in ("alice", "bob", "team")}
    alice, bob = holder(daemon, tokens["alice"]), holder(daemon, tokens["bob"])
    alice.call("generate", **job(words(3, 50)))
    for name in ("alice", "bob"):
        admin.call("token.group", owner=name, group="team")
    assert admin.refusal("token.group", owner="alcie", group="team").code == "not_found"
    assert bob.call("cache.list")["entries"] == [], "what she had before stays hers"
    wanted = alice.call("generate", **SECRET)
    assert bob.call("queue", recent=True)["jobs"] == []
    daemon.stop()

    daemon = start("llama")
    bob = holder(daemon, tokens["bob"])
    got = bob.call("generate", **SECRET)
    assert prefilled(got) == 1 and bits(got) == bits(wanted)
    assert cached(holder(daemon, tokens["team"]).call("generate", **SECRET)) == 0, "an owner is no group"
    daemon.connect().call("token.group", owner="bob")
    assert bob.call("cache.list")["entries"] == []


def test_revoking_ends_that_tokens_jobs_and_calls_and_no_others(start):
    daemon = start(slots=1)
    admin = daemon.connect()
    token = admin.call("token.create", name="lost", owner="alice")["token"]
    lost, kept = holder(daemon, token), newcomer(daemon, "kept", owner="alice")
    streamed = lost.submit(**ENDLESS)
    wait_for_state(lost, streamed, "decode")
    survivor = kept.submit(**ENDLESS, poll=True)
    calls = [lost.send("generate", **ENDLESS), lost.send("poll", job=survivor, after=1 << 40, wait_ms=600000)]
    polled = lost.submit(**ENDLESS, poll=True)
    assert lost.refusal("hello", token=daemon.token).code == "invalid", "its jobs would escape"

    admin.call("token.revoke", name="lost")
    assert lost.events(streamed)[-1]["code"] == "unauthorized"
    for call in calls:
        with pytest.raises(RpcError, match="^unauthorized: "):
            lost.result(call)
    assert lost.refusal("poll", job=polled).code == "unauthorized" and not lost.pending_events[streamed]
    wait_until(lambda: [row["job"] for row in kept.call("queue")["jobs"]] == [survivor])
    assert is_refused(daemon, token=token)
    kept.close()
    daemon.stop()
    assert is_refused(start("llama"), token=token)


def test_a_change_of_others_access_spares_a_readers_calls(start):
    daemon = start("llama", ready=False)
    admin, reader = daemon.connect(), newcomer(daemon, "reader", scope="read")
    call = reader.send("tokenize", text="some words " * 100000)
    reader.call("status")
    admin.call("token.group", owner="owner", group="team")
    assert reader.result(call)["tokens"]


def test_no_file_and_no_listing_holds_a_token(start, home):
    daemon = start("llama")
    token = daemon.connect().call("token.create", name="alice")["token"]
    holder(daemon, token).call("generate", prompt="a secret", max_tokens=1)
    assert is_refused(daemon, token=token[:-1]) and token not in str(daemon.connect().call("token.list"))
    daemon.stop()
    assert not any(token.encode() in path.read_bytes() for path in home.path.rglob("*") if path.is_file())
    assert 'client="tool" owner=alice ' in daemon.stderr and "secret" not in daemon.stderr
    assert stat.S_IMODE((home.state_dir / "tokens").stat().st_mode) == 0o600


def test_a_token_may_come_with_as_much_as_its_file_could_hold(daemon, client):
    assert client.call("hello", token=daemon.token.center(4096))["scope"] == "admin"
    assert client.refusal("hello", token=daemon.token.center(4097)).code == "unauthorized"


def test_a_damaged_store_stops_the_start_and_is_left_alone(start, home):
    home.state_dir.mkdir(parents=True)
    (store := home.state_dir / "tokens").write_text(text := "dsd-tokens 1\ntoken alice\n")
    assert f"{store}: line 2" in failure_of(start("llama", ready=False))
    assert store.read_text() == text


def test_on_a_full_disk_no_token_is_made_and_a_revoked_one_still_ends(start):
    daemon = start("llama")
    admin, alice = daemon.connect(), newcomer(daemon, "alice")
    saved = (daemon.state_dir / "tokens").read_text()
    limits = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (0, limits[1]))
    assert "cannot write" in admin.refusal("token.create", name="bob").message
    assert "cannot write" in admin.refusal("token.revoke", name="first").message
    assert "a restart will undo it" in admin.refusal("token.revoke", name="alice").message
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, limits)
    assert alice.refusal("status").code == "unauthorized"
    assert [row["name"] for row in daemon.connect().call("token.list")["tokens"]] == ["first"]
    assert (daemon.state_dir / "tokens").read_text() == saved and not list(daemon.state_dir.glob("token*.*"))


def test_a_second_daemon_on_one_state_directory_changes_no_tokens(start, home):
    start("llama")
    second = start("llama", socket=home.path / "second.sock", cache_disk=0)
    assert "another dsd" in second.connect().refusal("token.create", name="alice").message


def test_admission_by_uid_is_opt_in_and_never_excuses_a_wrong_token(daemon, start, build, home):
    assert is_refused(daemon)
    admitting = start("llama", admit_users=f"{STRANGER}, {os.geteuid()}:READ")
    hello = admitting.connect(hello=False).call("hello")
    assert (hello["owner"], hello["scope"]) == ("owner", "read")
    assert all(is_refused(admitting, token=token) for token in ("wrong", "", 7, []))
    admitting.token_file.unlink()
    dsctl = Dsctl(build, home)
    assert dsctl.json("status")["state"] == "ready"
    dsctl("status", "--token-file", admitting.token_file, status=UNAUTHORIZED)


@contextlib.contextmanager
def as_stranger(gid):
    ours = os.getegid()
    try:
        os.setegid(gid)
        os.seteuid(STRANGER)
    except OSError:
        pytest.skip("only root can act as another user")
    try:
        yield
    finally:
        os.seteuid(os.getuid())
        os.setegid(ours)


def test_the_sockets_group_may_connect_and_each_user_is_an_owner(start, home):
    with as_stranger(STRANGER):
        pass
    home.path.chmod(0o711)
    daemon = start("llama", socket=home.path / "shared/dsd.sock", socket_group=STRANGER, admit_users=STRANGER)
    with as_stranger(STRANGER + 1), pytest.raises(PermissionError):
        daemon.connect(hello=False)
    with as_stranger(STRANGER):
        stranger = daemon.connect(hello=False)
    assert stranger.call("hello")["owner"] == f"uid:{STRANGER}" and is_refused(daemon)
    daemon.connect().call("generate", **SECRET)
    assert cached(stranger.call("generate", **SECRET)) == 0


def test_a_group_that_cannot_reach_the_socket_or_does_not_exist_is_named(start):
    assert 'no group "no-such"' in failure_of(start("llama", ready=False, socket_group="no-such"))
    assert 'no user "no-such"' in failure_of(start("llama", ready=False, admit_users="no-such"))
    daemon = start("llama", socket_group=os.getegid())
    assert stat.S_IMODE(daemon.socket.stat().st_mode) == 0o660
    wait_until(lambda: "cannot pass through" in daemon.stderr)


def test_a_file_that_takes_a_new_token_is_made_private(start, build, home):
    daemon = start("llama")
    with (path := home.path / "alice.token").open("w") as file:
        path.chmod(0o644)
        with Dsctl(build, home).spawn("token", "create", "alice", stdout=file) as process:
            assert process.wait() == 0
    assert stat.S_IMODE(path.stat().st_mode) == 0o600 and holder(daemon, path.read_text()).call("status")


def test_dsctl_creates_lists_groups_and_revokes(start, build, home):
    daemon, dsctl = start("llama"), Dsctl(build, home)
    token = dsctl("token", "create", "alice").out.strip()
    (file := home.path / "her token").write_text(f'\ufeff "{token}"\r\n')
    assert dsctl.json("token", "create", "monitor", "--scope", "read", "--owner", "owner")["scope"] == "read"
    for name in ("alice", "first", "owner", "two words"):
        dsctl("token", "create", name, status=BAD_REQUEST)
    dsctl("token", "group", "alice", "team")
    dsctl("token", "group", "uid:7", "team")
    rows = [(row["name"], row["owner"], row["scope"], row["group"]) for row in dsctl.json("token", "list")["tokens"]]
    assert rows == [
        ("first", "owner", "admin", None),
        ("alice", "alice", "use", "team"),
        ("monitor", "owner", "read", None),
    ]
    assert "uid:7" in dsctl("token", "list").out

    assert "ready" in dsctl("--token-file", file, "status").out
    assert "scope admin" in dsctl("--token-file", file, "stop", status=UNAUTHORIZED).err
    dsctl("token", "revoke", "alice")
    dsctl("token", "revoke", "alice", status=BAD_REQUEST)
    dsctl("--token-file", file, "status", status=UNAUTHORIZED)

    old = daemon.token
    assert str(daemon.token_file) in dsctl("token", "revoke", "first").out
    assert is_refused(daemon, token=old) and dsctl.json("status")["state"] == "ready"

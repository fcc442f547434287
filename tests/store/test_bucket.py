"""A store in a bucket of a real S3 server."""

import contextlib
import os
import pickle
import secrets
import subprocess
import sys
import traceback

import pytest

import sbcray
from benchmarks import minio, toys
from sbcray import SBCError
from sbcray.generators import Posterior
from sbcray.store import bucket
from sbcray.store.location import folder_at
from sbcray.store.manifest import Manifest
from sbcray.store.writer import Writer, writing
from tests.conftest import need, run
from tests.store.kills import assert_same, generator, survives_kills

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    need(minio.PROGRAM, "MinIO, which `make minio` installs")
    with minio.MinIO(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def store(server, scripts, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    scripts.environment = server.applied_to(scripts.environment)
    monkeypatch.chdir(scripts.folder)
    return f"s3://bucket/{secrets.token_hex(4)}/a study"


def objects(store):
    folder = folder_at(store)
    top = folder.sizes()
    inner = [f"{name}/{file}" for name in top if "." not in name for file in folder.sizes(name)]
    return {path: folder.read(path) for path in [*inner, *(name for name in top if "." in name)]}


@pytest.mark.ci
def test_a_study_runs_resumes_loads_and_saves_with_nothing_on_disk(store, scripts):
    first = run(generator, toys.exact, 5, store=store)
    results = run(generator, toys.exact, 9, store=store + "/")
    assert results.fits[:5].equals(first.fits)
    expected = run(generator, toys.exact, 9)
    results.save(store + " saved")
    for found in (
        sbcray.load(store),
        sbcray.load(store + " saved"),
        pickle.loads(pickle.dumps(results)),
    ):
        assert_same(found, expected)
    with pytest.raises(SBCError, match="already a store"):
        results.save(store)
    assert not list(scripts.folder.iterdir())
    assert "writer.lock" not in objects(store)


def test_a_copy_of_the_objects_is_a_store_on_disk(store, tmp_path):
    def more(draw, observed, rng):
        return {"y": rng.normal(draw["mu"], 1, 2)}

    posterior = Posterior(toys.exact, {"y": [0.0, 1.0]}, more)
    results = run(posterior, toys.exact, 3, store=store)
    for path, content in objects(store).items():
        (tmp_path / "copy" / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "copy" / path).write_bytes(content)
    assert len(list((tmp_path / "copy/cache").iterdir())) == 1
    assert run(posterior, toys.exact, 4, store=tmp_path / "copy").fits[:3].equals(results.fits)


def test_the_command_line_takes_a_bucket(store, scripts):
    scripts.write(
        "study.py",
        """
        import sbcray
        from benchmarks.toys import exact, normal

        study = sbcray.Study(normal, exact, seed=1)
        """,
    )
    command = sys.executable, "-m", "sbcray"
    ran = scripts.output(*command, "run", "study.py", "-n", 30, "--workers", 0, "--store", store)
    assert scripts.output(*command, "summary", store) == ran
    assert len(sbcray.load(store).fits) == 30


def test_what_is_no_store_is_named_and_left_alone(store):
    with pytest.raises(SBCError, match=f"There is no store at {store}"):
        sbcray.load(store)
    with pytest.raises(SBCError, match=r"s3://absent/study cannot be read.*NoSuchBucket"):
        sbcray.Study(toys.normal, toys.exact, store="s3://absent/study")
    folder_at(store).write("thesis/one.tex", b"mine")
    with pytest.raises(SBCError, match=r'not an sbcray store.*"thesis"'):
        run(toys.normal, toys.exact, 1, store=store)
    assert objects(store) == {"thesis/one.tex": b"mine"}


def test_lost_and_changed_objects_are_named_and_mended(store, caplog):
    expected = run(generator, toys.exact, 4)
    run(generator, toys.exact, 4, store=store)
    folder = folder_at(store)
    path = f"stats/{next(iter(folder.sizes('stats')))}"
    folder.write(path, folder.read(path)[::-1])
    folder.remove("manifest.json")
    with pytest.raises(SBCError, match=f"{store}/{path} is damaged"):
        sbcray.load(store)
    assert "manifest.json is missing" in caplog.text
    assert_same(run(generator, toys.exact, 4, store=store), expected)


def test_a_second_writer_is_refused_and_a_reader_is_not(store, monkeypatch):
    monkeypatch.setattr(bucket, "RENEW_SECONDS", 0.2)
    monkeypatch.setattr(bucket, "CLAIM_SECONDS", 600)
    run(toys.normal, toys.exact, 3, store=store)
    with writing(store, Manifest(1)) as writer:
        with pytest.raises(SBCError, match="Another run is writing"):
            run(toys.normal, toys.exact, 5, store=store)
        assert len(sbcray.load(store).fits) == 3
        writer.commit()
    assert len(run(toys.normal, toys.exact, 5, store=store).fits) == 5


def test_a_dead_writers_claim_ends(store, scripts, monkeypatch):
    script = scripts.write(
        "script.py",
        """
        import sys
        from sbcray.store.manifest import Manifest
        from sbcray.store.writer import writing

        with writing(sys.argv[1], Manifest(1)):
            print("writing", flush=True)
            input()
        """,
    )
    with scripts.start(sys.executable, script, store, stdin=subprocess.PIPE) as writer:
        assert writer.stdout.readline() == "writing\n"
        writer.kill()
    assert "writer.lock" in objects(store)
    monkeypatch.setattr(bucket, "CLAIM_SECONDS", 2)
    assert len(run(toys.normal, toys.exact, 3, store=store).fits) == 3


@pytest.mark.parametrize("successor_is_done", [False, True])
def test_a_writer_that_only_seemed_dead_changes_nothing(store, monkeypatch, successor_is_done):
    run(toys.normal, toys.exact, 3, store=store)
    monkeypatch.setattr(bucket, "CLAIM_SECONDS", 0)
    with writing(store, Manifest(1)) as stalled, contextlib.ExitStack() as stack:
        if successor_is_done:
            run(toys.normal, toys.exact, 6, store=store)
        else:
            stack.enter_context(writing(store, Manifest(1)))
        before = objects(store)
        with pytest.raises(SBCError, match="Another run has taken over"):
            stalled.commit()
        assert objects(store) | {"writer.lock": None} == before | {"writer.lock": None}


def test_a_takeover_between_a_writers_look_and_its_write_is_noticed(store, monkeypatch):
    monkeypatch.setattr(bucket, "CLAIM_SECONDS", 0)
    with writing(store, Manifest(1)) as stalled:
        looked = stalled.folder._head("manifest.json")
        with writing(store, Manifest(1)):
            assert not stalled.folder._swap("manifest.json", b"stale", looked, stalled.folder._mark)
    assert sbcray.load(store).fits.empty


def test_a_write_that_is_repeated_after_a_lost_answer_counts_as_done(store):
    folder = folder_at(store)
    assert folder._swap("writer.lock", b"one", None, "mine")
    assert folder._swap("writer.lock", b"one", None, "mine")
    assert not folder._swap("writer.lock", b"one", None, "theirs")
    assert not folder._swap("writer.lock", b"two", None, "mine")


def test_a_run_stops_with_the_server_and_the_same_call_carries_on(store, server, monkeypatch):
    before, commit = run(generator, toys.exact, 3, store=store), Writer.commit

    def then_stop(writer):
        commit(writer)
        server.stop()

    monkeypatch.setattr(bucket.Bucket, "commit_seconds", 0)
    monkeypatch.setattr(bucket, "CLAIM_SECONDS", 0)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    with monkeypatch.context() as patch:
        patch.setattr(Writer, "commit", then_stop)
        try:
            with pytest.raises(SBCError, match=r"cannot be written: .*the same call will carry on"):
                run(generator, toys.exact, 12, store=store)
        finally:
            server.stop()
            server.start()
    assert 3 < len(sbcray.load(store).fits) < 12
    resumed = run(generator, toys.exact, 12, store=store)
    assert resumed.fits[:3].equals(before.fits)
    assert_same(resumed, run(generator, toys.exact, 12))


def test_kill_9_at_any_moment_loses_nothing_that_a_reader_saw(store, scripts, monkeypatch):
    monkeypatch.setattr(bucket, "CLAIM_SECONDS", 0)
    survives_kills(scripts, store, kills=int(os.environ.get("KILLS", 5)), longest=0.6)


def test_credentials_reach_no_store_log_report_or_pickle(store, server, scripts):
    """Every log is on, and the claim is renewed during fits, whose output is stored."""
    (server.folder / "credentials").write_text(
        f"[mine]\naws_access_key_id = {server.key}\naws_secret_access_key = {server.secret}\n"
    )
    del scripts.environment["AWS_ACCESS_KEY_ID"], scripts.environment["AWS_SECRET_ACCESS_KEY"]
    scripts.environment |= {"AWS_PROFILE": "mine", "STORE": store}
    printed = scripts.run("""
        import logging, os, pickle, sys, time
        import sbcray
        from benchmarks.toys import exact, normal
        from sbcray.store import bucket

        def slow(data, rng):
            time.sleep(0.1)
            return exact(data, rng)

        logging.basicConfig(level=logging.DEBUG, stream=sys.stdout)
        bucket.RENEW_SECONDS = 0.02
        study = sbcray.Study(normal, slow, store=os.environ["STORE"])
        results = study.run(5, workers=0)
        results.report("report.html")
        print(results, pickle.dumps([study, results]))
    """)
    assert "DEBUG" in printed
    report = (scripts.folder / "report.html").read_bytes()
    for content in [printed.encode(), report, *objects(store).values()]:
        assert server.key.encode() not in content
        assert server.secret.encode() not in content


def test_wrong_credentials_are_named_and_not_quoted(store, server, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", wrong := secrets.token_hex(8))
    with pytest.raises(SBCError, match="SignatureDoesNotMatch") as raised:
        sbcray.load(store)
    text = "".join(traceback.format_exception(raised.value))
    assert server.key not in text
    assert wrong not in text

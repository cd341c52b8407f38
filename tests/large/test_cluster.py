"""Real Rays on this machine. Each test starts one, so there are few."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from helpers import AUTO, FOREST, QUICK, SMALL_NODE, TABPET, child_environment, mixed_table
from numpy.testing import assert_array_equal

from tabgrove import (
    AutoRegressor,
    DeepForestRegressor,
    InputError,
    InputWarning,
    NODERegressor,
    OptunaSearch,
    TabPETRegressor,
    load,
)
from tabgrove.neural.family import NeuralFamily
from tabgrove.runtime import cluster
from tabgrove.runtime.clock import Deadline
from tabgrove.table.table import Table

X, SIGNAL = mixed_table()


@pytest.fixture
def watched(tmp_path, monkeypatch):
    """Every new Python is kept from other hosts, and must not have tried to reach one."""
    log, home, hook = tmp_path / "network.log", tmp_path / "home", Path(__file__).parent / "offline"
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("NETWORK_LOG", str(log))
    monkeypatch.setenv("PYTHONPATH", f"{hook}{os.pathsep}{child_environment()['PYTHONPATH']}")
    yield
    lines = log.read_text().splitlines()
    assert any("default_worker.py" in line for line in lines)  # Ray's processes had the hook
    assert [line for line in lines if line.startswith("blocked")] == []
    assert not list(home.iterdir())


@pytest.fixture
def two_nodes(watched, monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    cluster.keep_token_in_memory()
    import ray
    from ray.cluster_utils import Cluster

    sizes = {"num_cpus": 1, "object_store_memory": 2**27}
    with cluster.without_usage_reporter():
        nodes = Cluster(initialize_head=True, head_node_args=sizes | {"include_dashboard": False})
    try:
        nodes.add_node(**sizes)
        joined = NODERegressor(**QUICK, cluster=nodes.address).fit(X, SIGNAL)
        assert_array_equal(joined.predict(X), NODERegressor(**QUICK).fit(X, SIGNAL).predict(X))
        assert not ray.is_initialized()
        with cluster.connected(nodes.address, 1):
            yield ray
    finally:
        nodes.shutdown()


def test_work_on_a_cluster_equals_local_work(request, tmp_path, monkeypatch, run):
    def results():
        models = [
            NODERegressor(**QUICK | {"n_bags": 4}),
            DeepForestRegressor(**FOREST | {"n_bags": 1}),
            AutoRegressor(**AUTO),
        ]
        search = OptunaSearch(
            DeepForestRegressor(**FOREST), n_trials=4, cv=2, random_state=0, verbose=0
        )
        found = [model.fit(X, SIGNAL).predict(X) for model in models]
        found += [models[0].history_["val_score"], search.fit(X, SIGNAL).trials_["score"]]
        return [*found, run("predict m new.parquet --stream").out]

    run(f"fit train.csv --target answer --out m {SMALL_NODE}")
    local = results()
    ray, stored, n_calls = request.getfixturevalue("two_nodes"), [], []
    put, call = ray.put, cluster.Cluster.call
    monkeypatch.setattr(ray, "put", lambda value: stored.append(type(value)) or put(value))
    monkeypatch.setattr(cluster.Cluster, "call", lambda *given: n_calls.append(1) or call(*given))
    for found, expected in zip(results(), local, strict=True):
        assert_array_equal(found, expected)
    assert len(n_calls) > 4 + 4 + 4 + 4 + 1

    patience_ends = time.time() + 120

    def score_or_die(model, _, y):
        """The first worker to come here dies. Each leaves the name of its node."""
        (tmp_path / f"node-{ray.get_runtime_context().get_node_id()}").touch()
        # Bags are so quick that one node could do them all while the other's worker starts.
        while len(list(tmp_path.glob("node-*"))) < 2 and time.time() < patience_ends:
            time.sleep(0.05)
        try:
            os.close(os.open(tmp_path / "died", os.O_CREAT | os.O_EXCL))
        except FileExistsError:
            return -abs(model.predict(None) - y).mean()
        os._exit(1)

    stored.clear()
    survivor = NODERegressor(**QUICK | {"n_bags": 8}, scoring=score_or_die).fit(X, SIGNAL)
    assert survivor.n_bags_ == 8
    assert (tmp_path / "died").exists()
    assert len(list(Path(tmp_path).glob("node-*"))) == 2
    assert stored.count(Table) == 1
    with pytest.raises(InputError, match="cannot score"):
        NODERegressor(**QUICK, scoring="roc_auc").fit(X, SIGNAL)

    def deadly_to_workers(driver=os.getpid()):  # noqa: B008
        return "done" if os.getpid() == driver else os._exit(1)

    monkeypatch.setattr(cluster, "_RETRIES", 0)
    with pytest.warns(InputWarning, match="WorkerCrashedError.*done here"):
        assert cluster.Cluster(ray).call(deadly_to_workers, None) == "done"


@pytest.fixture
def counted_gpus(watched, monkeypatch):
    """A Ray with more cores than GPUs. It only counts them, so they need not exist."""
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    cluster.keep_token_in_memory()
    import ray

    with cluster.without_usage_reporter(), cluster._on_loopback():
        ray.init("local", num_cpus=4, num_gpus=3, include_dashboard=False, log_to_driver=False)
    yield ray
    ray.shutdown()


def test_each_free_gpu_gets_one_lasting_process(counted_gpus, tmp_path, monkeypatch):
    ray, traces = counted_gpus, tmp_path / "traces"
    traces.mkdir()
    held_by_others = ray.util.placement_group([{"GPU": 1}])
    ray.get(held_by_others.ready())

    def trace():
        (traces / f"{os.getpid()} {os.environ.get('CUDA_VISIBLE_DEVICES', '')}").touch()

    def traced_score(model, _, y):
        trace()
        return -abs(model.predict(None) - y).mean()

    def places_since_last_look():
        found = {tuple(each.name.split()) for each in traces.iterdir()}
        for each in traces.iterdir():
            each.unlink()
        return found

    def fitted(kind, **settings):
        return kind(**settings, scoring=traced_score).fit(X, SIGNAL).predict(X)

    jobs = [
        (NODERegressor, QUICK | {"n_bags": 4}),
        (NODERegressor, QUICK | {"n_bags": 1}),
        (TabPETRegressor, TABPET | {"n_bags": 1, "max_epochs": 1, "alpha": "auto"}),
    ]
    local = [fitted(kind, **settings) for kind, settings in jobs]
    places_since_last_look()
    monkeypatch.setattr(NeuralFamily, "trains_on_gpu", lambda _: True)  # but they take the CPU
    with cluster.connected("local", 1, on_gpu=True):
        deadline = Deadline.after(1000)
        put_off = cluster.warm_up(bool, lambda: trace() or time.sleep(1), deadline)
        assert put_off.end >= deadline.end + 1
        processes = places_since_last_look()
        assert len(processes) == len({gpu for _, gpu in processes}) == 2
        for (kind, settings), wanted in zip(jobs, local, strict=True):
            assert_array_equal(fitted(kind, **settings), wanted)
            places = places_since_last_look()
            assert places == processes if settings["n_bags"] > 1 else places <= processes
        cluster.call(trace)  # as a forest of the same blend would be
        assert [len(place) for place in places_since_last_look()] == [1]
    assert ray.get(ray.util.placement_group([{"GPU": 2}]).ready(), timeout=60)


def test_a_cluster_takes_no_number_for_its_gpu():
    with pytest.raises(InputError, match=r"names one GPU.*Use device='cuda'"):
        NODERegressor(**QUICK, device="cuda:1", cluster="local").fit(X, SIGNAL)


def test_a_local_ray_asks_no_other_host_and_leaves_the_home_folder_alone(run, watched):
    line = "fit train.csv --target answer --model deep-forest --set n_trees=3 --set n_bags=2"
    run(f"{line} --out here")
    command = [
        sys.executable,
        "-m",
        "tabgrove",
        *line.split(),
        "--cluster",
        "local",
        "--out",
        "ray",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert_array_equal(load("ray").predict_proba(X), load("here").predict_proba(X))


def test_a_local_ray_listens_on_loopback_and_compiles_outside_the_limit(watched, tmp_path):
    def compile_slowly():
        if not (mark := tmp_path / f"compiled-{os.getpid()}").exists():
            time.sleep(2)
            mark.touch()

    with cluster.connected("local", 1):
        sockets = [x for own in psutil.Process().children(True) for x in own.net_connections()]
        listening = {x.laddr.ip for x in sockets if x.status == psutil.CONN_LISTEN}
        assert listening
        assert all(ip.endswith(("127.0.0.1", "::1")) for ip in listening)
        deadline = Deadline.after(1000)
        assert cluster.warm_up(compile_slowly, None, deadline).end >= deadline.end + 2
        next(tmp_path.glob("compiled-*")).unlink()  # as if the worker were new
        sent = Deadline.after(1000)
        assert cluster.call(sent.seconds_left, None, compile_slowly) >= sent.seconds_left() + 1.9


def test_a_cluster_that_cannot_be_joined_is_named(monkeypatch):
    import ray

    def refuse(address, **_):
        raise ConnectionError(address)

    monkeypatch.setattr(ray, "init", refuse)
    with pytest.raises(InputError, match="cluster='head:1' cannot be joined"):
        NODERegressor(**QUICK, cluster="head:1").fit(X, SIGNAL)


def test_nothing_starts_a_ray_or_opens_a_socket_unasked(monkeypatch):
    import ray

    monkeypatch.setattr(ray, "init", lambda *_, **__: pytest.fail("a Ray was started"))
    monkeypatch.setattr(socket.socket, "__init__", lambda *_: pytest.fail("a socket was opened"))
    assert NODERegressor(**QUICK).fit(X, SIGNAL).score(X, SIGNAL) > 0.9

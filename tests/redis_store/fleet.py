"""A Cluster, and a primary and replica under Sentinel."""

import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support import RedisServer, Server, find_program, free_port, wait_until


def ask(server, *words):
    return server.client.execute_command(*words)


@contextmanager
def cluster():
    """The URL of three primaries, and the servers."""
    with ExitStack() as running:
        nodes, buses = [], []
        for epoch, slots in enumerate([(0, 5460), (5461, 10922), (10923, 16383)], 1):
            bus = free_port()
            options = ("--cluster-enabled", "yes", "--cluster-port", bus)
            node = running.enter_context(RedisServer("redis-server", *options))
            ask(node, "CLUSTER", "SET-CONFIG-EPOCH", epoch)
            ask(node, "CLUSTER", "ADDSLOTSRANGE", *slots)
            for other, other_bus in zip(nodes, buses, strict=True):
                ask(node, "CLUSTER", "MEET", "127.0.0.1", other.port, other_bus)
            nodes.append(node)
            buses.append(bus)
        wait_until(
            lambda: all(b"cluster_state:ok" in ask(node, "CLUSTER", "INFO") for node in nodes),
            "the Cluster to form",
        )
        yield "redis+cluster://" + ",".join(f"127.0.0.1:{node.port}" for node in nodes), nodes


def move_slot_of(key, source, target, bystander):
    """Moves a key's slot as `redis-cli` does."""
    slot, target_id = ask(source, "CLUSTER", "KEYSLOT", key), ask(target, "CLUSTER", "MYID")
    ask(target, "CLUSTER", "SETSLOT", slot, "IMPORTING", ask(source, "CLUSTER", "MYID"))
    ask(source, "CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
    for held in ask(source, "CLUSTER", "GETKEYSINSLOT", slot, 1000):
        ask(source, "MIGRATE", "127.0.0.1", target.port, held, 0, 30_000)
    for node in (target, source, bystander):
        ask(node, "CLUSTER", "SETSLOT", slot, "NODE", target_id)


@contextmanager
def watched():
    """The URL of a Sentinel, its primary, and the replica."""
    with ExitStack() as running:
        options = ("--repl-diskless-sync-delay", 0)
        primary = running.enter_context(RedisServer("redis-server", *options))
        options = ("--replicaof", "127.0.0.1", primary.port)
        replica = running.enter_context(RedisServer("redis-server", *options))
        wait_until(lambda: replica.client.info()["master_link_status"] == "up", "replication")
        port, directory = free_port(), running.enter_context(tempfile.TemporaryDirectory())
        config = Path(directory, "sentinel.conf")
        config.write_text(
            f"bind 127.0.0.1\nport {port}\n"
            f"sentinel monitor limits 127.0.0.1 {primary.port} 1\n"
            "sentinel down-after-milliseconds limits 2000\n"
        )
        command = [find_program("redis-server"), config, "--sentinel"]
        sentinel = running.enter_context(Server(command, port, cwd=directory))
        wait_until(lambda: "+slave" in sentinel.output(), "Sentinel to find the replica")
        yield f"redis+sentinel://127.0.0.1:{port}/limits", primary, replica

import shutil
from contextlib import closing, suppress

import pytest
import zmq
from toy_nodes import Echo

from stream_lv.errors import InputError
from stream_lv.runtime.distributed.keys import make_keys
from stream_lv.runtime.distributed.worker_pools import open_worker_pool
from stream_lv.runtime.network import Address, CurveKeys, Network
from stream_lv.runtime.topics import TopicPublisher, TopicSubscriber


def test_only_a_listed_key_receives(keys_directory, untrusted_keys):
    with TopicPublisher("127.0.0.1:0", keys_directory / "server") as publisher:
        publisher.publish("a", lambda: Echo(1), every_s=0.05)
        with (
            TopicSubscriber(publisher.address.removeprefix("server@"), "a", Echo) as keyless,
            TopicSubscriber(publisher.address, "a", Echo, untrusted_keys) as unlisted,
            TopicSubscriber(publisher.address, "a", Echo, keys_directory / "scanner") as listed,
        ):
            assert listed.receive(10) == Echo(1)
            assert (keyless.receive(0.5), unlisted.receive(0.5)) == (None, None)


def test_only_a_listed_key_can_send(keys_directory, untrusted_keys):
    with closing(Network(keys_directory / "server")) as server, server.context.socket(zmq.PULL) as receiver:
        address = server.bind(receiver, "127.0.0.1")
        peers = (
            (None, Address(address.host, address.port)),
            (untrusted_keys, address),
            (keys_directory / "scanner", address),
        )
        delivered = []
        for keys, target in peers:
            with closing(Network(keys)) as peer, peer.context.socket(zmq.PUSH) as socket:
                peer.connect(socket, target)
                socket.send_string(str(keys))
                receiver.rcvtimeo = 10_000 if keys == keys_directory / "scanner" else 700
                with suppress(zmq.Again):
                    delivered.append(receiver.recv_string())
    assert delivered == [str(keys_directory / "scanner")]


def test_nothing_leaves_loopback_unencrypted(monkeypatch):
    # Loopback is made to count as another machine, so that a broken guard would still reach nobody.
    monkeypatch.setattr("stream_lv.runtime.network.is_loopback", lambda executor: False)
    with pytest.raises(InputError, match="stream-lv keys"):
        TopicPublisher("127.0.0.1:0")
    with Network().context.socket(zmq.PULL) as own:
        port = own.bind_to_random_port("tcp://127.0.0.1")
        with (
            pytest.raises(InputError, match="must use TLS"),
            open_worker_pool(0, f"tcp://127.0.0.1:{port}", None),
        ):
            pass
        with pytest.raises(InputError, match="stream-lv keys"):
            TopicSubscriber(f"127.0.0.1:{port}", "a", Echo)


def test_the_scheduler_refuses_another_authority(cluster, keys_directory, untrusted_keys, tmp_path):
    with open_worker_pool(0, cluster.address, keys_directory / "scanner"):
        pass
    keys = shutil.copytree(untrusted_keys, tmp_path / "keys")
    shutil.copyfile(keys_directory / "ca.pem", keys / "ca.pem")
    with pytest.raises(InputError, match="cannot reach"), open_worker_pool(0, cluster.address, keys):
        pass


def test_a_machine_can_be_added_but_keys_are_never_replaced(tmp_path):
    make_keys(tmp_path, ["a"])
    secret = CurveKeys.load_machine_keys(tmp_path / "a").secret
    make_keys(tmp_path, ["b"])
    assert set(CurveKeys.load_machine_keys(tmp_path / "a").allowed) == {"a", "b"}
    for name, message in ("A", "exists already"), ("../c", "cannot name"):
        with pytest.raises(InputError, match=message):
            make_keys(tmp_path, [name])
    assert CurveKeys.load_machine_keys(tmp_path / "a").secret == secret

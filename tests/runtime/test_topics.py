import threading
import time

import zmq
from toy_nodes import Echo

from stream_lv.runtime.network import CurveKeys
from stream_lv.runtime.status import GraphStatus
from stream_lv.runtime.topics import TopicPublisher, TopicSubscriber


def test_only_the_newest_message_is_built_and_only_for_a_subscriber():
    built = []

    def make(number):
        built.append(number)
        return Echo(number)

    with TopicPublisher() as publisher:
        publisher.publish("a", lambda: make(1))
        publisher.publish("b", lambda: make(2))
        publisher.publish("a", lambda: make(3))
        time.sleep(0.3)
        assert built == []
        for _ in range(2):
            with TopicSubscriber(publisher.address, "a", Echo) as subscriber:
                assert subscriber.receive(10) == Echo(3)
                assert subscriber.connected
    assert set(built) == {3}


def test_publish_never_blocks():
    busy, release = threading.Event(), threading.Event()

    def block_then_fail():
        busy.set()
        release.wait(30)
        raise RuntimeError("and then it fails")

    with TopicPublisher() as publisher, TopicSubscriber(publisher.address, "a", Echo) as subscriber:
        publisher.publish("a", block_then_fail)
        assert busy.wait(10)
        for number in range(1000):
            publisher.publish("a", lambda number=number: Echo(number))
        release.set()
        assert subscriber.receive(10) == Echo(999)


def test_no_message_is_built_for_an_inactive_subscriber(monkeypatch):
    monkeypatch.setattr("stream_lv.runtime.topics._HEARTBEAT_TIMEOUT_S", 0.4)
    built = []

    def make():
        built.append(GraphStatus(()))
        return built[-1]

    with (
        TopicPublisher() as publisher,
        TopicSubscriber(publisher.address, "status", GraphStatus) as subscriber,
    ):
        publisher.publish("status", make, every_s=0.01)
        assert subscriber.receive(30) is not None
        for _ in range(30):
            count = len(built)
            time.sleep(0.6)
            if len(built) == count:
                break
        assert len(built) == count
        for _ in range(100):
            subscriber.receive(0.3)
            if len(built) > count:
                break
        assert len(built) > count


def test_by_default_only_the_same_user_can_subscribe(tmp_path, monkeypatch):
    def set_user(name):
        monkeypatch.setattr("stream_lv.runtime.network.user_state_path", lambda *_, **__: tmp_path / name)

    set_user("owner")
    with TopicPublisher() as publisher, zmq.Context() as context, context.socket(zmq.SUB) as plain:
        publisher.publish("a", lambda: Echo(1), every_s=0.02)
        plain.linger = 0
        plain.subscribe(b"")
        plain.connect(f"tcp://{publisher.address}")
        with TopicSubscriber(publisher.address, "a", Echo) as owner:
            set_user("other")
            with TopicSubscriber(publisher.address, "a", Echo) as other:
                assert owner.receive(10) == Echo(1)
                assert (other.receive(0.5), other.connected, plain.poll(0)) == (None, False, 0)
    assert (tmp_path / "owner/loopback.key").stat().st_mode & 0o077 == 0


def test_knowing_the_public_key_is_not_enough_to_subscribe():
    with TopicPublisher() as publisher, zmq.Context() as context, context.socket(zmq.SUB) as other:
        publisher.publish("a", lambda: Echo(1), every_s=0.02)
        other.curve_publickey, other.curve_secretkey = zmq.curve_keypair()
        other.linger, other.curve_serverkey = 0, CurveKeys.load_user_keys().public
        other.subscribe(b"")
        other.connect(f"tcp://{publisher.address}")
        with TopicSubscriber(publisher.address, "a", Echo) as owner:
            assert owner.receive(10) == Echo(1)
            assert not other.poll(500)

"""`allow_hosts`, against servers of the test's own on loopback."""

import json
import tempfile
from ipaddress import ip_address
from pathlib import Path

import pytest

from hitl import Sandbox
from hitl.sandbox import egress
from tests.sandbox.support import confinement, python
from tests.support.programs import require

CLIENT = """
    import http.client, json, os, socket
    def fetch(how, place, path="/"):
        proxy = http.client.HTTPConnection(os.environ["https_proxy"].removeprefix("http://"))
        try:
            if how == "direct":
                proxy = http.client.HTTPConnection(place)
            if how == "tunnel":
                proxy.set_tunnel(place)
            proxy.request("GET", f"http://{place}{path}" if how == "plain" else path)
            return proxy.getresponse().status
        except OSError:
            return "failed"
    print(json.dumps([fetch(*each) for each in json.load(open("asks.json"))]))
"""


@pytest.fixture(autouse=True)
def names(monkeypatch):
    require("squid"), require("socat")
    with tempfile.NamedTemporaryFile("w") as file:
        file.write("127.0.0.1 localhost wiki.test a.shop.test shop.test other.test\n")
        file.write("127.0.0.2 b.shop.test\n")
        file.flush()
        Path(file.name).chmod(0o644)
        monkeypatch.setattr(egress, "HOSTS_FILE", file.name)
        yield


def visit(sandbox, asks):
    """`asks` maps (how, place) to what should come of it."""
    done = python(sandbox, CLIENT, files={"asks.json": json.dumps(list(asks))})
    assert done.stderr == ""
    assert dict(zip(asks, json.loads(done.stdout), strict=True)) == asks
    return done


def test_only_a_listed_name_and_port_is_reached_and_refusals_are_reported(box, serve):
    allowed, other = serve(), serve()
    listed = f"localhost:{allowed.port}"
    refused = [f"localhost:{other.port}", f"other.test:{allowed.port}", f"127.0.0.1:{allowed.port}"]
    done = visit(
        box(allow_hosts=[f" {listed.upper()} "]),
        {
            ("plain", listed): 200,
            ("tunnel", listed): 200,
            ("plain", listed, "/private"): 403,
            ("direct", refused[2]): "failed",
            **{("plain", place): 403 for place in refused},
            **{("tunnel", place): "failed" for place in refused},
        },
    )
    assert done.refused == tuple(refused)
    assert (allowed.visits, other.visits) == (["/", "/", "/private"], [])


def test_a_listed_name_with_an_internal_address_needs_that_address_listed_too(box, serve):
    one, two, unlisted = serve(), serve("127.0.0.2"), serve()
    hosts = [f"*.shop.test:{one.port}", f"*.shop.test:{two.port}", f"wiki.test:{unlisted.port}"]
    hosts += [f"127.0.0.1:{one.port}", f"127.0.0.1:{two.port}"]
    refused = [f"b.shop.test:{two.port}", f"wiki.test:{unlisted.port}", f"shop.test:{one.port}"]
    done = visit(
        box(allow_hosts=hosts),
        {
            ("plain", f"a.shop.test:{one.port}"): 200,
            ("tunnel", f"127.0.0.1:{one.port}"): 200,
            **{("plain", place): 403 for place in refused},
            **{("tunnel", place): "failed" for place in refused},
        },
    )
    assert done.refused == tuple(refused)
    assert (one.visits, two.visits, unlisted.visits) == (["/", "/"], [], [])


def test_the_internal_ranges_cover_private_and_link_local_addresses():
    def is_internal(text, but=()):
        return any(
            ip_address(text) in network
            for network in egress.internal_networks(map(ip_address, but))
        )

    inside = ["10.1.2.3", "172.31.0.1", "192.168.1.1", "169.254.1.1", "100.64.0.1", "0.0.0.0"]
    assert all(map(is_internal, [*inside, "::1", "fd00::1", "fe80::1", "64:ff9b::a00:1"]))
    assert not any(map(is_internal, ["203.0.113.7", "172.32.0.1", "2001:db8::1"]))
    near = [is_internal(f"10.0.0.{last}", but=["10.0.0.5", "::1"]) for last in (4, 5, 6)]
    assert near == [True, False, True]


def test_a_port_that_is_taken_meanwhile_is_given_up_for_another(serve, monkeypatch):
    confinement()
    squatter, allowed = serve(), serve()
    ports = [egress._free_port(), squatter.port]
    monkeypatch.setattr(egress, "_free_port", ports.pop)
    place = f"localhost:{allowed.port}"
    visit(Sandbox(allow_hosts=[place]), {("plain", place): 200})
    assert (ports, squatter.visits) == ([], [])

import asyncio
import socket
import ssl

import pytest
from aiohttp import web
from kube.faults import refusal
from kube.samples import CONFIG_MAP, RBAC, config_map, manifest, pod_spec

from trimtab import ApiError
from trimtab.errors import UserError
from trimtab.kube import rest, transport
from trimtab.kube.certificates import issue
from trimtab.kube.client import ToolkitClient
from trimtab.kube.selectors import Selector


def using(proxy, work):
    async def run():
        async with ToolkitClient(proxy.kubeconfig) as client:
            return await work(client)

    return asyncio.run(run())


def refuse_first(proxy, method, *answers):
    remaining = list(answers)

    async def intercept(request):
        return (
            remaining.pop(0)
            if remaining and request.method == method and "configmaps" in request.path
            else None
        )

    proxy.intercept = intercept


def test_a_misspelt_kind_gets_a_suggestion(proxy):
    with pytest.raises(ApiError, match='Did you mean "apps/v1/Deployment"'):
        using(proxy, lambda client: client.get("apps/v1/Deployments", "a"))


def test_a_name_cannot_address_anything_else(proxy):
    for name in ("", "..", "../secrets/a"):
        with pytest.raises(UserError, match="name"):
            using(proxy, lambda client, name=name: client.delete(CONFIG_MAP, name))
    assert not proxy.writes()


def test_a_list_starts_over_when_its_token_expires(cluster, proxy, monkeypatch):
    monkeypatch.setattr(rest, "PAGE_SIZE", 2)
    for name in "abcde":
        cluster.apply(config_map(name, labels={"paged": "yes"}))
    offer = {
        "kind": "Status",
        "code": 410,
        "reason": "Expired",
        "message": "old",
        "metadata": {"continue": "poison"},
    }
    refuse_first(proxy, "GET", None, web.json_response(offer, status=410))
    found = using(proxy, lambda client: client.list(CONFIG_MAP, cluster.namespace, labels="paged"))
    assert [(obj["apiVersion"], obj["kind"], obj["metadata"]["name"]) for obj in found] == [
        ("v1", "ConfigMap", n) for n in "abcde"
    ]
    assert ["continue" in path for path in proxy.lists("configmaps")][:4] == [False, True, False, True]


def test_429_and_5xx_are_retried_after_the_pause_that_they_ask_for(cluster, proxy, monkeypatch):
    pauses = []

    class Recording:
        @staticmethod
        async def sleep(seconds):
            pauses.append(seconds)

    monkeypatch.setattr(transport, "asyncio", Recording)
    refuse_first(
        proxy,
        "PATCH",
        refusal(429, "TooManyRequests", {"Retry-After": "7"}),
        refusal(503, "Unavailable"),
        refusal(503, "Unavailable", {"Retry-After": "86400"}),
    )
    using(proxy, lambda client: client.apply(config_map("a")))
    assert cluster.get(CONFIG_MAP, "a")
    assert (len(pauses), pauses[0], pauses[2]) == (3, 7, 60)


def test_a_create_that_may_have_happened_is_not_sent_again(proxy):
    refuse_first(proxy, "POST", web.Response(status=502, text="<h1>Bad Gateway</h1>"))
    with pytest.raises(ApiError, match="HTTP 502"):
        using(proxy, lambda client: client.create(config_map("a")))
    assert len(proxy.writes()) == 1


def test_a_json_patch_whose_answer_is_lost_does_not_append_twice(cluster, proxy):
    def lose_answer(request, body):
        if request.method == "PATCH":
            request.transport.close()
        return body

    cluster.apply(manifest("v1/ServiceAccount", "a", imagePullSecrets=[{"name": "first"}]))
    proxy.on_body = lose_answer
    append = [{"op": "add", "path": "/imagePullSecrets/-", "value": {"name": "second"}}]
    with pytest.raises(ConnectionError):
        using(proxy, lambda client: client.patch("v1/ServiceAccount", "a", append))
    assert len(cluster.get("v1/ServiceAccount", "a")["imagePullSecrets"]) == 2


def test_a_login_page_in_place_of_the_server_is_named(proxy):
    refuse_first(proxy, "GET", web.Response(text="<h1>Sign in</h1>"))
    with pytest.raises(ConnectionError, match="is not JSON"):
        using(proxy, lambda client: client.get(CONFIG_MAP, "a"))


def test_the_servers_warning_is_logged_once(cluster, caplog):
    caplog.set_level("INFO", "trimtab")
    cluster.apply(config_map("a"))
    for _ in range(2):
        cluster.patch(CONFIG_MAP, "a", {"datta": {}})
    assert sum("unknown field" in message for message in caplog.messages) == 1


def test_a_quiet_stream_is_probed(proxy):
    async def probed(client):
        async with await client._rest.send(
            "watch", CONFIG_MAP, "default", None, {"watch": "true"}
        ) as response:
            made = response.connection.transport.get_extra_info("socket")
            return made.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)

    assert using(proxy, probed)


def test_an_apply_stores_every_character_as_it_is(cluster):
    codes = [*range(0x100), 0x2028, 0x2029, 0xFEFF, 0xFFFD, 0xFFFE, 0xFFFF, 0x1F600, 0x10FFFF]
    for text in (" ".join(map(chr, codes)), "\x7f"):
        assert cluster.apply(config_map("a", text))["data"] == {"value": text}


def test_a_dry_run_stores_and_deletes_nothing(cluster, proxy):
    cluster.apply(config_map("a"))
    assert using(proxy, lambda client: client.apply(config_map("a", "two"), dry_run=True))["data"] == {
        "value": "two"
    }
    using(proxy, lambda client: client.delete(CONFIG_MAP, "a", dry_run=True))
    assert cluster.get(CONFIG_MAP, "a")["data"] == {"value": "one"}


def test_an_event_is_clipped_to_what_the_server_takes(cluster, proxy):
    about = cluster.apply(manifest(f"{RBAC}/Role", "é"))
    using(proxy, lambda client: client.record_event(about, "Long", "é" * 2000, warning=True))
    [event] = cluster.events("é")
    assert (event["type"], event["message"][-4:]) == ("Warning", "é...")


def test_logs_come_through_the_api_server_a_line_at_a_time(cluster, proxy, tmp_path):
    pair = issue("node", issue("ca"), ["127.0.0.1"])
    (tmp_path / "node.pem").write_bytes(pair.certificate_pem + pair.key_pem)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "node.pem")

    async def log_port(request):
        return web.Response(text=f"{request.path}\n{'é' * 200_000}\nno newline")

    async def read(client):
        runner = web.ServerRunner(web.Server(log_port))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": runner.addresses[0][1]}},
        }
        await client.create(manifest("v1/Node", cluster.namespace, status=status))
        await client.create(manifest("v1/Pod", "a", spec={**pod_spec(), "nodeName": cluster.namespace}))
        try:
            return [line async for line in client.logs("a", container="main", follow=True)]
        finally:
            await client.delete("v1/Node", cluster.namespace)
            await runner.cleanup()

    assert using(proxy, read) == [f"/containerLogs/{cluster.namespace}/a/main", "é" * 200_000, "no newline"]


def test_selectors_match_as_the_server_does(cluster):
    for name, labels in {"a": {}, "b": {"app": "db"}, "c": {"app": "web", "x.io/tier": ""}}.items():
        cluster.apply(config_map(name, labels=labels))
    everything = cluster.list(CONFIG_MAP)
    for text in (
        "app",
        "!app",
        "app=db",
        "app == db",
        "app!=db",
        "app in (db, web),!x.io/tier",
        "app notin (db)",
        "x.io/tier=",
    ):
        here = [obj for obj in everything if Selector.parse(text).matches(obj["metadata"].get("labels", {}))]
        assert here == cluster.list(CONFIG_MAP, labels=text), text

"""ucp beside nginx, the Kubernetes API server, and any other UCP."""

import base64
import json
import re
import time
from collections.abc import Callable, Iterator
from urllib.parse import urlsplit

from rig import BODY, GROUP, PLANE, VERSION, WIDGETS, Load, Rig, Server, free_port, tool, usage, wait_until

TLS = ("--tls-cert", "tls.crt", "--tls-key", "tls.key")
ROUNDS = 5


def ratio(what: str, ours: Callable[[], float], peer: str, theirs: Callable[[], float]) -> str:
    """The rounds alternate. The one with the median ratio is given, with the range of all."""
    pairs = sorted(((ours(), theirs()) for _ in range(ROUNDS)), key=lambda pair: pair[0] / pair[1])
    ratios = [own / other for own, other in pairs]
    own, other = pairs[ROUNDS // 2]
    return f"{what}: {own:,.0f}/s, {own / other:.3g}x ({ratios[0]:.3g} to {ratios[-1]:.3g}) {peer} ({other:,.0f}/s)"


def at_half_load(what: str, load: Callable[[float], Load]) -> str:
    """`load` takes a rate, or 0 for all that it can get."""
    half = load(load(0).rate / 2)
    return f"{what}, at {half.rate:,.0f}/s: 99% within {half.percentile_99}"


def latencies(rig: Rig, name: str, server: Server, collection: str) -> Iterator[str]:
    yield at_half_load(f"read, {name}", lambda rate: rig.load(server, f'"{collection}/a{VERSION}"', rate=rate))
    yield at_half_load(f"write, {name}", lambda rate: rig.creates(server, collection, rate=rate))


def nginx(rig: Rig) -> Iterator[str]:
    ucp, peer = rig.ucp(), rig.forwarder()
    yield ratio("proxied GET", lambda: rig.reads(ucp), "nginx", lambda: rig.reads(peer))
    yield ratio("tracked PUT", lambda: rig.creates(ucp).rate, "nginx", lambda: rig.creates(peer).rate)
    yield ratio("page of 100", lambda: rig.reads(ucp, GROUP + "/resources"), "nginx's GET", lambda: rig.reads(peer))
    before, made = usage(ucp.pid)[0], rig.creates(ucp)
    spent, peak = usage(ucp.pid)
    yield f"a write takes {1e6 / made.rate:.0f} us, of which ucp's process computes {(spent - before) * 1e6 / made.count:.0f}; peak {peak:.0f} MB"
    yield f"one client alone: {1e3 / rig.creates(ucp, connections=1).rate:.2f} ms a write"
    yield from latencies(rig, "ucp", ucp, WIDGETS)
    yield from latencies(rig, "nginx", peer, WIDGETS)


def sign_jwt(rig: Rig) -> tuple[str, str]:
    """Publishes an RSA key through the static provider. Returns the issuer, and a token of its."""

    def encoded(data: bytes) -> str:
        return base64.urlsafe_b64encode(data).decode().rstrip("=")

    issuer, folder = rig.provider.url + "/issuer", rig.folder / "issuer"
    rig.run("openssl", "genrsa", "-out", "jwt.key", "2048")
    modulus = bytes.fromhex(rig.run("openssl", "rsa", "-in", "jwt.key", "-noout", "-modulus").split("=")[1])
    (folder / ".well-known").mkdir(parents=True)
    (folder / ".well-known/openid-configuration").write_text(
        json.dumps({"issuer": issuer, "jwks_uri": issuer + "/keys"})
    )
    (folder / "keys").write_text(json.dumps({"keys": [{"kty": "RSA", "n": encoded(modulus), "e": "AQAB"}]}))
    claims = {"iss": issuer, "aud": "ucp", "sub": "bench", "exp": int(time.time()) + 3600}
    signed = ".".join(encoded(json.dumps(part).encode()) for part in ({"alg": "RS256"}, claims))
    (rig.folder / "jwt").write_text(signed)
    rig.run("openssl", "dgst", "-sha256", "-sign", "jwt.key", "-out", "jwt.sig", "jwt")
    return issuer, f"{signed}.{encoded((rig.folder / 'jwt.sig').read_bytes())}"


def variants(rig: Rig) -> Iterator[str]:
    issuer, jwt = sign_jwt(rig)
    ucp, peer = rig.ucp("--oidc-issuer", issuer, "--oidc-audience", "ucp"), rig.forwarder()
    large = WIDGETS + "/large" + VERSION
    yield ratio("GET of 1 MB", lambda: rig.reads(ucp, large, 16), "nginx", lambda: rig.reads(peer, large, 16))

    def upload(server: Server) -> float:
        body = """'{"properties":{"text":"' .. string.rep("x", 2^20) .. '"}}'"""
        return rig.load(server, f'"{WIDGETS}/" .. name .. "{VERSION}"', "PUT", body, 16).rate

    yield ratio("PUT of 1 MB", lambda: upload(ucp), "nginx", lambda: upload(peer))
    secure, secure_peer = rig.ucp(*TLS), rig.forwarder("ssl http2")
    yield ratio("GET over TLS", lambda: rig.reads(secure), "nginx", lambda: rig.reads(secure_peer))

    def multiplexed(server: Server) -> float:
        flags = ["-c8", "-m8", f"-D{rig.seconds}", "-H", f"authorization: Bearer {server.token}"]
        report = rig.run("taskset", "-c", "1", tool("h2load"), *flags, server.url + WIDGETS + "/a" + VERSION)
        assert "0 4xx, 0 5xx" in report, report
        return float(re.findall(r"([\d.]+) req/s", report)[0])

    yield ratio("GET over TLS and HTTP/2", lambda: multiplexed(secure), "nginx", lambda: multiplexed(secure_peer))

    front = rig.serve(rig.database())
    far_plane = {"properties": {"url": rig.provider.url}}
    assert front.call("PUT", "/planes/aws/far" + VERSION, far_plane)[0] in (200, 201)
    far = "/planes/aws/far/accounts/1/providers/Acme.Shop/widgets"
    yield ratio("forwarded GET", lambda: rig.reads(front, f"{far}/a{VERSION}"), "nginx", lambda: rig.reads(peer))
    yield ratio("forwarded PUT", lambda: rig.creates(front, far).rate, "nginx", lambda: rig.creates(peer).rate)

    def assign(scope: str, principal: str) -> None:
        ucp.put(
            f"{scope}/providers/System.Authorization/roleAssignments/{principal[:4]}",
            {"principal": principal, "role": "Reader"},
        )

    assign(GROUP, "oidc:bench")
    busy = Server(ucp.url, ucp.call("POST", PLANE + "/providers/System.Authorization/tokens/busy/issue")[1]["token"])
    for number in range(1000):
        ucp.put(f"{PLANE}/resourcegroups/g{number}", {})
        assign(f"{PLANE}/resourcegroups/g{number}", "token:busy")
    yield ratio("GET with a JWT", lambda: rig.reads(Server(ucp.url, jwt)), "the admin", lambda: rig.reads(ucp))
    yield ratio("GET with 1,000 roles", lambda: rig.reads(busy), "the admin", lambda: rig.reads(ucp))
    pages = PLANE + "/resources"
    yield ratio(
        "page of a plane with 1,000 roles", lambda: rig.reads(busy, pages), "the admin", lambda: rig.reads(ucp, pages)
    )


def kubernetes(rig: Rig) -> Iterator[str]:
    store, port = f"http://127.0.0.1:{free_port()}", free_port()
    urls = [
        "--listen-client-urls",
        store,
        "--advertise-client-urls",
        store,
        "--listen-peer-urls",
        f"http://127.0.0.1:{free_port()}",
    ]
    etcd = rig.start(0, tool("etcd"), "--data-dir", "etcd", *urls)
    peer = Server(f"https://127.0.0.1:{port}")
    (rig.folder / "tokens.csv").write_text(f"{peer.token},admin,1,system:masters\n")
    flags = f"""--etcd-servers {store} --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port {port}
        --endpoint-reconciler-type none --service-cluster-ip-range 127.1.0.0/24 --token-auth-file tokens.csv
        --tls-cert-file tls.crt --tls-private-key-file tls.key --authorization-mode RBAC --service-account-issuer {peer.url}
        --service-account-key-file tls.crt --service-account-signing-key-file tls.key"""
    peer.process = rig.start(0, tool("kube-apiserver"), *flags.split())
    wait_until(lambda: peer.call("GET", "/api/v1/namespaces/default")[0] == 200)

    schema = {"type": "object", "properties": {"size": {"type": "integer"}}}
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": {"type": "object", "properties": {"spec": schema}}},
    }
    spec = {
        "group": "acme.test",
        "scope": "Namespaced",
        "names": {"plural": "apps", "kind": "App"},
        "versions": [version],
    }
    peer.call(
        "POST",
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
        {"metadata": {"name": "apps.acme.test"}, "spec": spec},
    )
    apps, app = (
        "/apis/acme.test/v1/namespaces/default/apps",
        '{"apiVersion":"acme.test/v1","kind":"App","metadata":{"name":"NAME","labels":{"env":"prod","team":"a"}},"spec":{"size":3}}',
    )
    wait_until(lambda: peer.call("POST", apps, json.loads(app.replace("NAME", "a")))[0] == 201)
    ucp, kinds = rig.ucp(*TLS), GROUP + "/providers/Acme.Kinds/apps"
    ucp.register("Acme.Kinds", None, ["apps"], schema)
    ucp.call("PUT", kinds + "/a" + VERSION, json.loads(BODY))

    def custom_resources(rate: float = 0) -> Load:
        load = rig.load(peer, f'"{apps}"', "POST", "'" + app.replace("NAME", "' .. name .. '") + "'", rate=rate)
        time.sleep(1)  # Its garbage collection would run on ucp's time.
        return load

    yield ratio("tracked PUT", lambda: rig.creates(ucp).rate, "kube-apiserver", lambda: custom_resources().rate)
    yield ratio(
        "create a built-in kind",
        lambda: rig.creates(ucp, kinds).rate,
        "kube-apiserver",
        lambda: custom_resources().rate,
    )
    yield ratio(
        "read a built-in kind",
        lambda: rig.reads(ucp, kinds + "/a" + VERSION),
        "kube-apiserver",
        lambda: rig.reads(peer, apps + "/a"),
    )
    pages = kinds + VERSION + "&$top=100"
    yield ratio(
        "page of 100 of them",
        lambda: rig.reads(ucp, pages, 8),
        "kube-apiserver",
        lambda: rig.reads(peer, apps + "?limit=100", 8),
    )
    yield from latencies(rig, "ucp", ucp, kinds)
    yield at_half_load("read, kube-apiserver", lambda rate: rig.load(peer, f'"{apps}/a"', rate=rate))
    yield at_half_load("write, kube-apiserver", custom_resources)
    yield f"peak memory: {usage(ucp.pid)[1]:.0f} MB; kube-apiserver and etcd {usage(peer.pid)[1] + usage(etcd.pid)[1]:.0f} MB"


def other_ucp(rig: Rig, url: str) -> Iterator[str]:
    """The other server must be on this machine, to reach the provider. Pin it and its database to core 0."""
    if urlsplit(url).hostname not in ("127.0.0.1", "localhost", "::1"):
        raise SystemExit("--peer must be on loopback")
    ucp, peer = rig.ucp(), rig.prepare(Server(url.rstrip("/")))
    yield ratio("proxied GET", lambda: rig.reads(ucp), "the peer", lambda: rig.reads(peer))
    yield ratio("tracked PUT", lambda: rig.creates(ucp).rate, "the peer", lambda: rig.creates(peer).rate)

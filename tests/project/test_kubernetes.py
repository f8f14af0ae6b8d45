"""The Helm chart on a real Kubernetes API server, which listens on loopback and has no nodes."""

import base64
import contextlib
import json
import os
import subprocess

import pytest
from support.central import free_address
from support.tool import CHECKOUT
from support.waiting import wait_for

pytestmark = [pytest.mark.kubernetes, pytest.mark.xdist_group("kubernetes")]

# Only as much of the Prometheus operator's kind as the chart uses, so any other field is refused.
_TEXT = {"type": "string"}


def _object(**properties):
    return {"type": "object", "properties": properties}


_ENDPOINT = _object(
    port=_TEXT,
    interval=_TEXT,
    honorLabels={"type": "boolean"},
    authorization=_object(credentials=_object(name=_TEXT, key=_TEXT)),
)
_MONITOR = _object(
    selector=_object(matchLabels={"type": "object", "additionalProperties": _TEXT}),
    endpoints={"type": "array", "items": _ENDPOINT},
)
_MONITOR_KIND = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "servicemonitors.monitoring.coreos.com"},
    "spec": {
        "group": "monitoring.coreos.com",
        "scope": "Namespaced",
        "names": {"kind": "ServiceMonitor", "plural": "servicemonitors"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {"openAPIV3Schema": _object(spec=_MONITOR)},
            }
        ],
    },
}


class Api:
    def __init__(self, folder):
        self._environ = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "KUBECONFIG": str(folder / "config"),
        }

    def __call__(self, *command, status=0, **options):
        done = subprocess.run(command, env=self._environ, capture_output=True, text=True, **options)
        assert status in (None, done.returncode), done.stdout + done.stderr
        return done

    def get(self, release, kind):
        answer = self("kubectl", "get", "-n", release, kind, "-o", "json").stdout
        return [
            each for each in json.loads(answer)["items"] if each["metadata"]["name"].endswith("-collector")
        ]

    def helm(self, release, *values, flags=()):
        """Installs or upgrades, and then has the server check each field of what helm sent."""
        values = [f"--set={each}" for each in ("image.repository=registry.example/omnistat-lite", *values)]
        place = ("-n", release, release)
        chart = CHECKOUT / "deploy/helm"
        done = self("helm", "upgrade", "--install", "--create-namespace", *place, chart, *values, *flags)
        assert "warning" not in done.stderr.lower()
        strict = ("--server-side", "--field-manager=helm", "--dry-run=server", "--validate=strict")
        manifests = self("helm", "get", "manifest", *place).stdout
        self("kubectl", "apply", *strict, "--warnings-as-errors", "-f", "-", input=manifests)
        (daemons,) = self.get(release, "daemonsets")
        return daemons

    def token(self, release):
        return [base64.b64decode(each["data"]["token"]) for each in self.get(release, "secrets")]


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kubernetes")
    api, token = Api(folder), os.urandom(16).hex()
    store, peer, address = f"http://{free_address()}", f"http://{free_address()}", free_address()
    (folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
    api("openssl", "genrsa", "-out", folder / "key")
    etcd = [
        *("etcd", f"--listen-client-urls={store}", f"--advertise-client-urls={store}"),
        *(
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        ),
    ]
    server = [
        *("kube-apiserver", f"--etcd-servers={store}", "--cert-dir=.", "--token-auth-file=tokens"),
        *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
        f"--secure-port={address.partition(':')[2]}",
        *("--service-account-key-file=key", "--service-account-signing-key-file=key"),
        *("--service-account-issuer=https://localhost", "--service-cluster-ip-range=192.0.2.0/24"),
        *("--authorization-mode=RBAC", "--allow-privileged"),
    ]
    with contextlib.ExitStack() as stack:
        for command in (etcd, server):
            log = stack.enter_context((folder / f"{command[0]}.log").open("w"))
            process = stack.enter_context(subprocess.Popen(command, cwd=folder, stdout=log, stderr=log))
            stack.callback(process.kill)
        authority = f"--certificate-authority={folder}/apiserver.crt"
        api("kubectl", "config", "set-cluster", "test", f"--server=https://{address}", authority)
        api("kubectl", "config", "set-credentials", "test", f"--token={token}")
        api("kubectl", "config", "set-context", "test", "--cluster=test", "--user=test")
        api("kubectl", "config", "use-context", "test")
        wait_for(
            lambda: api("kubectl", "get", "--raw=/readyz", status=None).stdout == "ok", "the API", 120, 1
        )
        api("kubectl", "create", "-f", "-", input=json.dumps(_MONITOR_KIND))
        api("kubectl", "wait", "--for=condition=Established", "crd", "--all")
        yield api


def container_of(daemons):
    (container,) = daemons["spec"]["template"]["spec"]["containers"]
    return container


def test_the_server_refuses_a_field_that_it_does_not_know(api):
    manifest = json.dumps({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, "dta": {}})
    apply = ("kubectl", "apply", "--server-side", "--dry-run=server", "--validate=strict", "-f", "-")
    assert "dta" in api(*apply, input=manifest, status=1).stderr


def test_an_upgrade_keeps_the_token_and_restarts_no_pod(api):
    installed, (token,) = api.helm("kept"), api.token("kept")
    for flags in ((), ("--reuse-values",)):
        upgraded = api.helm("kept", flags=flags)
        assert (api.token("kept"), upgraded["metadata"]["generation"]) == ([token], 1)
    assert upgraded["spec"] == installed["spec"]


@pytest.mark.parametrize("how", ["true", "false"], ids=["server-side", "client-side"])
def test_upgrades_move_the_port_and_change_the_kind_of_service(api, how):
    release, node_port = f"ports-{how}", 30001 + (how == "true")
    for values, kind, port in (
        ([], "ClusterIP", 5000),
        (["service.ClusterIP.port=5001"], "ClusterIP", 5001),
        (["service.type=NodePort", f"service.NodePort.nodePort={node_port}"], "NodePort", 5000),
        ([], "ClusterIP", 5000),
    ):
        daemons = api.helm(release, *values, flags=[f"--server-side={how}"])
        (entry,) = container_of(daemons)["ports"]
        assert (entry["containerPort"], entry.get("hostPort", port)) == (port, port)
        (service,) = api.get(release, "services")
        (entry,) = service["spec"]["ports"]
        assert (service["spec"]["type"], entry["port"]) == (kind, port)
        assert entry.get("nodePort") == (node_port if kind == "NodePort" else None)


def test_upgrades_turn_every_other_value_on_and_off(api):
    plain = api.helm("all")
    api.helm(
        "all",
        "platform=openshift,nodeSelector.gpu=amd,tolerations[0].operator=Exists,runtimeClassName=nvidia",
        "image.tag=7,image.pullPolicy=Always,image.pullSecrets=login",
        "configMap=fields,tokenSecret=scraper,rocmPath=/opt/rocm-7.0",
        "serviceMonitor.enabled=true,serviceMonitor.interval=10s,serviceMonitor.labels.release=stack",
    )
    assert [len(api.get("all", kind)) for kind in ("servicemonitors", "rolebindings", "secrets")] == [1, 1, 0]
    assert "--no-token" in container_of(api.helm("all", "noToken=true"))["args"]
    assert api.helm("all")["spec"]["template"]["spec"] == plain["spec"]["template"]["spec"]
    assert [len(api.get("all", kind)) for kind in ("servicemonitors", "rolebindings", "secrets")] == [0, 0, 1]


def test_values_that_look_like_numbers_stay_text(api, tmp_path):
    (tmp_path / "values.yaml").write_text("image: {tag: 20260101}\ntolerations: [{key: gpu, value: true}]\n")
    selector = "nodeSelector.gpus=8,nodeSelector.present=true"
    daemons = api.helm("numbers", selector, flags=["-f", tmp_path / "values.yaml"])
    pod = daemons["spec"]["template"]["spec"]
    assert pod["nodeSelector"] == {"gpus": "8", "present": "true"}
    assert pod["tolerations"] == [{"key": "gpu", "value": "true"}]
    assert container_of(daemons)["image"].endswith(":20260101")


def test_a_name_that_no_service_may_have_is_refused_before_anything_is_installed(api):
    api.helm("a" * 53)  # the longest that helm allows
    refused = api("helm", "install", "8gpus", CHECKOUT / "deploy/helm", "--set=image.repository=a", status=1)
    assert "must begin with a letter" in refused.stderr
    assert api.get("default", "daemonsets") == []

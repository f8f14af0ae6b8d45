"""The image's commands, the Compose file and the Helm chart, as far as they go without a container engine."""

import base64
import hashlib
import json
import os
import re
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import requests
import yaml
from support.gpus import Gpu, constant, simulate_amd
from support.pythons import find_pythons
from support.tool import CHECKOUT

from omnistat_lite import __version__

DEPLOY = CHECKOUT / "deploy"
IMAGE = "image.repository=registry.example/omnistat-lite"


def run(*command, status=0, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done


@pytest.fixture
def helm(tmp_path):
    if not (program := shutil.which("helm")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("left out: there is no helm")

    def call(command, *values, **options):
        flags = [f"--set={value}" for value in values]
        # Without the user's home it knows of no cluster.
        return run(program, *command.split(), DEPLOY / "helm", *flags, env={"HOME": str(tmp_path)}, **options)

    return call


def rendered(helm, *values):
    """The manifests by kind, the pod and its container."""
    assert "WARN" not in helm("lint --strict", IMAGE, *values).stderr
    text = helm("template gpu --namespace watch", IMAGE, *values).stdout
    kinds = {each["kind"]: each for each in yaml.safe_load_all(text) if each}
    daemons = kinds["DaemonSet"]["spec"]
    pod, labels = daemons["template"]["spec"], daemons["template"]["metadata"]["labels"]
    assert labels == daemons["selector"]["matchLabels"] == kinds["Service"]["spec"]["selector"]
    assert pod["serviceAccountName"] == kinds["ServiceAccount"]["metadata"]["name"]
    assert {each["metadata"]["namespace"] for each in kinds.values()} == {"watch"}
    (container,) = pod["containers"]
    return kinds, pod, container


def test_the_charts_defaults(helm):
    kinds, pod, container = rendered(helm)
    assert set(kinds) == {"DaemonSet", "Secret", "Service", "ServiceAccount"}
    assert container["image"] == f"registry.example/omnistat-lite:{__version__}"
    assert (pod["hostNetwork"], pod["hostPID"]) == (True, True)
    assert "imagePullSecrets" not in pod
    for probe in ("livenessProbe", "readinessProbe"):
        assert container[probe]["httpGet"] == {"path": "/health", "port": "metrics"}


@pytest.mark.parametrize(
    ("values", "kind", "port", "node_port"),
    [
        ([], "ClusterIP", 5000, None),
        (["service.ClusterIP.port=5001"], "ClusterIP", 5001, None),
        (["service.type=NodePort"], "NodePort", 5000, 32500),
        (
            ["service.type=NodePort,service.NodePort.port=81,service.NodePort.nodePort=30001"],
            "NodePort",
            81,
            30001,
        ),
    ],
)
def test_the_service_leads_to_the_port_that_the_collector_takes(helm, values, kind, port, node_port):
    kinds, _, container = rendered(helm, *values)
    service = kinds["Service"]["spec"]
    (entry,) = service["ports"]
    assert (service["type"], entry["port"], entry.get("nodePort")) == (kind, port, node_port)
    assert service.get("externalTrafficPolicy") == ("Local" if node_port else None)
    assert container["ports"] == [{"name": entry["targetPort"], "containerPort": port}]
    assert container["args"] == ["--port", str(port)]


def test_every_other_value_reaches_its_place(helm):
    kinds, pod, container = rendered(
        helm,
        "platform=openshift,nodeSelector.gpu=amd,tolerations[0].operator=Exists,runtimeClassName=nvidia",
        "image.tag=7,image.pullPolicy=Always,image.pullSecrets=login",
        "configMap=fields,tokenSecret=scraper,rocmPath=/opt/rocm-7.0",
        "serviceMonitor.enabled=true,serviceMonitor.interval=10s,serviceMonitor.labels.release=stack",
    )
    assert (pod["nodeSelector"], pod["tolerations"]) == ({"gpu": "amd"}, [{"operator": "Exists"}])
    assert (pod["runtimeClassName"], pod["imagePullSecrets"]) == ("nvidia", [{"name": "login"}])
    assert (container["image"], container["imagePullPolicy"]) == (
        "registry.example/omnistat-lite:7",
        "Always",
    )
    volumes = {each["name"]: each for each in pod["volumes"]}
    mounted = {each["mountPath"]: volumes[each["name"]] for each in container["volumeMounts"]}
    assert mounted["/etc/metrics"]["configMap"] == {"name": "fields"}
    assert mounted["/opt/rocm"]["hostPath"]["path"] == "/opt/rocm-7.0"
    assert "Secret" not in kinds
    secret = {"name": "scraper", "key": "token"}
    assert {"name": "OMNISTAT_TOKEN", "valueFrom": {"secretKeyRef": secret}} in container["env"]

    monitor, service = kinds["ServiceMonitor"], kinds["Service"]
    assert monitor["metadata"]["labels"]["release"] == "stack"
    assert monitor["spec"]["selector"]["matchLabels"] == service["metadata"]["labels"]
    port = service["spec"]["ports"][0]["name"]
    assert monitor["spec"]["endpoints"] == [
        {"port": port, "interval": "10s", "honorLabels": True, "authorization": {"credentials": secret}}
    ]
    binding = kinds["RoleBinding"]
    assert binding["roleRef"]["name"] == "system:openshift:scc:privileged"
    assert [each["name"] for each in binding["subjects"]] == [pod["serviceAccountName"]]


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ([], "Set image.repository"),
        ([IMAGE, "platform=mesos"], "k8s or openshift"),
        ([IMAGE, "service.type=LoadBalancer"], "ClusterIP or NodePort"),
        ([IMAGE, "image.pullSecrets={a,b}"], "one secret"),
    ],
)
def test_a_wrong_value_is_named(helm, values, words):
    assert words in helm("template gpu", *values, status=1).stderr


def token_of(kinds):
    """The chart's own, once it is clear that the pods restart when it changes."""
    encoded, pod = kinds["Secret"]["data"]["token"], kinds["DaemonSet"]["spec"]["template"]
    assert pod["metadata"]["annotations"] == {"checksum/token": hashlib.sha256(encoded.encode()).hexdigest()}
    return base64.b64decode(encoded).decode()


def test_the_chart_makes_a_token_for_the_pods_and_the_service_monitor(helm):
    tokens = set()
    for value in ("noToken=false", "noToken=null"):  # --reuse-values brings no new value along
        kinds, _, container = rendered(helm, "serviceMonitor.enabled=true", value)
        secret = {"name": kinds["Secret"]["metadata"]["name"], "key": "token"}
        assert {"name": "OMNISTAT_TOKEN", "valueFrom": {"secretKeyRef": secret}} in container["env"]
        assert kinds["ServiceMonitor"]["spec"]["endpoints"][0]["authorization"] == {"credentials": secret}
        tokens.add(token_of(kinds))
    assert [len(token) for token in tokens] == [48, 48]


def test_the_chart_goes_without_a_token_when_told_to(helm):
    kinds, _, container = rendered(helm, "serviceMonitor.enabled=true", "noToken=true")
    assert container["args"] == ["--port", "5000", "--no-token"]
    assert "Secret" not in kinds
    assert "OMNISTAT_TOKEN" not in [each["name"] for each in container["env"]]
    assert "authorization" not in kinds["ServiceMonitor"]["spec"]["endpoints"][0]


class ClusterWithTheSecret(BaseHTTPRequestHandler):
    """As much of Kubernetes's API as helm needs to look up a secret."""

    def do_GET(self):
        def resources(version, *kinds):
            listed = [{"name": f"{kind.lower()}s", "namespaced": True, "kind": kind} for kind in kinds]
            return {"kind": "APIResourceList", "groupVersion": version, "resources": listed}

        apps = {"name": "apps", "versions": [{"groupVersion": "apps/v1", "version": "v1"}]}
        answer = {
            "/version": {"major": "1", "minor": "30", "gitVersion": "v1.30.0"},
            "/api": {"kind": "APIVersions", "versions": ["v1"]},
            "/apis": {"kind": "APIGroupList", "groups": [apps]},
            "/api/v1": resources("v1", "Secret", "Service", "ServiceAccount"),
            "/apis/apps/v1": resources("apps/v1", "DaemonSet"),
            "/api/v1/namespaces/watch/secrets/gpu-collector": {
                "apiVersion": "v1",
                "kind": "Secret",
                "data": {"token": base64.b64encode(b"installed").decode()},
            },
        }.get(self.path.partition("?")[0])
        self.send_response(200 if answer else 404)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer or {}).encode())


def test_the_chart_keeps_the_token_that_is_installed(helm):
    with ThreadingHTTPServer(("127.0.0.1", 0), ClusterWithTheSecret) as api:
        threading.Thread(target=api.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{api.server_port}"
        cluster = f"--dry-run=server --disable-openapi-validation --kube-apiserver={address}"
        try:
            text = helm(f"template gpu --namespace watch --is-upgrade {cluster}", IMAGE).stdout
        finally:
            api.shutdown()
    assert token_of({each["kind"]: each for each in yaml.safe_load_all(text) if each}) == "installed"


def load(name):
    return yaml.safe_load((DEPLOY / name).read_text())


def test_the_compose_services_find_each_other_on_loopback():
    run("promtool", "check", "config", DEPLOY / "prometheus.yml")
    services, scraping = load("compose.yaml")["services"], load("prometheus.yml")
    assert [each["network_mode"] for each in services.values()] == ["host"] * 3
    _, host, _, port = services["collector"]["command"]
    assert host == services["grafana"]["environment"]["GF_SERVER_HTTP_ADDR"] == "127.0.0.1"
    assert scraping["scrape_configs"][0]["static_configs"] == [{"targets": [f"{host}:{port}"]}]
    source = load("grafana/datasources.yaml")["datasources"][0]
    assert source["url"].startswith("http://127.0.0.1:")
    assert source["url"].replace("http://", "--web.listen-address=") in services["prometheus"]["command"]
    assert source["jsonData"]["timeInterval"] == scraping["global"]["scrape_interval"]

    volumes = [volume.split(":") for each in services.values() for volume in each.get("volumes", [])]
    mounted = {inside: DEPLOY / outside for outside, inside, *_ in volumes if outside.startswith(".")}
    assert all(path.exists() for path in mounted.values())
    dashboards = mounted[load("grafana/provider.yaml")["providers"][0]["options"]["path"]]
    assert sorted(path.name for path in dashboards.iterdir()) == ["job.json", "node.json"]


def copy_context(target):
    """What .dockerignore lets through."""
    for pattern in re.findall(r"^!(.+)", (CHECKOUT / ".dockerignore").read_text(), re.MULTILINE):
        for path in CHECKOUT.glob(pattern):
            copy = target / path.relative_to(CHECKOUT)
            copy.parent.mkdir(parents=True, exist_ok=True)
            if path.is_dir():
                shutil.copytree(path, copy, ignore=shutil.ignore_patterns("__pycache__"))
            else:
                shutil.copy(path, copy)


@pytest.mark.full
@pytest.mark.timeout(900)
def test_the_images_own_commands_install_and_start_the_collector(tool):
    """The Dockerfile's lines, with a folder standing in for the image's root."""

    def moved(text):
        return re.sub(r"/opt/omnistat-lite|/etc/metrics", lambda found: f"{tool.folder}{found[0]}", text)

    pythons = find_pythons()
    (tool.folder / "base").mkdir()
    (tool.folder / "base/python3").symlink_to(os.path.realpath(shutil.which(pythons[max(pythons)])))
    environ = {"PATH": f"{tool.folder}/base:{os.defpath}"}
    # Only how to reach the package index is kept.
    index = {k: v for k, v in os.environ.items() if re.match("PIP_|HOME$|.*(_PROXY|_CERT|_CA_)", k.upper())}
    for word, rest in re.findall(r"^([A-Z]+) (.+)", moved((DEPLOY / "Dockerfile").read_text()), re.MULTILINE):
        if word == "COPY":
            copy_context(Path(rest.removeprefix(". ")))
        elif word == "RUN" and rest.startswith("apt-get"):  # it must not change this machine
            run("sh", "-c", re.search(r"apt-get install[^&]+", rest)[0] + "--simulate")
        elif word == "RUN":
            run("sh", "-c", rest, env=index | environ, cwd=tool.folder)
        elif word == "ENV":
            environ.update([rest.split("=", 1)])
        elif word == "ENTRYPOINT":
            start = json.loads(rest)
    script = Path(start[-1])
    script.write_text(moved(script.read_text()))
    start += [*load("compose.yaml")["services"]["collector"]["command"], "--port", "0"]
    environ |= simulate_amd(tool.folder / "rocm", [Gpu(utilization=constant(42))])

    def scrape():
        with subprocess.Popen(start, env=environ, cwd="/", stdout=subprocess.PIPE, text=True) as collector:
            try:
                url = collector.stdout.readline().strip()
                assert url.startswith("http://127.0.0.1:")
                assert requests.get(url.replace("metrics", "health"), timeout=10).status_code == 200
                text = requests.get(url, timeout=10).text
            finally:
                collector.terminate()
        assert collector.returncode == 0
        return text

    node = os.uname().nodename.split(".")[0]
    text = scrape()
    assert re.search(rf'^rocm_utilization_percentage{{.*instance="{node}".*}} 42', text, re.MULTILINE)
    assert "rocm_energy_joules" in text  # which sysfs lacks: the binding came from the mounted ROCm

    config = Path(moved("/etc/metrics/config.json"))
    config.parent.mkdir(parents=True)
    config.write_text('{"CommonConfig": {"MetricsFieldPrefix": "site_"}}')
    assert re.search(rf'^site_gpu_gfx_activity{{.*hostname="{node}".*}} 42', scrape(), re.MULTILINE)


@pytest.mark.parametrize("arguments", [[], ["--port", "81"]])
def test_the_image_listens_everywhere_unless_told_otherwise(tmp_path, arguments):
    (tmp_path / "omnistat-lite").symlink_to(shutil.which("echo"))
    script = (DEPLOY / "entrypoint").read_text().replace("/etc/metrics", str(tmp_path))
    started = run("/bin/sh", "-c", script, "entrypoint", *arguments, env={"PATH": str(tmp_path)})
    assert started.stdout.split() == ["collector", "--listen", "0.0.0.0", *arguments]

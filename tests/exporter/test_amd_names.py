"""`collector` in place of AMD's Device Metrics Exporter."""

import json

import pytest
from support import nvidia
from support.cluster import free_ports
from support.exporter import exporting, format_errors
from support.gpus import GIB, AmdTraits, Gpu, constant, simulate_amd
from support.waiting import wait_for

from omnistat_lite.errors import UsageError
from omnistat_lite.exporter.amd_config import is_amd_config, read_amd_config
from omnistat_lite.exporter.gpus import GpuView


def read(folder, document, encoding="utf-8"):
    path, warnings = folder / "config", []
    path.write_text(document if isinstance(document, str) else json.dumps(document), encoding=encoding)
    return read_amd_config(str(path), warnings.append), warnings


def figures(samples, gpu_id):
    own = [each for each in samples if each.labels.get("gpu_id") == gpu_id]
    return {each.name + each.labels.get("clock_type", ""): each.value for each in own}


def test_names_units_and_labels(tool):
    traits = AmdTraits(corrected_errors=3, uncorrected_errors=1, pcie_bandwidth=18, process_pid=1)
    gpus = [Gpu(amd=traits), Gpu(), Gpu(generation="mi200", power=constant(250))]
    (port,) = free_ports(1)
    chosen = {
        "Selector": "0,2-9",
        "Labels": ["GPU_UUID", "KFD_PROCESS_ID", "CLUSTER_NAME", "POD_UUID"],
        "CustomLabels": {"CLUSTER_NAME": 'a "b"', "GPU_ID": "9"},
        "HealthThresholds": {},
    }
    config = {"ServerPort": port, "CommonConfig": {"MetricsFieldPrefix": "amd_"}, "GPUConfig": chosen}
    (tool.folder / "config.json").write_text(json.dumps(config))
    (tool.folder / "job").write_text('{"RMS_JOB_ID": 5, "RMS_JOB_USER": "me", "RMS_JOB_PARTITION": "p"}')
    ours = tool.configure("[omnistat.collectors.rms]\njob_detection_file = job\nstep_detection_file = step")
    environ = simulate_amd(tool.folder / "rocm", gpus) | {"OMNISTAT_CONFIG": ours}
    with exporting(tool, "--config", "config.json", env=environ, port=()) as scraper:
        assert scraper.url == f"http://127.0.0.1:{port}"
        wait_for(lambda: scraper.samples("amd_gpu_ecc_correct_total"), "the details")
        samples = scraper.samples()
        assert format_errors(scraper.get("/metrics").text) == ""
    assert figures(samples, "0") == {
        "amd_gpu_gfx_activity": 80,
        "amd_gpu_umc_activity": 30,
        "amd_gpu_power_usage": 400,
        "amd_gpu_package_power": 400,
        "amd_gpu_energy_consumed": pytest.approx(400 * 86400 * 1e6, rel=0.01),  # loaded a day ago
        "amd_gpu_junction_temperature": 60,
        "amd_gpu_memory_temperature": 50,
        "amd_gpu_clocksystem": 1700,
        "amd_gpu_clockmemory": 1300,
        "amd_gpu_total_vram": 192 * 1024,
        "amd_gpu_used_vram": 16 * 1024,
        "amd_gpu_free_vram": 176 * 1024,
        "amd_gpu_ecc_correct_total": 3,
        "amd_gpu_ecc_uncorrect_total": 1,
    }
    older = figures(samples, "2")
    assert (older["amd_gpu_average_package_power"], older["amd_gpu_edge_temperature"]) == (250, 60)
    assert ("amd_gpu_package_power" in older, figures(samples, "1")) == (False, {})
    (count,) = (each for each in samples if each.name == "amd_gpu_nodes_total")
    assert (count.value, set(count.labels)) == (3, {"hostname", "cluster_name"})
    labels = next(each.labels for each in samples if each.labels.get("gpu_id") == "0")
    expected = {"gpu_uuid": gpus[0].uuid, "card_model": gpus[0].model, "cluster_name": 'a "b"', "pod": ""}
    expected |= {"job_id": "5", "job_user": "me", "job_partition": "p", "kfd_process_id": "1"}
    assert expected.items() <= labels.items()
    assert "driver_version" not in labels
    assert {each.name.partition("_")[0] for each in samples} == {"amd", "omnistat", "rmsjob"}
    said = scraper.log.read_text()
    assert [said.count(name) for name in ("POD_UUID", "GPU_ID", "HealthThresholds", "CLUSTER")] == [
        1,
        1,
        1,
        0,
    ]


def test_fields_choose_and_those_we_lack_are_named_once(tool):
    fields = ["GPU_USED_VRAM", "gpu_edge_temperature", "GPU_VOLTAGE", "GPU_VOLTAGE"]
    (tool.folder / "settings").write_text(json.dumps({"GPUConfig": {"Fields": fields}}))
    environ = nvidia.simulate_nvidia(tool.folder / "nvidia", [nvidia.Gpu(memory=constant(3 * GIB))])
    with exporting(tool, "--config", "settings", env=environ) as scraper:
        found = wait_for(lambda: figures(scraper.samples(), "0"), "the GPU")
        assert found == {"gpu_used_vram": 3072, "gpu_edge_temperature": 60}
        assert scraper.samples("gpu_nodes_total") == []
    assert scraper.log.read_text().count("GPU_VOLTAGE") == 1


def test_what_a_gpu_does_not_give_is_absent(tmp_path):
    names, warnings = read(tmp_path, {"GPUConfig": None})
    assert (list(names.of_gpu("node", GpuView(card="0/1"), None)), warnings) == ([], [])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_any_case_of_keys_and_any_unicode(tmp_path, encoding):
    names, _ = read(tmp_path, '\r\n{"serverport": 7, "GpuConfig": {"SELECTOR": " 1 - 2, 5 "}}', encoding)
    assert (names.port, [list(span) for span in names.selector]) == (7, [[1, 2], [5]])
    assert is_amd_config(str(tmp_path / "config")) == (encoding != "utf-16")  # that needs a name in .json


def test_a_bad_prefix_and_an_eleventh_label_are_dropped_aloud_as_in_the_original(tmp_path):
    custom = {f"L{number}": "" for number in range(11)}
    document = {"CommonConfig": {"MetricsFieldPrefix": "a-"}, "GPUConfig": {"CustomLabels": custom}}
    names, (first, second) = read(tmp_path, document)
    assert (names.prefix, len(names.custom_labels)) == ("", 10)
    assert ("MetricsFieldPrefix" in first, second.endswith(": L10")) == (True, True)


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ("", "line 1, column 1: not JSON"),
        ('{\n"ServerPort": 1,\n// why\n}', "line 3, column 1: not JSON"),
        pytest.param("[" * 100_000, "nests too deeply", id="deep"),
        pytest.param(" " * 300_000, "over 256 KiB", id="large"),
        ([], "no JSON object"),
        ({"ServerPort": "5000"}, "ServerPort cannot hold '5000'; write a whole number"),
        ({"ServerPort": True}, "whole number"),
        ({"ServerPort": 65536}, "1 to 65535"),
        ({"GPUConfig": []}, "an object"),
        ({"GPUConfig": {"Fields": "GPU_CLOCK"}}, "GPUConfig.Fields .* a list"),
        ({"GPUConfig": {"Labels": [1]}}, "each in quotes"),
        ({"GPUConfig": {"Selector": "3-1"}}, "numbers and ranges"),
        ({"GPUConfig": {"Selector": "0,"}}, "numbers and ranges"),
        ({"GPUConfig": {"CustomLabels": {"a b": "c"}}}, "letters, digits"),
        ({"GPUConfig": {"CustomLabels": {"__name__": "c"}}}, "letters, digits"),
        ({"GPUConfig": {"CustomLabels": {"a": 1}}}, "CustomLabels.a .* in quotes"),
    ],
)
def test_a_wrong_file_is_refused_with_the_cause(tmp_path, document, cause):
    with pytest.raises(UsageError, match=cause):
        read(tmp_path, document)

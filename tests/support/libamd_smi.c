/* A simulated libamd_smi.so. Sizes, offsets and constants come from the binding, through layout.h. */
#include <stdio.h>
#include <string.h>

#include "gpu_scenario.h"
#include "layout.h"

#define OK AMDSMI_STATUS_SUCCESS
#define NO_VALUE UINT64_MAX
#define MICROJOULES_PER_TICK 15.3f
#define HOTSPOT_ABOVE_EDGE 12
#define FIRST_KFD_ID 50000
#define FIRST_RENDER_MINOR 128
#define FIRMWARE_CYCLES_PER_SECOND 1000
#define LINKS 4

/* Little-endian, so a narrow field takes the low bytes and NO_VALUE stays all ones. */
#define PUT(type, field, value) memcpy(out + AT_##type##_##field, &(uint64_t){value}, WIDTH_##type##_##field)
#define PUT_AT(type, field, i, value) \
    memcpy(out + AT_##type##_##field + (i) * WIDTH_##type##_##field, &(uint64_t){value}, WIDTH_##type##_##field)
#define PUT_TEXT(type, field, text) strcpy(out + AT_##type##_##field, text)

#define IDENTIFYING(gpu)                                                   \
    if (is_unsupported(gpu, __func__)) return AMDSMI_STATUS_NOT_SUPPORTED; \
    if (has_fault(gpu, "lost")) return AMDSMI_STATUS_IO
#define MEASURING(gpu)         \
    IDENTIFYING(gpu);          \
    hang_or_crash_if_due(gpu); \
    if (has_fault(gpu, "error")) return AMDSMI_STATUS_IO

#define FROM_TABLE(gpu) \
    OF_PACKAGE(gpu);    \
    if (trait(gpu, "newer_table")) return AMDSMI_STATUS_NOT_SUPPORTED
#define OF_PACKAGE(gpu) \
    MEASURING(gpu);     \
    if (partition(gpu)) return AMDSMI_STATUS_NOT_SUPPORTED

static int partition(struct gpu *g) { return trait(g, "partition") > 0 ? trait(g, "partition") : 0; }
static int has_meter(struct gpu *g) { return !trait(g, "secondary_die"); }
static int is_mi300(struct gpu *g) { return !strcmp(g->generation, "mi300"); }
static uint64_t unless_blank(struct gpu *g, uint64_t v) { return has_fault(g, "no-value") ? NO_VALUE : v; }

static uint64_t measure(struct gpu *g, int load) {
    return unless_blank(g, load == POWER && !has_meter(g) ? 0 : value_now(g, load));
}

static uint64_t ticks(struct gpu *g) {
    return unless_blank(g, has_meter(g) * joules_now(g) * 1e6L / MICROJOULES_PER_TICK);
}

static uint64_t scaled(struct gpu *g, const char *name, long double factor) {
    return trait(g, name) < 0 ? NO_VALUE : unless_blank(g, trait(g, name) * factor);
}

static uint64_t package_busy(struct gpu *g) {
    uint64_t sum = 0, count = trait(g, "partitions");
    for (int i = 0; i < count; i++) sum += value_now(g + i, UTILIZATION);
    return unless_blank(g, sum / count);
}

static uint64_t on_mi300(struct gpu *g, int load) { return is_mi300(g) ? measure(g, load) : NO_VALUE; }
static uint64_t on_mi200(struct gpu *g, int load) { return is_mi300(g) ? NO_VALUE : measure(g, load); }
static uint64_t edge(struct gpu *g) { return has_fault(g, "no-edge") ? NO_VALUE : on_mi200(g, TEMPERATURE); }

static uint64_t hotspot(struct gpu *g) {
    return unless_blank(g, value_now(g, TEMPERATURE) + (is_mi300(g) ? 0 : HOTSPOT_ABOVE_EDGE));
}

int amdsmi_init(uint64_t flags) {
    read_scenario();
    if (!gpu_count) return AMDSMI_STATUS_DRIVER_NOT_LOADED;
    return has_fault(gpus, "no-permission") ? AMDSMI_STATUS_NO_PERM : OK;
}

int amdsmi_shut_down(void) { return OK; }

int amdsmi_get_socket_handles(uint32_t *count, struct gpu **sockets) {
    *count = gpu_count;
    for (int i = 0; sockets && i < gpu_count; i++) sockets[i] = &gpus[i];
    return OK;
}

int amdsmi_get_processor_handles(struct gpu *socket, uint32_t *count, struct gpu **processors) {
    *count = 1;
    if (processors) *processors = socket;
    return OK;
}

int amdsmi_get_gpu_device_bdf(struct gpu *g, uint64_t *address) {
    IDENTIFYING(g);
    *address = (g->bus - partition(g)) << 8;
    return OK;
}

int amdsmi_get_gpu_device_uuid(struct gpu *g, uint32_t *length, char *out) {
    IDENTIFYING(g);
    snprintf(out, *length, "%s", g->uuid);
    return OK;
}

int amdsmi_get_gpu_id(struct gpu *g, uint16_t *id) {
    IDENTIFYING(g);
    *id = trait(g, "device_id") >= 0 ? trait(g, "device_id") : is_mi300(g) ? 0x74a1 : 0x740f;
    return OK;
}

int amdsmi_get_gpu_compute_partition(struct gpu *g, char *out, uint32_t length) {
    IDENTIFYING(g);
    if (!is_mi300(g) || partition(g)) return AMDSMI_STATUS_NOT_SUPPORTED;
    int count = trait(g, "partitions");
    snprintf(out, length, "%cPX", count <= 4 ? "SDTQ"[count - 1] : 'C');
    return OK;
}

#ifdef SIZE_enumeration_info
int amdsmi_get_gpu_enumeration_info(struct gpu *g, char *out) {
    IDENTIFYING(g);
    PUT(enumeration_info, hip_id, g->index);
    PUT(enumeration_info, drm_render, FIRST_RENDER_MINOR + (g - gpus));
    sprintf(out + AT_enumeration_info_hip_uuid, "GPU-%.8s%.4s%.4s", g->uuid, g->uuid + 9, g->uuid + 14);
    return OK;
}
#endif

int amdsmi_get_gpu_kfd_info(struct gpu *g, char *out) {
    IDENTIFYING(g);
    PUT(kfd_info, kfd_id, FIRST_KFD_ID + g->bus);
#ifdef AT_kfd_info_current_partition_id
    PUT(kfd_info, current_partition_id, partition(g));
#endif
    return OK;
}

int amdsmi_get_gpu_asic_info(struct gpu *g, char *out) {
    IDENTIFYING(g);
    memset(out, 0, SIZE_asic_info);
    PUT_TEXT(asic_info, market_name, g->model);
    PUT(asic_info, num_of_compute_units, scaled(g, "compute_units", 1));
    PUT(asic_info, target_graphics_version, scaled(g, "graphics_version", 1));
    return OK;
}

int amdsmi_get_gpu_driver_info(struct gpu *g, char *out) {
    IDENTIFYING(g);
    PUT_TEXT(driver_info, driver_version, "6.12.12");
    return OK;
}

int amdsmi_get_gpu_vbios_info(struct gpu *g, char *out) {
    IDENTIFYING(g);
    PUT_TEXT(vbios_info, part_number, "113-SIMULATED");
    return OK;
}

static void put_mi300_details(struct gpu *g, char *out) {
    long double seconds = seconds_loaded(g), cycles = seconds * FIRMWARE_CYCLES_PER_SECOND;
    PUT(gpu_metrics, accumulation_counter, unless_blank(g, cycles));
    PUT(gpu_metrics, ppt_residency_acc, scaled(g, "power_throttled", cycles));
    PUT(gpu_metrics, hbm_thm_residency_acc, scaled(g, "thermal_throttled", cycles));
    PUT(gpu_metrics, socket_thm_residency_acc, unless_blank(g, 0));
    PUT(gpu_metrics, prochot_residency_acc, unless_blank(g, 0));
    PUT(gpu_metrics, pcie_bandwidth_inst, scaled(g, "pcie_bandwidth", 1));
    for (int link = 1; link <= LINKS; link++) {
        PUT_AT(gpu_metrics, xgmi_read_data_acc, link, scaled(g, "link_read_kib_per_second", seconds / LINKS));
        PUT_AT(gpu_metrics, xgmi_write_data_acc, link, scaled(g, "link_written_kib_per_second", seconds / LINKS));
    }
    out += AT_gpu_metrics_xcp_stats;
    int count = trait(g, "partitions");
    if (trait(g, "all_dies_in_one_row")) {
        for (int die = 0; die < 8; die++)
            PUT_AT(gpu_xcp_metrics, gfx_busy_inst, die, measure(g + die * count / 8, UTILIZATION));
        for (int engine = 0; engine < 4; engine++)
            PUT_AT(gpu_xcp_metrics, vcn_busy, engine, scaled(g + engine * count / 4, "video_percent", 1));
        return;
    }
    for (int i = 0; i < count; i++, out += WIDTH_gpu_metrics_xcp_stats) {
        for (int die = 0; die < 8 / count; die++)
            PUT_AT(gpu_xcp_metrics, gfx_busy_inst, die, measure(g + i, UTILIZATION));
        PUT(gpu_xcp_metrics, vcn_busy, scaled(g + i, "video_percent", 1));
    }
}

static void put_mi200_details(struct gpu *g, char *out) {
    uint64_t ppt0 = trait(g, "power_throttled") > 0, too_hot = trait(g, "thermal_throttled") > 0;
    PUT(gpu_metrics, indep_throttle_status, unless_blank(g, ppt0 | too_hot << 36));
    PUT(gpu_metrics, average_mm_activity, scaled(g, "video_percent", 1));
}

int amdsmi_get_gpu_metrics_info(struct gpu *g, char *out) {
    FROM_TABLE(g);
    memset(out, 0xff, SIZE_gpu_metrics);
    PUT(gpu_metrics, average_gfx_activity, package_busy(g));
    PUT(gpu_metrics, average_umc_activity, measure(g, MEMORY_BUSY));
    PUT(gpu_metrics, current_socket_power, on_mi300(g, POWER));
    PUT(gpu_metrics, average_socket_power, on_mi200(g, POWER));
    PUT(gpu_metrics, energy_accumulator, ticks(g));
    PUT(gpu_metrics, temperature_edge, edge(g));
    PUT(gpu_metrics, temperature_hotspot, hotspot(g));
    PUT(gpu_metrics, temperature_mem, measure(g, MEMORY_TEMPERATURE));
    PUT(gpu_metrics, current_gfxclks, on_mi300(g, CLOCK));
    PUT(gpu_metrics, current_gfxclk, on_mi200(g, CLOCK));
    PUT(gpu_metrics, current_uclk, measure(g, MEMORY_CLOCK));
    (is_mi300(g) ? put_mi300_details : put_mi200_details)(g, out);
    return OK;
}

/* The single-value calls widen the table's 16-bit fields, marker and all. */
int amdsmi_get_gpu_activity(struct gpu *g, char *out) {
    FROM_TABLE(g);
    PUT(engine_usage, gfx_activity, (uint16_t)package_busy(g));
    PUT(engine_usage, umc_activity, (uint16_t)measure(g, MEMORY_BUSY));
    return OK;
}

int amdsmi_get_power_info(struct gpu *g, char *out) {
    OF_PACKAGE(g);
    memset(out, 0xff, SIZE_power_info);
    if (trait(g, "newer_table")) return OK;
    PUT(power_info, current_socket_power, (uint16_t)on_mi300(g, POWER));
    PUT(power_info, average_socket_power, (uint16_t)on_mi200(g, POWER));
    return OK;
}

#ifdef HAS_amdsmi_get_power_info_v2
int amdsmi_get_power_info_v2(struct gpu *g, uint32_t sensor, char *out) { return amdsmi_get_power_info(g, out); }
#endif

int amdsmi_get_energy_count(struct gpu *g, uint64_t *counter, float *resolution, uint64_t *timestamp) {
    FROM_TABLE(g);
    *counter = ticks(g);
    *resolution = MICROJOULES_PER_TICK;
    return OK;
}

int amdsmi_get_temp_metric(struct gpu *g, int sensor, int metric, int64_t *celsius) {
    OF_PACKAGE(g);
    if (metric != AMDSMI_TEMP_CURRENT) return AMDSMI_STATUS_NOT_SUPPORTED;
    if (sensor == AMDSMI_TEMPERATURE_TYPE_EDGE && !is_mi300(g)) *celsius = (uint16_t)edge(g);
    else if (sensor == AMDSMI_TEMPERATURE_TYPE_HOTSPOT) *celsius = (uint16_t)hotspot(g);
    else if (sensor == AMDSMI_TEMPERATURE_TYPE_VRAM) *celsius = (uint16_t)measure(g, MEMORY_TEMPERATURE);
    else return AMDSMI_STATUS_NOT_SUPPORTED;
    return OK;
}

int amdsmi_get_clock_info(struct gpu *g, int clock, char *out) {
    OF_PACKAGE(g);
    if (clock != AMDSMI_CLK_TYPE_GFX && clock != AMDSMI_CLK_TYPE_MEM) return AMDSMI_STATUS_NOT_SUPPORTED;
    PUT(clk_info, clk, (uint16_t)measure(g, clock == AMDSMI_CLK_TYPE_GFX ? CLOCK : MEMORY_CLOCK));
    return OK;
}

int amdsmi_get_gpu_memory_usage(struct gpu *g, int type, uint64_t *bytes) {
    MEASURING(g);
    *bytes = measure(g, MEMORY);
    return type == AMDSMI_MEM_TYPE_VRAM ? OK : AMDSMI_STATUS_NOT_SUPPORTED;
}

int amdsmi_get_gpu_memory_total(struct gpu *g, int type, uint64_t *bytes) {
    MEASURING(g);
    *bytes = unless_blank(g, g->memory_total);
    return type == AMDSMI_MEM_TYPE_VRAM ? OK : AMDSMI_STATUS_NOT_SUPPORTED;
}

int amdsmi_get_gpu_vram_usage(struct gpu *g, char *out) {
    MEASURING(g);
    PUT(vram_usage, vram_used, measure(g, MEMORY) >> 20);
    PUT(vram_usage, vram_total, unless_blank(g, g->memory_total) >> 20);
    return OK;
}

int amdsmi_get_power_cap_info(struct gpu *g, uint32_t sensor, char *out) {
    OF_PACKAGE(g);
    PUT(power_cap_info, power_cap, scaled(g, "power_cap_watts", has_meter(g) * 1e6L));
    return OK;
}

int amdsmi_get_gpu_ecc_enabled(struct gpu *g, uint64_t *blocks) {
    OF_PACKAGE(g);
    *blocks = trait(g, "corrected_errors") >= 0 ? AMDSMI_GPU_BLOCK_UMC | AMDSMI_GPU_BLOCK_GFX : 0;
    return OK;
}

int amdsmi_get_gpu_ecc_count(struct gpu *g, uint64_t block, char *out) {
    OF_PACKAGE(g);
    int in_memory = block == AMDSMI_GPU_BLOCK_UMC;
    uint64_t all = trait(g, "corrected_errors") + trait(g, "errors_per_second") * seconds_loaded(g);
    PUT(error_count, correctable_count, unless_blank(g, in_memory ? all - trait(g, "gfx_errors") : trait(g, "gfx_errors")));
    PUT(error_count, uncorrectable_count, scaled(g, "uncorrected_errors", in_memory));
    PUT(error_count, deferred_count, scaled(g, "deferred_errors", in_memory));
    return OK;
}

int amdsmi_get_pcie_info(struct gpu *g, char *out) {
    FROM_TABLE(g);
    memset(out, 0xff, SIZE_pcie_info);
    PUT(pcie_static_, max_pcie_width, unless_blank(g, 16));
    out += AT_pcie_info_pcie_metric;
    PUT(pcie_metric_, pcie_width, scaled(g, "pcie_lanes", 1));
    PUT(pcie_metric_, pcie_replay_count, is_mi300(g) ? scaled(g, "pcie_replays", 1) : NO_VALUE);
    return OK;
}

int amdsmi_get_gpu_pci_replay_counter(struct gpu *g, uint64_t *count) {
    OF_PACKAGE(g);
    *count = scaled(g, "pcie_replays", 1);
    return is_mi300(g) ? AMDSMI_STATUS_NOT_SUPPORTED : OK;
}

/* With ECC off this succeeds all the same, and counts nothing. */
int amdsmi_get_gpu_total_ecc_count(struct gpu *g, char *out) {
    OF_PACKAGE(g);
    if (trait(g, "corrected_errors") < 0) return OK;
    uint64_t corrected = trait(g, "corrected_errors") + trait(g, "errors_per_second") * seconds_loaded(g);
    PUT(error_count, correctable_count, unless_blank(g, corrected));
    PUT(error_count, uncorrectable_count, scaled(g, "uncorrected_errors", 1));
    return OK;
}

int amdsmi_get_gpu_process_list(struct gpu *g, uint32_t *count, char *out) {
    MEASURING(g);
    *count = trait(g, "process_pid") >= 0;
    if (!*count || !out) return OK;
    PUT(proc_info, pid, trait(g, "process_pid"));
    /* Both nested structures start with 64-bit fields: gfx, and gtt_mem, cpu_mem, vram_mem. */
    ((uint64_t *)(out + AT_proc_info_engine_usage))[0] = scaled(g, "process_percent", seconds_loaded(g) * 1e7L);
    ((uint64_t *)(out + AT_proc_info_memory_usage))[2] = scaled(g, "process_bytes", 1);
#ifdef AT_proc_info_cu_occupancy
    PUT(proc_info, cu_occupancy, scaled(g, "process_units", 1));
#endif
    return OK;
}

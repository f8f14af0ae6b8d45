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

/* Little-endian, so a narrow field takes the low bytes and NO_VALUE stays all ones. */
#define PUT(type, field, value) memcpy(out + AT_##type##_##field, &(uint64_t){value}, WIDTH_##type##_##field)
#define PUT_TEXT(type, field, text) strcpy(out + AT_##type##_##field, text)

#define IDENTIFYING(gpu)                                                   \
    if (is_unsupported(gpu, __func__)) return AMDSMI_STATUS_NOT_SUPPORTED; \
    if (has_fault(gpu, "lost")) return AMDSMI_STATUS_IO
#define MEASURING(gpu)         \
    IDENTIFYING(gpu);          \
    hang_or_crash_if_due(gpu); \
    if (has_fault(gpu, "error")) return AMDSMI_STATUS_IO

static int is_mi300(struct gpu *g) { return !strcmp(g->generation, "mi300"); }
static uint64_t unless_blank(struct gpu *g, uint64_t v) { return has_fault(g, "no-value") ? NO_VALUE : v; }
static uint64_t measure(struct gpu *g, int load) { return unless_blank(g, value_now(g, load)); }
static uint64_t ticks(struct gpu *g) { return unless_blank(g, joules_now(g) * 1e6L / MICROJOULES_PER_TICK); }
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
    *address = g->bus << 8;
    return OK;
}

int amdsmi_get_gpu_device_uuid(struct gpu *g, uint32_t *length, char *out) {
    IDENTIFYING(g);
    snprintf(out, *length, "%s", g->uuid);
    return OK;
}

#ifdef SIZE_enumeration_info
int amdsmi_get_gpu_enumeration_info(struct gpu *g, char *out) {
    IDENTIFYING(g);
    PUT(enumeration_info, hip_id, g->index);
    return OK;
}
#endif

int amdsmi_get_gpu_kfd_info(struct gpu *g, char *out) {
    IDENTIFYING(g);
    PUT(kfd_info, kfd_id, FIRST_KFD_ID + g->bus);
    return OK;
}

int amdsmi_get_gpu_asic_info(struct gpu *g, char *out) {
    IDENTIFYING(g);
    memset(out, 0, SIZE_asic_info);
    PUT_TEXT(asic_info, market_name, g->model);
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

int amdsmi_get_gpu_metrics_info(struct gpu *g, char *out) {
    MEASURING(g);
    memset(out, 0xff, SIZE_gpu_metrics);
    PUT(gpu_metrics, average_gfx_activity, measure(g, UTILIZATION));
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
    return OK;
}

/* The single-value calls widen the table's 16-bit fields, marker and all. */
int amdsmi_get_gpu_activity(struct gpu *g, char *out) {
    MEASURING(g);
    PUT(engine_usage, gfx_activity, (uint16_t)measure(g, UTILIZATION));
    PUT(engine_usage, umc_activity, (uint16_t)measure(g, MEMORY_BUSY));
    return OK;
}

int amdsmi_get_power_info(struct gpu *g, char *out) {
    MEASURING(g);
    memset(out, 0xff, SIZE_power_info);
    PUT(power_info, current_socket_power, (uint16_t)on_mi300(g, POWER));
    PUT(power_info, average_socket_power, (uint16_t)on_mi200(g, POWER));
    return OK;
}

#ifdef HAS_amdsmi_get_power_info_v2
int amdsmi_get_power_info_v2(struct gpu *g, uint32_t sensor, char *out) { return amdsmi_get_power_info(g, out); }
#endif

int amdsmi_get_energy_count(struct gpu *g, uint64_t *counter, float *resolution, uint64_t *timestamp) {
    MEASURING(g);
    *counter = ticks(g);
    *resolution = MICROJOULES_PER_TICK;
    return OK;
}

int amdsmi_get_temp_metric(struct gpu *g, int sensor, int metric, int64_t *celsius) {
    MEASURING(g);
    if (metric != AMDSMI_TEMP_CURRENT) return AMDSMI_STATUS_NOT_SUPPORTED;
    if (sensor == AMDSMI_TEMPERATURE_TYPE_EDGE && !is_mi300(g)) *celsius = (uint16_t)edge(g);
    else if (sensor == AMDSMI_TEMPERATURE_TYPE_HOTSPOT) *celsius = (uint16_t)hotspot(g);
    else if (sensor == AMDSMI_TEMPERATURE_TYPE_VRAM) *celsius = (uint16_t)measure(g, MEMORY_TEMPERATURE);
    else return AMDSMI_STATUS_NOT_SUPPORTED;
    return OK;
}

int amdsmi_get_clock_info(struct gpu *g, int clock, char *out) {
    MEASURING(g);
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

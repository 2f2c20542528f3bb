/* Metric groups and their streams. A stream gives its known reports once, then nothing. */

enum { RENDER, FOR_QUERIES, BASIC, STALLS, GROUPS };
#define WIDTH 12 /* doubles in a raw report */

static const char *GROUP_NAMES[] = {"RenderBasic", "ComputeBasic", "ComputeBasic", "EuStallSampling"};
static const char *BASIC_METRICS[][5] = {
    {"GpuTime", "GpuCoreClocks", "XVE_STALL", "XVE_ACTIVE", "XVE_THREADS_OCCUPANCY_ALL"},
    {"GpuTime", "GpuCoreClocks", "XveStall", "XveActive", "XveThreadOccupancy"},
    {"GpuTime", "GpuCoreClocks", "EuStall", "EuActive", "EuThreadOccupancy"},
    {"GpuTime", "GpuCoreClocks", "Waiting", "Working", "Slots"},
};
static const char *STALL_METRICS[] = {"IP", "Active", "PSDepStall", "ControlStall", "PipeStall", "SendStall",
                                      "DistStall", "SbidStall", "SyncStall", "InstrFetchStall", "OtherStall"};
/* The percentages are those of GPU 0's tile 0. Each further tile has a twentieth less. */
static const double BASIC_REPORTS[][WIDTH] = {
    {10e6, 16e6, 10, 80, 90},
    {30e6, 48e6, 20, 40, 50},
    {10e6, 16e6, 5, 2500, 4000},
};
static const double STALL_RECORDS[][WIDTH] = {
    {0x200, 500, 1, 2, 3, 4, 5, 6, 7, 8, 9},
    {0x1fffffff, 10, 0, 0, 0, 36, 0, 100, 0, 0, 0},
    {0x300, 70},
    {0x204, 0, 0, 0, 0, 0, 0, 0, 19, 0, 0},
};

static struct stream { struct part group; int open, reads; } streams[MOST_GPUS][TILES];
static void *activated[MOST_GPUS][TILES];

static uint32_t width(struct part group) { return group.number == STALLS ? COUNT(STALL_METRICS) : COUNT(BASIC_METRICS[0]); }

static ze_result_t groups(zet_device_handle_t device, uint32_t *count, zet_metric_group_handle_t *items) {
    if (!metrics_enabled) return FAIL(DEPENDENCY_UNAVAILABLE);
    if (PART(device).number != CORE || PART(device).tile == WHOLE) return FAIL(INVALID_ARGUMENT);
    for (uint32_t i = 0, n = wanted(count, GROUPS, items); i < n; i++) items[i] = handle(PART(device).gpu, PART(device).tile, i);
    return OK;
}

static ze_result_t group_properties(zet_metric_group_handle_t group, zet_metric_group_properties_t *out) {
    EXPECT(out, ZET_STRUCTURE_TYPE_METRIC_GROUP_PROPERTIES);
    strcpy(out->name, GROUP_NAMES[PART(group).number]), out->metricCount = width(PART(group));
    out->samplingType = PART(group).number == FOR_QUERIES ? ZET_METRIC_GROUP_SAMPLING_TYPE_FLAG_EVENT_BASED
                                                          : ZET_METRIC_GROUP_SAMPLING_TYPE_FLAG_TIME_BASED;
    return OK;
}

static ze_result_t metrics(zet_metric_group_handle_t group, uint32_t *count, zet_metric_handle_t *items) {
    const char **names = PART(group).number == STALLS ? STALL_METRICS : BASIC_METRICS[knob(0, "names.%d", PART(group).gpu)];
    for (uint32_t i = 0, n = wanted(count, width(PART(group)), items); i < n; i++) items[i] = (void *)&names[i];
    return OK;
}

static ze_result_t metric_properties(zet_metric_handle_t metric, zet_metric_properties_t *out) {
    EXPECT(out, ZET_STRUCTURE_TYPE_METRIC_PROPERTIES);
    return strcpy(out->name, *(const char **)metric), OK;
}

static ze_result_t activate(zet_context_handle_t context, zet_device_handle_t device, uint32_t count,
                            zet_metric_group_handle_t *items) {
    return activated[PART(device).gpu][PART(device).tile] = count ? items[0] : NULL, OK;
}

static ze_result_t open_stream(zet_context_handle_t context, zet_device_handle_t device, zet_metric_group_handle_t handle,
                               zet_metric_streamer_desc_t *description, ze_event_handle_t event,
                               zet_metric_streamer_handle_t *out) {
    EXPECT(description, ZET_STRUCTURE_TYPE_METRIC_STREAMER_DESC);
    struct part group = PART(handle);
    struct stream *stream = &streams[group.gpu][group.tile];
    if (group.number < BASIC) return FAIL(INVALID_ARGUMENT);
    if (activated[group.gpu][group.tile] != handle) return ZE_RESULT_NOT_READY;
    if (stream->open) return FAIL(HANDLE_OBJECT_IN_USE);
    if (group.number == BASIC && knob(0, "crash.%d", group.gpu)) abort();
    while (knob(0, "hang.%d", group.gpu)) usleep(10000);
    if (knob(0, "profiler.%d.%d", group.gpu, group.tile)) return FAIL(UNKNOWN);
    if (group.number == STALLS) {
        uint32_t steps = description->samplingPeriod / TICK_NS / 251, most = knob(7, "slowest_rate");
        description->samplingPeriod = (steps < 1 ? 1 : steps > most ? most : steps) * 251 * TICK_NS;
    }
    *stream = (struct stream){group, 1, 0}, *out = (void *)stream;
    return note("open", group), OK;
}

static ze_result_t close_stream(zet_metric_streamer_handle_t handle) {
    struct stream *stream = (void *)handle;
    return note("close", stream->group), stream->open = 0, OK;
}

static ze_result_t read_stream(zet_metric_streamer_handle_t handle, uint32_t most, size_t *size, uint8_t *raw) {
    struct stream *stream = (void *)handle;
    int stalls = stream->group.number == STALLS, dropped = knob(0, "dropped"), read = stream->reads++;
    size_t have = stalls ? sizeof STALL_RECORDS : sizeof BASIC_REPORTS;
    if (knob(0, "unreadable")) return FAIL(UNKNOWN);
    if (*size < have) return FAIL(INVALID_SIZE);
    *size = read == dropped && !knob(0, "silent") ? have : 0;
    memcpy(raw, stalls ? STALL_RECORDS : BASIC_REPORTS, *size);
    return read < dropped ? ZE_RESULT_WARNING_DROPPED_DATA : OK;
}

/* Like Intel's, it announces one row more than it gives: a row is the difference of two reports. */
static ze_result_t calculate(zet_metric_group_handle_t handle, zet_metric_group_calculation_type_t type, size_t size,
                             const uint8_t *raw, uint32_t *count, zet_typed_value_t *out) {
    struct part group = PART(handle);
    uint32_t columns = width(group), rows = size / sizeof(double[WIDTH]);
    if (!size) return ZE_RESULT_NOT_READY;
    if (!*count) return *count = (rows + 1) * columns, OK;
    for (uint32_t i = 0, n = wanted(count, rows * columns, out); i < n; i++) {
        double value = ((const double *)raw)[i / columns * WIDTH + i % columns];
        memset(&out[i], 0xee, sizeof out[i]); /* so that a reader of the wrong width shows */
        if (group.number == STALLS || i % columns < 2)
            out[i].type = ZET_VALUE_TYPE_UINT64, out[i].value.ui64 = value;
        else
            out[i].type = ZET_VALUE_TYPE_FLOAT32, out[i].value.fp32 = value * (1 - (TILES * group.gpu + group.tile) / 20.0);
    }
    return OK;
}

TABLE(zetGetContext, zet_context, .pfnActivateMetricGroups = activate)
TABLE(zetGetMetric, zet_metric, .pfnGet = metrics, .pfnGetProperties = metric_properties)
TABLE(zetGetMetricGroup, zet_metric_group, .pfnGet = groups, .pfnGetProperties = group_properties,
      .pfnCalculateMetricValues = calculate)
TABLE(zetGetMetricStreamer, zet_metric_streamer, .pfnOpen = open_stream, .pfnClose = close_stream, .pfnReadData = read_stream)

/* Xe Link. Port 1 of each tile leads to the other tile of the neighbouring GPU; port 2 is not connected. */

static ze_result_t ports(zes_device_handle_t device, uint32_t *count, zes_fabric_port_handle_t *items) {
    return list(device, 1, 2, count, items);
}

static long port_knob(zes_fabric_port_handle_t port, const char *name, long fallback) {
    return knob(fallback, "%s.%d.%d.%d", name, PART(port).gpu, PART(port).tile, PART(port).number + 1);
}

static ze_result_t port_properties(zes_fabric_port_handle_t port, zes_fabric_port_properties_t *out) {
    EXPECT(out, ZES_STRUCTURE_TYPE_FABRIC_PORT_PROPERTIES);
    out->portId = (zes_fabric_port_id_t){0x10000 * PART(port).gpu, PART(port).tile, PART(port).number + 1};
    return PLACE(out, port), OK;
}

/* Like Intel's, it leaves the remote id untouched if it does not find the other end. GPU 0's own id is 0. */
static ze_result_t port_state(zes_fabric_port_handle_t port, zes_fabric_port_state_t *out) {
    EXPECT(out, ZES_STRUCTURE_TYPE_FABRIC_PORT_STATE);
    if (port_knob(port, "port_unreadable", 0)) return FAIL(UNKNOWN);
    out->status = port_knob(port, "port", PART(port).number ? ZES_FABRIC_PORT_STATUS_DISABLED : ZES_FABRIC_PORT_STATUS_HEALTHY);
    if (!PART(port).number) out->remotePortId = (zes_fabric_port_id_t){0x10000 * (PART(port).gpu ^ 1), !PART(port).tile, 1};
    return OK;
}

static ze_result_t port_throughput(zes_fabric_port_handle_t port, zes_fabric_port_throughput_t *out) {
    out->timestamp = microseconds();
    out->rxCounter = (1ull << 50) + port_knob(port, "received", 0), out->txCounter = (1ull << 40) + port_knob(port, "sent", 0);
    return OK;
}

static ze_result_t port_errors(zes_fabric_port_handle_t port, zes_fabric_port_error_counters_t *out) {
    EXPECT(out, ZES_STRUCTURE_TYPE_FABRIC_PORT_ERROR_COUNTERS);
    out->linkFailureCount = 5 + port_knob(port, "failures", 0), out->linkDegradeCount = port_knob(port, "degrades", 0);
    out->fwCommErrorCount = out->fwErrorCount = knob(0, "firmware_errors");
    return OK;
}

TABLE(zesGetFabricPort, zes_fabric_port, .pfnGetProperties = port_properties, .pfnGetState = port_state,
      .pfnGetThroughput = port_throughput, .pfnGetFabricErrorCounters = port_errors)

/* Virtual functions. VF n is PCI function n; its compute engine is busy n tenths of the time. */

static ze_result_t functions(zes_device_handle_t device, uint32_t *count, zes_vf_handle_t *items) {
    return list(device, 0, knob(0, "vfs.%d", PART(device).gpu), count, items);
}

/* Like Intel's, it gives no address either if it can't read the quota. */
static ze_result_t function_capabilities(zes_vf_handle_t function, zes_vf_exp2_capabilities_t *out) {
    EXPECT(out, ZES_STRUCTURE_TYPE_VF_EXP2_CAPABILITIES);
    uint32_t id = PART(function).number + 1;
    if (knob(0, "no_quota.%d", id)) return FAIL(NOT_AVAILABLE);
    out->vfID = id, out->vfDeviceMemSize = (8ull << 30) * id;
    out->address = (zes_pci_address_t){.bus = 0x20 + PART(function).gpu, .function = id};
    return OK;
}

static ze_result_t function_engines(zes_vf_handle_t function, uint32_t *count, zes_vf_util_engine_exp2_t *items) {
    const struct { zes_engine_group_t type; int percent; } engines[] = {
        {ZES_ENGINE_GROUP_COMPUTE_SINGLE, 10 * (PART(function).number + 1)},
        {ZES_ENGINE_GROUP_MEDIA_DECODE_SINGLE, 6},
        {ZES_ENGINE_GROUP_MEDIA_ENCODE_SINGLE, 6},
        {ZES_ENGINE_GROUP_MEDIA_ENHANCEMENT_SINGLE, 0},
    };
    for (uint32_t i = 0, n = wanted(count, COUNT(engines), items); i < n; i++) {
        EXPECT(&items[i], ZES_STRUCTURE_TYPE_VF_UTIL_ENGINE_EXP2);
        items[i].vfEngineType = engines[i].type, items[i].samplingCounterValue = 100 * microseconds();
        items[i].activeCounterValue = items[i].samplingCounterValue / 100 * engines[i].percent;
    }
    return OK;
}

static ze_result_t function_memory(zes_vf_handle_t function, uint32_t *count, zes_vf_util_mem_exp2_t *items) {
    if (wanted(count, 1, items)) items->vfMemLocation = ZES_MEM_LOC_DEVICE, items->vfMemUtilized = 2ull << 30;
    return OK;
}

TABLE(zesGetDeviceExp, zes_device_exp, .pfnEnumEnabledVFExp = functions)
TABLE(zesGetVFManagementExp, zes_vf_management_exp, .pfnGetVFCapabilitiesExp2 = function_capabilities,
      .pfnGetVFEngineUtilizationExp2 = function_engines, .pfnGetVFMemoryUtilizationExp2 = function_memory)

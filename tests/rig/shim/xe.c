/* xe: one tile, with a main GT (0) and on most products a media GT (1). */

static long xe_query(int card, struct drm_xe_device_query *q) {
    answer_t buf = {0};
    size_t size;
    int gts = param(card, "gts"), vram = !param(card, "integrated");
    switch (q->query) {
    case DRM_XE_DEVICE_QUERY_CONFIG: {
        struct drm_xe_query_config *c = (void *)buf;
        c->num_params = 5;
        c->info[DRM_XE_QUERY_CONFIG_REV_AND_DEVICE_ID] = param(card, "device_id") | param(card, "revision") << 16;
        c->info[DRM_XE_QUERY_CONFIG_FLAGS] = vram ? DRM_XE_QUERY_CONFIG_FLAG_HAS_VRAM : 0;
        c->info[DRM_XE_QUERY_CONFIG_MIN_ALIGNMENT] = 65536;
        c->info[DRM_XE_QUERY_CONFIG_VA_BITS] = 48;
        c->info[DRM_XE_QUERY_CONFIG_MAX_EXEC_QUEUE_PRIORITY] = 2;
        size = sizeof *c + 5 * 8;
        break;
    }
    case DRM_XE_DEVICE_QUERY_ENGINES: {
        struct drm_xe_query_engines *e = (void *)buf;
        for (int cls = 0; cls < 5; cls++)
            for (int i = 0, n = param(card, "engines.%s", CLASS[cls]); i < n; i++)
                e->engines[e->num_engines++].instance = (struct drm_xe_engine_class_instance){cls, i, gts > 1 && (cls == 2 || cls == 3), 0};
        size = sizeof *e + e->num_engines * sizeof e->engines[0];
        break;
    }
    case DRM_XE_DEVICE_QUERY_MEM_REGIONS: {
        struct drm_xe_query_mem_regions *m = (void *)buf;
        uint64_t total = param(card, "vram0.total"), used = param(card, "vram0.used");
        m->num_mem_regions = 1 + vram;
        m->mem_regions[0] = (struct drm_xe_mem_region){.min_page_size = 4096, .total_size = 64ull << 30};
        m->mem_regions[1] = (struct drm_xe_mem_region){
            .mem_class = DRM_XE_MEM_REGION_CLASS_VRAM, .instance = 1, .min_page_size = 65536,
            .total_size = total, .used = used, .cpu_visible_size = param(card, "bar") < total ? param(card, "bar") : total,
            .cpu_visible_used = used};
        size = sizeof *m + m->num_mem_regions * sizeof m->mem_regions[0];
        break;
    }
    case DRM_XE_DEVICE_QUERY_GT_LIST: {
        struct drm_xe_query_gt_list *g = (void *)buf;
        g->num_gt = gts;
        for (int i = 0; i < gts; i++)
            g->gt_list[i] = (struct drm_xe_gt){
                .type = i ? DRM_XE_QUERY_GT_TYPE_MEDIA : DRM_XE_QUERY_GT_TYPE_MAIN, .gt_id = i,
                .reference_clock = param(card, "clock_hz"), .near_mem_regions = 1 + vram, .far_mem_regions = vram,
                .ip_ver_major = i ? 13 : param(card, "ip.major"), .ip_ver_minor = param(card, "ip.minor")};
        size = sizeof *g + gts * sizeof g->gt_list[0];
        break;
    }
    case DRM_XE_DEVICE_QUERY_HWCONFIG:
        size = hwconfig(card, (void *)buf);
        break;
    case DRM_XE_DEVICE_QUERY_GT_TOPOLOGY: {
        unsigned dss = param(card, "slices") * param(card, "subslices_per_slice");
        unsigned masks[][2] = {{DRM_XE_TOPO_DSS_GEOMETRY, dss}, {DRM_XE_TOPO_DSS_COMPUTE, dss},
                               {DRM_XE_TOPO_SIMD16_EU_PER_DSS, param(card, "eus_per_subslice")}};
        size = 0;
        for (int i = 0; i < 3; i++) {
            struct drm_xe_query_topology_mask *t = (void *)((char *)buf + size);
            t->type = masks[i][0], t->num_bytes = 16;
            set_bits(t->mask, masks[i][1]);
            size += sizeof *t + 16;
        }
        break;
    }
    case DRM_XE_DEVICE_QUERY_ENGINE_CYCLES: {
        struct drm_xe_query_engine_cycles *c = (void *)buf;
        size = sizeof *c;
        if (q->size != size) break;
        memcpy(c, PTR(q->data), size);
        c->width = 64, c->engine_cycles = gpu_ticks(card), c->cpu_timestamp = clock_ns(c->clockid);
        break;
    }
    default:
        return -EINVAL;
    }
    if (!q->size) return q->size = size, 0;
    if (q->size != size) return -EINVAL;
    memcpy(PTR(q->data), buf, size);
    return 0;
}

static void xe_signal(uint64_t syncs, unsigned n) {
    for (struct drm_xe_sync *s = PTR(syncs); n--; s++)
        if (s->type == DRM_XE_SYNC_TYPE_USER_FENCE && s->addr) *(uint64_t *)PTR(s->addr) = s->timeline_value;
}

static long xe_ioctl(int card, unsigned nr, void *arg) {
    switch (nr) {
    case DRM_XE_DEVICE_QUERY: return xe_query(card, arg);
    case DRM_XE_VM_CREATE: return ((struct drm_xe_vm_create *)arg)->vm_id = new_handle(), 0;
    /* The rest only lets zeInit finish. Nothing is ever executed. */
    case DRM_XE_GEM_CREATE: return ((struct drm_xe_gem_create *)arg)->handle = new_handle(), 0;
    case DRM_XE_GEM_MMAP_OFFSET: return ((struct drm_xe_gem_mmap_offset *)arg)->offset = 1ull << 32, 0;
    case DRM_XE_EXEC_QUEUE_CREATE: return ((struct drm_xe_exec_queue_create *)arg)->exec_queue_id = new_handle(), 0;
    case DRM_XE_VM_BIND: return xe_signal(((struct drm_xe_vm_bind *)arg)->syncs, ((struct drm_xe_vm_bind *)arg)->num_syncs), 0;
    case DRM_XE_VM_DESTROY:
    case DRM_XE_EXEC_QUEUE_DESTROY:
    case DRM_XE_EXEC_QUEUE_GET_PROPERTY:
    case DRM_XE_WAIT_USER_FENCE:
    case DRM_XE_EXEC: return 0;
    }
    return -EINVAL;
}

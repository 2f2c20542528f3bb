/* i915: mainline, plus the few queries that Intel's out-of-tree module adds for tiles. */

#define PRELIM(n) (1 << 16 | (n))
#define PRELIM_RESET_STATS 0x52

static int i915_item(int card, struct drm_i915_query_item *q) {
    answer_t buf = {0};
    int size, tiles = param(card, "tiles");
    switch (q->query_id) {
    case DRM_I915_QUERY_ENGINE_INFO:
    case PRELIM(13): { /* the fields filled here lie at the same offsets in both layouts */
        struct drm_i915_query_engine_info *e = (void *)buf;
        for (int cls = 0; cls < 5; cls++)
            for (int i = 0, n = tiles * param(card, "engines.%s", CLASS[cls]); i < n; i++)
                e->engines[e->num_engines++].engine = (struct i915_engine_class_instance){cls, i};
        size = sizeof *e + e->num_engines * sizeof e->engines[0];
        break;
    }
    case DRM_I915_QUERY_MEMORY_REGIONS: {
        struct drm_i915_query_memory_regions *m = (void *)buf;
        int shows_use = may_monitor() || param(card, "prelim");
        m->num_regions = param(card, "integrated") ? 1 : 1 + tiles;
        m->regions[0].probed_size = m->regions[0].unallocated_size = 64ull << 30;
        for (int t = 0; t < tiles; t++) {
            struct drm_i915_memory_region_info *r = &m->regions[1 + t];
            r->region = (struct drm_i915_gem_memory_class_instance){I915_MEMORY_CLASS_DEVICE, t};
            r->probed_size = r->probed_cpu_visible_size = param(card, "vram%d.total", t);
            r->unallocated_size = r->probed_size - (shows_use ? param(card, "vram%d.used", t) : 0);
        }
        size = sizeof *m + m->num_regions * sizeof m->regions[0];
        break;
    }
    case PRELIM(5): { /* distance from an engine to a memory region: 0 on the same tile */
        struct { uint16_t cls, instance, region_class, region; int32_t distance; } *d = PTR(q->data_ptr);
        if (!d || d->cls > 4) return -EINVAL;
        d->distance = d->instance / param(card, "engines.%s", CLASS[d->cls]) == d->region ? 0 : 1000;
        return q->length;
    }
    case DRM_I915_QUERY_HWCONFIG_BLOB:
    case PRELIM(6):
        size = hwconfig(card, (void *)buf);
        break;
    case DRM_I915_QUERY_TOPOLOGY_INFO:
    case DRM_I915_QUERY_GEOMETRY_SUBSLICES:
    case PRELIM(7):
    case PRELIM(8): {
        struct drm_i915_query_topology_info *t = (void *)buf;
        t->max_slices = 1;
        t->max_subslices = param(card, "slices") * param(card, "subslices_per_slice");
        t->max_eus_per_subslice = param(card, "eus_per_subslice");
        t->subslice_offset = 1, t->subslice_stride = (t->max_subslices + 7) / 8;
        t->eu_offset = 1 + t->subslice_stride, t->eu_stride = (t->max_eus_per_subslice + 7) / 8;
        t->data[0] = 1;
        set_bits(t->data + 1, t->max_subslices);
        for (int i = 0; i < t->max_subslices; i++) set_bits(t->data + t->eu_offset + i * t->eu_stride, t->max_eus_per_subslice);
        size = sizeof *t + t->eu_offset + t->max_subslices * t->eu_stride;
        break;
    }
    default:
        return -EINVAL;
    }
    if (q->length && q->length < size) return -EINVAL;
    if (q->length) memcpy(PTR(q->data_ptr), buf, size);
    return size;
}

static long i915_ioctl(int card, unsigned nr, void *arg) {
    switch (nr) {
    case DRM_I915_GETPARAM: {
        struct drm_i915_getparam *p = arg;
        switch (p->param) {
        case I915_PARAM_CHIPSET_ID: return *p->value = param(card, "device_id"), 0;
        case I915_PARAM_REVISION: return *p->value = param(card, "revision"), 0;
        case I915_PARAM_CS_TIMESTAMP_FREQUENCY:
        case I915_PARAM_OA_TIMESTAMP_FREQUENCY: return *p->value = param(card, "clock_hz"), 0;
        case I915_PARAM_HAS_SCHEDULER: return *p->value = 7, 0;
        }
        return -EINVAL;
    }
    case DRM_I915_QUERY: {
        struct drm_i915_query *q = arg;
        struct drm_i915_query_item *item = PTR(q->items_ptr);
        for (unsigned i = 0; i < q->num_items; i++) item[i].length = i915_item(card, &item[i]);
        return 0;
    }
    case DRM_I915_GEM_CONTEXT_GETPARAM: {
        struct drm_i915_gem_context_param *p = arg;
        return p->param == I915_CONTEXT_PARAM_GTT_SIZE ? (p->value = 1ull << 48, 0) : -EINVAL;
    }
    case DRM_I915_GEM_CONTEXT_CREATE:
        return param(card, "wedged") ? -EIO : (*(uint32_t *)arg = new_handle(), 0);
    case DRM_I915_GEM_VM_CREATE: return ((struct drm_i915_gem_vm_control *)arg)->vm_id = new_handle(), 0;
    case DRM_I915_REG_READ: return ((struct drm_i915_reg_read *)arg)->val = gpu_ticks(card), 0;
    case DRM_I915_GEM_USERPTR: return ((struct drm_i915_gem_userptr *)arg)->handle = new_handle(), 0;
    case DRM_I915_GEM_CREATE: return ((struct drm_i915_gem_create *)arg)->handle = new_handle(), 0;
    case DRM_I915_GEM_MMAP_GTT: return ((struct drm_i915_gem_mmap_gtt *)arg)->offset = 1ull << 32, 0;
    case DRM_I915_GET_RESET_STATS:
    case PRELIM_RESET_STATS: /* report a hang, or zeInit would wait for ever for its first job */
        return ((struct drm_i915_reset_stats *)arg)->batch_active = 1, 0;
    case DRM_I915_GEM_CONTEXT_SETPARAM:
    case DRM_I915_GEM_CONTEXT_DESTROY:
    case DRM_I915_GEM_VM_DESTROY:
    case DRM_I915_GEM_SET_DOMAIN:
    case DRM_I915_GEM_EXECBUFFER2:
    case DRM_I915_GEM_WAIT: return 0;
    }
    return -EINVAL;
}

/* Preloaded into a rig run, this adds the kernel's EU stall stream, so that Intel's real driver samples stalls.
 *
 * A stream is the file $STALL_STATE/records.N, where N is xe's GT or i915's compute engine. A lock on it stands for
 * the kernel's one stream at a time. The rate that the driver asks of the kernel is written to $STALL_STATE/cycles.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#include <drm/i915_drm.h>
#include <drm/xe_drm.h>

#define PTR(x) ((void *)(uintptr_t)(x))
#define RATES 7

static int open_stream(unsigned long number, unsigned long cycles) {
    char path[4096];
    snprintf(path, sizeof path, "%s/records.%lu", getenv("STALL_STATE"), number);
    int stream = open(path, O_RDONLY);
    if (stream < 0) return -1;
    if (flock(stream, LOCK_EX | LOCK_NB)) return close(stream), errno = EBUSY, -1;
    snprintf(path, sizeof path, "%s/cycles", getenv("STALL_STATE"));
    FILE *file = fopen(path, "w");
    fprintf(file, "%lu", cycles), fclose(file);
    return stream;
}

static int xe_rates(struct drm_xe_device_query *query) {
    struct drm_xe_query_eu_stall *answer = PTR(query->data);
    query->size = sizeof *answer + RATES * sizeof answer->sampling_rates[0];
    if (!answer) return 0;
    answer->num_sampling_rates = RATES;
    for (int i = 0; i < RATES; i++) answer->sampling_rates[i] = 251 * (i + 1);
    return 0;
}

static int xe_open(struct drm_xe_observation_param *request) {
    unsigned long gt = -1, cycles = 0;
    if (request->observation_type != DRM_XE_OBSERVATION_TYPE_EU_STALL) return errno = EINVAL, -1;
    if (request->observation_op != DRM_XE_OBSERVATION_OP_STREAM_OPEN) return errno = EINVAL, -1;
    for (struct drm_xe_ext_set_property *p = PTR(request->param); p; p = PTR(p->base.next_extension)) {
        if (p->property == DRM_XE_EU_STALL_PROP_GT_ID) gt = p->value;
        if (p->property == DRM_XE_EU_STALL_PROP_SAMPLE_RATE) cycles = p->value;
        if (p->property == DRM_XE_EU_STALL_PROP_WAIT_NUM_REPORTS && !p->value) return errno = EINVAL, -1;
    }
    return open_stream(gt, cycles);
}

/* Debian has no header for the out-of-tree i915. These numbers are what Intel's driver sends it. */
static int i915_open(struct drm_i915_perf_open_param *request) {
    enum { EU_STALL = 1 << 16, SAMPLE_RATE = 1002, ENGINE_CLASS = 1004, ENGINE_INSTANCE = 1005 };
    uint64_t(*properties)[2] = PTR(request->properties_ptr), class = 0, engine = 0, rate = 0;
    for (unsigned i = 0; i < request->num_properties; i++) {
        if (properties[i][0] == SAMPLE_RATE) rate = properties[i][1];
        if (properties[i][0] == ENGINE_CLASS) class = properties[i][1];
        if (properties[i][0] == ENGINE_INSTANCE) engine = properties[i][1];
    }
    if (!(request->flags & EU_STALL) || class != I915_ENGINE_CLASS_COMPUTE) return errno = EINVAL, -1;
    return open_stream(engine, 251 * rate);
}

int ioctl(int fd, unsigned long request, ...) {
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    switch ((uint32_t)request) {
    case DRM_IOCTL_XE_DEVICE_QUERY:
        if (((struct drm_xe_device_query *)argument)->query != DRM_XE_DEVICE_QUERY_EU_STALL) break;
        return xe_rates(argument);
    case DRM_IOCTL_XE_OBSERVATION: return xe_open(argument);
    case DRM_IOCTL_I915_PERF_OPEN: return i915_open(argument);
    case I915_PERF_IOCTL_ENABLE: /* xe's two have the same numbers */
    case I915_PERF_IOCTL_DISABLE: return 0;
    }
    return ((int (*)(int, unsigned long, ...))dlsym(RTLD_NEXT, "ioctl"))(fd, request, argument);
}

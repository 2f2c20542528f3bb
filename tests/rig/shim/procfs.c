/* /proc/PID/fdinfo of a GPU descriptor, and /proc/PID/cgroup of a client.
 *
 * The kernel keeps one DRM client for each open file. A file's position has the same life, shared by dup and fork,
 * so it serves as the client's id.
 */

static void print_size(int out, const char *kind, const char *region, uint64_t bytes) {
    static const char *const units[] = {"", " KiB", " MiB"};
    int unit = 0;
    while (unit < 2 && bytes && bytes % 1024 == 0) bytes /= 1024, unit++;
    dprintf(out, "drm-%s-%s:\t%lu%s\n", kind, region, bytes, units[unit]);
}

/* Every client also has evicted buffers, so that only the resident memory is `bytes`. */
static void print_region(int out, const char *region, uint64_t bytes) {
    print_size(out, "total", region, bytes + bytes / 4);
    print_size(out, "shared", region, 0);
    print_size(out, "active", region, 0);
    print_size(out, "resident", region, bytes);
    print_size(out, "purgeable", region, 0);
}

static void print_client(int out, int card, uint64_t id) {
    static const char *const i915_class[] = {"render", "copy", "video", "video-enhance", "compute"};
    int xe = param(card, "xe"), tiles = param(card, "tiles");
    uint64_t memory = param(card, "client%lu.memory", id);
    if (!param(card, "fdinfo.keys")) return;
    if (xe) wake(card, "fdinfo");
    dprintf(out, "drm-driver:\t%s\ndrm-client-id:\t%lu\n", xe ? "xe" : "i915", id);
    dprintf(out, param(card, "integrated") ? "drm-pdev:\t0000:00:02.0\n" : "drm-pdev:\t0000:%02x:00.0\n", card * 16 + 19);
    if (xe) print_region(out, "system", 0);
    print_region(out, xe ? "gtt" : "system0", param(card, "client%lu.host_memory", id));
    for (int tile = 0; tile < tiles && !param(card, "integrated"); tile++) {
        char region[24];
        snprintf(region, sizeof region, xe ? "vram%d" : "local%d", tile);
        print_region(out, region, memory / tiles);
    }
    for (int cls = 0; cls < 5 && param(card, "fdinfo.busy"); cls++) {
        uint64_t engines = tiles * param(card, "engines.%s", CLASS[cls]);
        if (!engines) continue;
        char name[48];
        snprintf(name, sizeof name, "client%lu.%s", id, CLASS[cls]);
        uint64_t ticks = gpu_ticks(card), busy = param_at(card, name, booked_until(card)); /* ns, over all engines */
        if (xe)
            dprintf(out, "drm-cycles-%s:\t%lu\ndrm-total-cycles-%s:\t%lu\n", CLASS[cls],
                    (uint64_t)(busy / 1e9 * param(card, "clock_hz")), CLASS[cls], ticks);
        else
            dprintf(out, "drm-engine-%s:\t%lu ns\n", i915_class[cls], busy);
        if (engines > 1) dprintf(out, "drm-engine-capacity-%s:\t%lu\n", xe ? CLASS[cls] : i915_class[cls], engines);
    }
}

static uint64_t field(const char *text, const char *name) {
    const char *at = strstr(text, name);
    return at ? strtoull(at + strlen(name), NULL, 10) : 0;
}

/* The card behind another process's descriptor, or -1. SYS_PTRACE alone shows its inode, but not its link. */
static int card_of(int pid, int number, const char *fdinfo) {
    char link[64], target[128];
    int minor;
    snprintf(link, sizeof link, "/proc/%d/fd/%d", pid, number);
    if (link_of(link, target, sizeof target)) return sscanf(target, "/dev/dri/renderD%d", &minor) == 1 ? minor - 128 : -1;
    for (int card = 0; card < 8; card++)
        if (param(card, "present") && param(card, "inode") == field(fdinfo, "\nino:")) return card;
    return -1;
}

static int proc_file(const char *path, int fd) {
    char text[4096];
    int pid, number, end = 0;
    if (sscanf(path, "/proc/%d/cgroup%n", &pid, &end) == 1 && end && !path[end]) {
        snprintf(text, sizeof text, STATE "/cgroups/%ld", RAW(SYS_getsid, pid, 0, 0)); /* a client is a session */
        long other = RAW(SYS_open, text, O_RDONLY | O_CLOEXEC, 0);
        if (other < 0) return fd;
        RAW(SYS_close, fd, 0, 0);
        return other;
    }
    if (sscanf(path, "/proc/%d/fdinfo/%d", &pid, &number) != 2) return fd;
    long length = raw(SYS_pread64, fd, (long)text, sizeof text - 1, 0, 0, 0);
    if (length <= 0) return fd;
    text[length] = 0;
    int card = card_of(pid, number, text);
    if (card < 0 || !param(card, "present")) return fd;
    int out = memfd_create("fdinfo", MFD_CLOEXEC);
    if (out < 0) return fd;
    fault("read", card, path);
    RAW(SYS_write, out, text, length);
    print_client(out, card, field(text, "pos:") ?: 1000000ul + pid * 1000ul + number);
    lseek(out, 0, SEEK_SET);
    RAW(SYS_close, fd, 0, 0);
    return out;
}

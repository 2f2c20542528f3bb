/* The shared table (layout mirrored in table.py). */

enum { CELL_PARAM, CELL_TEXT, CELL_BINARY, CELL_PMU };
struct cell { /* value now = base + rate * seconds since t0 */
    uint32_t seq;
    uint16_t card, width;
    uint32_t offset, kind;
    uint64_t key; /* inode of a file, or perf config */
    uint64_t base, t0;
    double rate;
    char name[48];
};
enum { ABORT = -1 }; /* in place of an errno */
struct rule { /* an injected fault */
    int32_t active, card, err, delay_ms;
    char op[16], glob[224];
};
static struct table {
    uint32_t cells, rules, trace, idle; /* `idle` has a bit for each card */
    struct rule rule[64];
    struct cell cell[];
} *T;

static const char *const CLASS[] = {"rcs", "bcs", "vcs", "vecs", "ccs"}; /* index = engine class */

static long raw(long n, long a, long b, long c, long d, long e, long f) {
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    long r;
    __asm__ volatile("syscall" : "=a"(r) : "a"(n), "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return r;
}
#define RAW(n, a, b, c) raw(n, (long)(a), (long)(b), (long)(c), 0, 0, 0)
static long done(long r) { return r < 0 && r > -4096 ? (errno = -r, -1) : r; }

__attribute__((constructor)) static void attach(void) {
    struct stat st;
    long fd = RAW(SYS_open, STATE "/table", O_RDONLY | O_CLOEXEC, 0);
    if (fd < 0) return;
    RAW(SYS_fstat, fd, &st, 0);
    long p = raw(SYS_mmap, 0, st.st_size, PROT_READ, MAP_SHARED, fd, 0);
    if (p > 0) T = PTR(p);
    RAW(SYS_close, fd, 0, 0);
}

static uint64_t clock_ns(clockid_t id) {
    struct timespec t;
    clock_gettime(id, &t);
    return t.tv_sec * 1000000000ull + t.tv_nsec;
}
static uint64_t now(void) { return clock_ns(CLOCK_MONOTONIC); }

static uint64_t value(const volatile struct cell *c, uint64_t t) {
    for (int tries = 0;; tries++) {
        uint32_t seq = c->seq;
        uint64_t v = c->base, t0 = c->t0;
        double rate = c->rate;
        if (((seq & 1) || seq != c->seq) && tries < 100000) { RAW(SYS_sched_yield, 0, 0, 0); continue; }
        return t > t0 ? v + (uint64_t)(int64_t)(rate * (double)(t - t0) / 1e9) : v;
    }
}

static uint64_t param_at(int card, const char *name, uint64_t t) {
    for (struct cell *c = T->cell; c < T->cell + T->cells; c++)
        if (c->kind == CELL_PARAM && c->card == card && !strcmp(c->name, name)) return value(c, t);
    return 0;
}

__attribute__((format(printf, 2, 3))) static uint64_t param(int card, const char *fmt, ...) {
    char name[48];
    va_list ap;
    va_start(ap, fmt);
    vsnprintf(name, sizeof name, fmt, ap);
    va_end(ap);
    return param_at(card, name, now());
}

/* The time up to which clients' busy time is booked. Some kernels book it only when a context is switched out. */
static uint64_t booked_until(int card) {
    uint64_t t = now(), lump = param(card, "fdinfo.lump_ms") * 1000000;
    return lump ? t - t % lump : t;
}

static uint64_t gpu_ticks(int card) { return now() / 1e9 * param(card, "clock_hz"); }

static int capable(int cap) {
    struct __user_cap_header_struct h = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct d[2];
    return !RAW(SYS_capget, &h, d, 0) && (d[cap / 32].effective >> (cap % 32) & 1);
}

static int may_monitor(void) { return capable(CAP_PERFMON) || capable(CAP_SYS_ADMIN); }

/* If a rule matches: sleeps, then returns its errno or aborts. */
static int fault(const char *op, int card, const char *what) {
    if (T->trace) dprintf(2, "rig: %s card%d %s\n", op, card, what);
    for (const volatile struct rule *v = T->rule; v < T->rule + T->rules; v++) {
        struct rule r = *v;
        if (!r.active || (r.card >= 0 && r.card != card) || strcmp(r.op, op) || fnmatch(r.glob, what, 0)) continue;
        for (uint64_t end = now() + r.delay_ms * 1000000ull; now() < end && v->active;) usleep(1000);
        if (r.err == ABORT && v->active) abort();
        if (r.err && v->active) return r.err;
    }
    return 0;
}

static int link_of(const char *link, char *out, size_t n) {
    long len = RAW(SYS_readlink, link, out, n - 1);
    out[len < 0 ? 0 : len] = 0;
    return len > 0;
}
static int path_of(int fd, char *out, size_t n) {
    char link[40];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return link_of(link, out, n);
}
static int card_of_path(const char *path) { /* an integrated GPU is on bus 0, and is card 0 */
    unsigned bus, minor;
    return sscanf(path, "/sys/devices/pci0000:%x", &bus) == 1 ? (bus ? (int)bus / 16 - 1 : 0)
         : sscanf(path, "/dev/dri/renderD%u", &minor) == 1 ? (int)minor - 128 : -1;
}
static int file_fault(const char *op, int fd) {
    char path[512];
    if ((!T->rules && !T->trace) || !path_of(fd, path, sizeof path)) return 0;
    return fault(op, card_of_path(path), path);
}

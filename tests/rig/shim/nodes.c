/* Device nodes. */

static int node_minor(const struct stat *st) {
    int node = T && S_ISREG(st->st_mode) && !st->st_blocks && st->st_size >= NODE_SIZE && st->st_size < NODE_SIZE + 256;
    return node ? st->st_size - NODE_SIZE : -1;
}
static int as_node(int r, void *buf) {
    struct stat *st = buf;
    int minor = r ? -1 : node_minor(st);
    if (minor >= 0) {
        st->st_mode = (st->st_mode & 07777) | S_IFCHR;
        st->st_rdev = makedev(226, minor);
        st->st_size = 0;
    }
    return r;
}
#define STATS(S, type) \
    int stat##S(const char *p, type *s) { return as_node(done(RAW(SYS_stat, p, s, 0)), s); } \
    int lstat##S(const char *p, type *s) { return as_node(done(RAW(SYS_lstat, p, s, 0)), s); } \
    int fstat##S(int fd, type *s) { return as_node(done(RAW(SYS_fstat, fd, s, 0)), s); } \
    int fstatat##S(int d, const char *p, type *s, int f) { \
        return as_node(done(raw(SYS_newfstatat, d, (long)p, (long)s, f, 0, 0)), s); }
STATS(, struct stat)
STATS(64, struct stat64)

int statx(int dir, const char *path, int flags, unsigned mask, struct statx *x) {
    int r = done(raw(SYS_statx, dir, (long)path, flags, mask, (long)x, 0));
    int minor = r ? -1 : node_minor(&(struct stat){.st_mode = x->stx_mode, .st_size = x->stx_size, .st_blocks = x->stx_blocks});
    if (minor >= 0) x->stx_mode = (x->stx_mode & 07777) | S_IFCHR, x->stx_size = 0, x->stx_rdev_major = 226, x->stx_rdev_minor = minor;
    return r;
}

void *mmap(void *addr, size_t len, int prot, int flags, int fd, off_t off) {
    struct stat st;
    if (fd >= 0 && (flags & MAP_SHARED) && !RAW(SYS_fstat, fd, &st, 0) && node_minor(&st) >= 0)
        flags |= MAP_ANONYMOUS, fd = -1, off = 0; /* buffer objects are ordinary memory */
    return PTR(done(raw(SYS_mmap, (long)addr, len, prot, flags, fd, off)));
}

/* ---- descriptors the shim looks after ---- */

enum { FD_NONE, FD_ATTR, FD_CONFIG, FD_PERF };
static struct tracked {
    uint8_t kind, card;
    int leader, next; /* perf groups */
    uint64_t dev, ino, format, start, opened, generation;
    struct cell *cell;
} F[MAX_FD];

static struct tracked *tracked(int fd, struct stat *st) {
    if (fd < 0 || fd >= MAX_FD || !F[fd].kind) return NULL;
    if (!RAW(SYS_fstat, fd, st, 0) && st->st_ino == F[fd].ino && st->st_dev == F[fd].dev) return &F[fd];
    F[fd].kind = FD_NONE; /* closed, and the number reused */
    return NULL;
}

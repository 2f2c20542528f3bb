/* sysfs attributes. */

static int opened(const char *path, int flags, int fd) {
    struct stat st;
    if (fd < 0 || fd >= MAX_FD || !T) return fd;
    F[fd].kind = FD_NONE;
    int saved = errno, err = 0, sys = !strncmp(path, "/sys/", 5);
    if (!strncmp(path, "/proc/", 6)) {
        fd = proc_file(path, fd);
    } else if (!strncmp(path, "/dev/dri/", 9)) {
        err = file_fault("open", fd);
    } else if (sys && !RAW(SYS_fstat, fd, &st, 0) && S_ISREG(st.st_mode) && strncmp(path, "/sys/fs/", 8) &&
               strncmp(path, "/sys/kernel/", 12) && strncmp(path, "/sys/devices/system/", 20)) {
        err = file_fault("open", fd);
        if ((flags & O_ACCMODE) != O_RDONLY && !(st.st_mode & 0222)) err = EACCES; /* also for root */
        int config = !strcmp(strrchr(path, '/'), "/config");
        F[fd] = (struct tracked){.kind = config ? FD_CONFIG : FD_ATTR, .dev = st.st_dev, .ino = st.st_ino};
    }
    if (err) RAW(SYS_close, fd, 0, 0);
    errno = err ? err : saved;
    return err ? -1 : fd;
}

static int open_any(int dir, const char *path, int flags, va_list ap) {
    mode_t mode = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(ap, mode_t) : 0;
    if (T && path && !strncmp(path, "/sys/", 5)) flags &= ~(O_TRUNC | O_CREAT | O_APPEND);
    if (T && path && !strcmp(path, "/sys/kernel/btf/vmlinux")) path = STATE "/btf";
    return opened(path, flags, NEXT(openat)(dir, path, flags, mode));
}
#define OPEN_BODY(dir) { va_list ap; va_start(ap, flags); int r = open_any(dir, path, flags, ap); va_end(ap); return r; }
int open(const char *path, int flags, ...) OPEN_BODY(AT_FDCWD)
int open64(const char *path, int flags, ...) OPEN_BODY(AT_FDCWD)
int openat(int dir, const char *path, int flags, ...) OPEN_BODY(dir)
int openat64(int dir, const char *path, int flags, ...) OPEN_BODY(dir)

static long attr_read(struct tracked *f, int fd, struct stat *st, char *buf, size_t n, off_t off) {
    int err = st->st_nlink ? file_fault("read", fd) : ENODEV; /* removed while open */
    char text[32] = "";
    if (err || (err = read_while_idle(fd, text, sizeof text))) return -err;
    if (*text) return n = off ? 0 : strnlen(text, n), memcpy(buf, text, n), n;
    if (f->kind == FD_CONFIG && !capable(CAP_SYS_ADMIN)) /* only the PCI header is public */
        n = off >= 64 ? 0 : off + n > 64 ? (size_t)(64 - off) : n;
    long got = raw(SYS_pread64, fd, (long)buf, n, off, 0, 0);
    for (struct cell *c = T->cell; got >= 0 && c < T->cell + T->cells; c++) {
        if (c->key != st->st_ino) continue;
        if (c->kind == CELL_TEXT) {
            uint64_t t = strncmp(c->name, "client", 6) ? now() : booked_until(c->card);
            size_t len = off ? 0 : snprintf(text, sizeof text, "%lu\n", value(c, t));
            memcpy(buf, text, got = len < n ? len : n);
        } else if (c->kind == CELL_BINARY && c->offset < off + got && c->offset + c->width > off) {
            uint64_t v = value(c, now());
            for (long i = 0, at = c->offset - off; i < c->width; i++, at++)
                if (at >= 0 && at < got) buf[at] = v >> 8 * i;
        }
    }
    return got;
}

static long sibling(char *path, const char *name) {
    char text[32] = "";
    strcpy(strrchr(path, '/') + 1, name);
    long fd = RAW(SYS_open, path, O_RDONLY | O_CLOEXEC, 0);
    RAW(SYS_read, fd, text, sizeof text - 1);
    RAW(SYS_close, fd, 0, 0);
    return atol(text);
}

/* A write replaces the attribute. Frequencies outside the hardware's range are refused. */
static long attr_write(int fd, struct stat *st, const char *buf, size_t n) {
    char path[600], text[256];
    int err = st->st_nlink ? file_fault("write", fd) : ENODEV;
    if (err) return -err;
    if (!n || n > sizeof text - 2) return n ? -EINVAL : 0;
    size_t len = n - (buf[n - 1] == '\n');
    memcpy(text, buf, len);
    strcpy(text + len++, "\n");
    path_of(fd, path, 512);
    int xe = !fnmatch("*/m??_freq", path, 0);
    if (xe || !fnmatch("*/rps_*_freq_mhz", path, 0)) {
        char *end;
        long mhz = strtol(text, &end, 10);
        if (*end != '\n' || mhz < sibling(path, xe ? "rpn_freq" : "rps_RPn_freq_mhz") ||
            mhz > sibling(path, xe ? "rp0_freq" : "rps_RP0_freq_mhz"))
            return -EINVAL;
    }
    long r = raw(SYS_pwrite64, fd, (long)text, len, 0, 0, 0);
    if (r < 0) return r;
    RAW(SYS_ftruncate, fd, len, 0);
    return n;
}

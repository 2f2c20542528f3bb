/* Reads and writes of the descriptors that the shim looks after. */

ssize_t read(int fd, void *buf, size_t n) {
    struct stat st;
    struct tracked *f = tracked(fd, &st);
    if (!f) return NEXT(read)(fd, buf, n);
    if (f->kind == FD_PERF) return done(perf_read(f, buf, n));
    long r = attr_read(f, fd, &st, buf, n, lseek(fd, 0, SEEK_CUR));
    if (r > 0) lseek(fd, r, SEEK_CUR);
    return done(r);
}
ssize_t pread(int fd, void *buf, size_t n, off_t off) {
    struct stat st;
    struct tracked *f = tracked(fd, &st);
    return f && f->kind != FD_PERF ? done(attr_read(f, fd, &st, buf, n, off)) : NEXT(pread)(fd, buf, n, off);
}
ssize_t write(int fd, const void *buf, size_t n) {
    struct stat st;
    struct tracked *f = tracked(fd, &st);
    return f && f->kind == FD_ATTR ? done(attr_write(fd, &st, buf, n)) : NEXT(write)(fd, buf, n);
}
ssize_t pwrite(int fd, const void *buf, size_t n, off_t off) {
    struct stat st;
    struct tracked *f = tracked(fd, &st);
    return f && f->kind == FD_ATTR ? done(attr_write(fd, &st, buf, n)) : NEXT(pwrite)(fd, buf, n, off);
}
ssize_t copy_file_range(int in, off64_t *in_at, int out, off64_t *out_at, size_t n, unsigned flags) {
    struct stat st; /* makes cat fall back to read */
    return tracked(in, &st) ? done(-EXDEV) : NEXT(copy_file_range)(in, in_at, out, out_at, n, flags);
}
ssize_t pread64(int fd, void *buf, size_t n, off64_t off) { return pread(fd, buf, n, off); }
ssize_t pwrite64(int fd, const void *buf, size_t n, off64_t off) { return pwrite(fd, buf, n, off); }

/* Perf events: each counts from zero at the moment it is opened. */

static long perf_open(struct perf_event_attr *a, int group, unsigned long flags) {
    int card = a->type - PMU_TYPE0;
    struct stat st;
    struct cell *c = T->cell;
    /* A seccomp filter answers before the kernel looks at the arguments, and these flags are invalid. */
    if (raw(SYS_perf_event_open, 0, 0, 0, 0, -1, 0) == -EACCES) return -EACCES;
    while (c < T->cell + T->cells && !(c->kind == CELL_PMU && c->card == card && c->key == a->config)) c++;
    if (c == T->cell + T->cells || !param(card, "present")) return -ENOENT;
    if (!may_monitor()) return -EACCES;
    int err = fault("perf_open", card, c->name);
    if (err) return -err;
    if (group >= 0 && (!tracked(group, &st) || F[group].kind != FD_PERF)) return -EBADF;
    int engine = strncmp(c->name, "ras.", 4), cloexec = flags & PERF_FLAG_FD_CLOEXEC;
    long fd = engine ? open_counter_file(card, cloexec ? O_CLOEXEC : 0)
                     : RAW(SYS_memfd_create, "perf_event", cloexec ? MFD_CLOEXEC : 0, 0);
    if (fd < 0) return fd;
    if (engine) RAW(SYS_flock, fd, LOCK_SH, 0), wake(card, "perf_event_open");
    if (fd >= MAX_FD) return RAW(SYS_close, fd, 0, 0), -EMFILE;
    RAW(SYS_fstat, fd, &st, 0);
    uint64_t t = group >= 0 ? F[group].opened : now();
    F[fd] = (struct tracked){FD_PERF, card, group, -1, st.st_dev, st.st_ino, a->read_format,
                             value(c, t), t, param(card, "present"), c};
    if (group >= 0) {
        while (F[group].next >= 0) group = F[group].next;
        F[group].next = fd;
    }
    return fd;
}

static long perf_read(struct tracked *f, void *buf, size_t size) {
    int err = f->generation == param(f->card, "present") ? fault("perf_read", f->card, f->cell->name) : ENODEV;
    if (err) return -err;
    uint64_t out[MAX_GROUP + 2], t = now();
    size_t n = 1;
    out[0] = f->format & PERF_FORMAT_GROUP ? 0 : value(f->cell, t) - f->start;
    if (f->format & PERF_FORMAT_TOTAL_TIME_ENABLED) out[n++] = t - f->opened;
    if (f->format & PERF_FORMAT_GROUP)
        for (struct tracked *m = f; m && m->kind == FD_PERF && out[0] < MAX_GROUP; m = m->next < 0 ? NULL : &F[m->next])
            out[n++] = value(m->cell, t) - m->start, out[0]++;
    if (size < n * 8) return -ENOSPC;
    memcpy(buf, out, n * 8);
    return n * 8;
}

/* The release decides whether perf events are safe, for a kernel that has no BTF. */
int uname(struct utsname *names) {
    long result = RAW(SYS_uname, names, 0, 0), fd = RAW(SYS_open, STATE "/release", O_RDONLY | O_CLOEXEC, 0);
    if (fd < 0) return done(result);
    memset(names->release, 0, sizeof names->release);
    RAW(SYS_read, fd, names->release, sizeof names->release - 1);
    RAW(SYS_close, fd, 0, 0);
    return done(result);
}

long syscall(long n, ...) {
    long a[6];
    va_list ap;
    va_start(ap, n);
    for (int i = 0; i < 6; i++) a[i] = va_arg(ap, long);
    va_end(ap);
    struct perf_event_attr *attr = PTR(a[0]);
    if (n == SYS_perf_event_open && T && attr && attr->type >= PMU_TYPE0 && attr->type < PMU_TYPE0 + 64)
        return done(perf_open(attr, (int)a[3], a[4]));
    return done(raw(n, a[0], a[1], a[2], a[3], a[4], a[5]));
}

/* DRM: shared by both kernel drivers. */

typedef uint64_t answer_t[1024];
static uint32_t handles;
static uint32_t new_handle(void) { return __atomic_add_fetch(&handles, 1, __ATOMIC_RELAXED); }

static void set_bits(uint8_t *mask, unsigned n) {
    for (unsigned i = 0; i < n; i++) mask[i / 8] |= 1 << i % 8;
}

static size_t hwconfig(int card, uint32_t *out) { /* key, length, value triples */
    size_t n = 0;
    for (struct cell *c = T->cell; c < T->cell + T->cells; c++)
        if (c->kind == CELL_PARAM && c->card == card && !strncmp(c->name, "hwconfig.", 9))
            out[n++] = atoi(c->name + 9), out[n++] = 1, out[n++] = c->base;
    return n * 4;
}

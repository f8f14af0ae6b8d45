/* Sums records by name, GPU and second, and turns the sums into lines of text. All its memory is bounded.

   profiling/kernel_rows.py does the same for AMD's records, and says what each union of intervals means. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "injection.h"

#define CELLS 8192
#define NAME_BYTES (1 << 20)
#define OUTBOX_BYTES (4 << 20)
#define REMEMBERED_SPANS 32768
#define SHORT_GAP_NS 200000

enum { COMPUTING, WORKING, ANYTHING, LAUNCHING, UNIONS };
static const char *const UNION_NAMES[] = {"computing", "working", "anything", "launching"};
static const char *const KIND_NAMES[] = {"compute", "communication", "copy", "busy"};

typedef struct {
    const char *name; /* NULL while the cell is free */
    uint32_t length, gpu;
    Kind kind;
    uint64_t second, count;
    int64_t ns;
    Span span;
} Cell;

/* The first `settled` spans are in order, apart from each other, and counted. */
typedef struct {
    Span *spans;
    size_t settled, count;
} Union;

static Cell *cells;
static char *names, *outbox;
static size_t cells_used, names_used, outbox_used;
static uint64_t dropped;
static Union unions[MAX_GPUS][UNIONS];
static Span traced[MAX_GPUS];

bool sums_open(void) {
    cells = calloc(CELLS, sizeof *cells);
    names = malloc(NAME_BYTES);
    outbox = malloc(OUTBOX_BYTES);
    return cells && names && outbox;
}

static uint64_t hash(const char *name, size_t length, uint64_t sum) {
    for (size_t i = 0; i < length; i += 8) {
        uint64_t word = 0;
        memcpy(&word, name + i, length - i < 8 ? length - i : 8);
        sum = (sum ^ word) * UINT64_C(0x9e3779b97f4a7c15);
        sum ^= sum >> 32;
    }
    return sum;
}

static void add_to_cell(Kind kind, uint32_t gpu, const char *name, Span span, uint64_t count, int sign) {
    size_t length = strnlen(name, MAX_NAME_BYTES);
    uint64_t second = (span.end - 1) / SECOND_NS;
    if (cells_used >= CELLS / 2 || names_used + length > NAME_BYTES) sums_to_outbox();
    size_t place = hash(name, length, second * MAX_GPUS + gpu) % CELLS;
    Cell *cell;
    while ((cell = &cells[place])->name) {
        if (cell->second == second && cell->gpu == gpu && cell->kind == kind && cell->length == length &&
            !memcmp(cell->name, name, length))
            break;
        place = (place + 1) % CELLS;
    }
    if (!cell->name) {
        *cell = (Cell){memcpy(names + names_used, name, length), (uint32_t)length, gpu, kind, second, 0, 0, span};
        names_used += length;
        cells_used++;
    }
    cell->count += count;
    cell->ns += sign * (int64_t)(span.end - span.start);
    if (span.start < cell->span.start) cell->span.start = span.start;
    if (span.end > cell->span.end) cell->span.end = span.end;
}

/* Gives each second its part of the span, or with a sign of -1 takes that back. */
static void spread(uint32_t gpu, const char *name, Span span, int sign) {
    while (span.start < span.end) {
        uint64_t edge = (span.start / SECOND_NS + 1) * SECOND_NS, end = edge < span.end ? edge : span.end;
        add_to_cell(BUSY, gpu, name, (Span){span.start, end}, 0, sign);
        span.start = end;
    }
}

static int by_start(const void *one, const void *other) {
    uint64_t a = ((const Span *)one)->start, b = ((const Span *)other)->start;
    return (a > b) - (a < b);
}

/* Records come out of order. So the counted spans that new ones may touch are taken back, and counted anew. */
static void settle(uint32_t gpu, int which) {
    Union *own = &unions[gpu][which];
    if (own->count == own->settled) return;
    uint64_t earliest = UINT64_MAX;
    for (size_t i = own->settled; i < own->count; i++)
        if (own->spans[i].start < earliest) earliest = own->spans[i].start;
    size_t first = own->settled;
    while (first && own->spans[first - 1].end > earliest) spread(gpu, UNION_NAMES[which], own->spans[--first], -1);
    qsort(own->spans + first, own->count - first, sizeof(Span), by_start);
    size_t last = first;
    for (size_t i = first + 1; i < own->count; i++) {
        if (own->spans[i].start > own->spans[last].end)
            own->spans[++last] = own->spans[i];
        else if (own->spans[i].end > own->spans[last].end)
            own->spans[last].end = own->spans[i].end;
    }
    own->settled = own->count = last + 1;
    for (size_t i = first; i <= last; i++) spread(gpu, UNION_NAMES[which], own->spans[i], 1);
}

static void add_to_union(uint32_t gpu, int which, Span span) {
    Union *own = &unions[gpu][which];
    if (own->count == REMEMBERED_SPANS) {
        settle(gpu, which);
        size_t keep = own->count < REMEMBERED_SPANS * 3 / 4 ? own->count : REMEMBERED_SPANS * 3 / 4;
        memmove(own->spans, own->spans + own->count - keep, keep * sizeof(Span));
        own->settled = own->count = keep;
    }
    own->spans[own->count++] = span;
}

void sums_add(Kind kind, uint32_t gpu, const char *name, Span span) {
    for (int which = 0; which < UNIONS; which++) {
        Span **spans = &unions[gpu][which].spans;
        if (!*spans && !(*spans = malloc(REMEMBERED_SPANS * sizeof(Span)))) {
            dropped++;
            return;
        }
    }
    add_to_cell(kind, gpu, name, span, 1, 1);
    if (kind == KERNEL) add_to_union(gpu, COMPUTING, span);
    if (kind != COPY) add_to_union(gpu, WORKING, span);
    add_to_union(gpu, ANYTHING, span);
    add_to_union(gpu, LAUNCHING, (Span){span.start, span.end + SHORT_GAP_NS});

    Span *whole = &traced[gpu];
    if (!whole->end) *whole = (Span){span.start, span.start};
    spread(gpu, "traced", (Span){span.start, whole->start}, 1);
    spread(gpu, "traced", (Span){whole->end, span.end}, 1);
    if (span.start < whole->start) whole->start = span.start;
    if (span.end > whole->end) whole->end = span.end;
}

void sums_drop(uint64_t records) { dropped += records; }

void sums_settle(void) {
    for (uint32_t gpu = 0; gpu < MAX_GPUS; gpu++)
        for (int which = 0; which < UNIONS; which++) settle(gpu, which);
}

static bool put_line(const char *kind, const Cell *cell) {
    if (OUTBOX_BYTES - outbox_used < cell->length + 200) return false;
    outbox_used += (size_t)sprintf(outbox + outbox_used, "%s %u %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRId64 " ",
                                   kind, cell->gpu, cell->span.start, cell->span.end, cell->count, cell->ns);
    for (size_t i = 0; i < cell->length; i++) outbox[outbox_used++] = cell->name[i] == '\n' ? ' ' : cell->name[i];
    outbox[outbox_used++] = '\n';
    return true;
}

void sums_note(const char *text) { put_line("note", &(Cell){.name = text, .length = (uint32_t)strlen(text)}); }

/* The cells go whole or not at all. Traced time without its kernels would read as idle. */
void sums_to_outbox(void) {
    size_t before = outbox_used;
    uint64_t records = 0;
    bool fits = true;
    for (size_t place = 0; cells_used; place++) {
        Cell *cell = &cells[place];
        if (!cell->name) continue;
        fits = fits && put_line(KIND_NAMES[cell->kind], cell);
        records += cell->count;
        cell->name = NULL;
        cells_used--;
    }
    names_used = 0;
    if (!fits) {
        outbox_used = before;
        dropped += records;
    }
    if (dropped && put_line("dropped", &(Cell){.count = dropped})) dropped = 0;
}

/* Copies the first whole lines that fit. */
size_t outbox_peek(char *into, size_t room) {
    const char *last = memrchr(outbox, '\n', outbox_used < room ? outbox_used : room);
    size_t bytes = last ? (size_t)(last + 1 - outbox) : 0;
    memcpy(into, outbox, bytes);
    return bytes;
}

void outbox_remove(size_t bytes) { memmove(outbox, outbox + bytes, outbox_used -= bytes); }
